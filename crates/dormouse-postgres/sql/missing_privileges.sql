SELECT format('%s on table %s', privilege, name)
FROM unnest(ARRAY['instances', 'attributes', 'entries', 'intake']) AS name,
    unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
WHERE NOT has_table_privilege('{schema}.' || name, privilege)
UNION ALL
SELECT format('EXECUTE on function %s', proname)
FROM pg_proc
WHERE pronamespace = '{schema}'::regnamespace
    AND proname IN (
        'lock_rows', 'lock_due', 'lock_entries', 'scan_entries', 'lanes', 'holders', 'apply_write', 'try_apply_write',
        'list_intake', 'lock_intake_rows', 'settle_intake', 'refuse_commit', 'check_write_allowed',
        'try_lock_rows', 'try_lock_due', 'try_lock_entries', 'try_lock_intake_rows', 'check_primary'
    )
    AND NOT has_function_privilege(oid, 'EXECUTE')
