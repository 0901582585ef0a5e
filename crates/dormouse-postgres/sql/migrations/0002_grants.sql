-- The new functions get the privileges that `write` has, so no grant has to be repeated.
DECLARE
    new_function regproc;
    role_name text;
BEGIN
    FOR new_function IN
        SELECT p.oid
        FROM pg_proc AS p
        WHERE p.pronamespace = '{schema}'::regnamespace AND p.proname IN (
            'apply_write', 'try_apply_write', 'try_lock_rows', 'try_lock_due', 'try_lock_entries',
            'list_intake', 'lock_intake_rows', 'try_lock_intake_rows', 'check_write_allowed', 'update_seal', 'check_primary'
        )
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', new_function);
        FOR role_name IN
            SELECT CASE WHEN privilege.grantee = 0 THEN 'PUBLIC' ELSE privilege.grantee::regrole::text END
            FROM pg_proc AS p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) AS privilege
            WHERE p.pronamespace = '{schema}'::regnamespace AND p.proname = 'write'
        LOOP
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', new_function, role_name);
        END LOOP;
    END LOOP;
END;
