-- A writer calls this after it has written. By then it holds a table's lock, which a seal and a migration that raises
-- `oldest_code` both wait for: so either they come after its commit, or it sees them. `code_version` is null for an
-- insert into the intake table. It runs as its owner, since an application may only be able to insert.
CREATE FUNCTION {schema}.check_write_allowed(code_version integer)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    stored record;
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT s.version, s.oldest_code, s.seal_message INTO stored FROM {schema}.dormouse_schema AS s;
    ELSE
        -- Its snapshot may be older than the seal, and then this fails.
        SELECT s.version, s.oldest_code, s.seal_message INTO stored FROM {schema}.dormouse_schema AS s FOR SHARE;
    END IF;
    IF stored.oldest_code > code_version THEN
        RAISE USING ERRCODE = 'DM003',
            MESSAGE = 'the store''s schema needs a newer release of Dormouse',
            DETAIL = format('version=%s oldest_code=%s', stored.version, stored.oldest_code);
    END IF;
    IF stored.seal_message IS NOT NULL THEN
        RAISE USING ERRCODE = 'DM001', MESSAGE = stored.seal_message;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION {schema}.announce_intake()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM {schema}.check_write_allowed(NULL);
    PERFORM pg_notify('{channel}', 'intake');
    RETURN NULL;
END
$$;

-- Raises an error unless the seal is the old one.
CREATE FUNCTION {schema}.update_seal(old_mark text, new_mark text, new_message text, code_version integer)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;

    -- In the order in which a batch writes them.
    IF old_mark IS NULL THEN
        LOCK TABLE {schema}.intake, {schema}.instances, {schema}.attributes, {schema}.entries IN SHARE MODE;
    END IF;

    UPDATE {schema}.dormouse_schema AS s
    SET seal_mark = new_mark, seal_message = new_message
    WHERE s.seal_mark IS NOT DISTINCT FROM old_mark AND s.oldest_code <= code_version;

    IF NOT FOUND THEN
        PERFORM {schema}.check_write_allowed(code_version);
        RAISE USING ERRCODE = 'DM001', MESSAGE = 'the seal has changed';
    END IF;
END
$$;

-- Only 0.1.0 calls these two. It would take DM001 from the second for a lost race, and not show the message.
CREATE OR REPLACE FUNCTION {schema}.write(
    keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[],
    sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[],
    batch {schema}.changes, hint_from text
)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE USING ERRCODE = 'DM001', MESSAGE = (SELECT s.seal_notice FROM {schema}.dormouse_schema AS s);
END
$$;

CREATE OR REPLACE FUNCTION {schema}.replace_seal(old_mark text, new_mark text, new_notice text)
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE feature_not_supported USING MESSAGE = (SELECT s.seal_notice FROM {schema}.dormouse_schema AS s);
END
$$;
