-- A writer calls this after it has written. By then it holds a table's lock, which a seal waits for: so either the seal
-- comes after its commit, or it sees the seal. It runs as its owner, since an application may only be able to insert.
CREATE FUNCTION {schema}.check_seal()
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    notice text;
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT s.seal_notice INTO notice FROM {schema}.dormouse_schema AS s;
    ELSE
        -- Its snapshot may be older than the seal, and then this fails.
        SELECT s.seal_notice INTO notice FROM {schema}.dormouse_schema AS s FOR SHARE;
    END IF;
    IF notice IS NOT NULL THEN
        RAISE USING ERRCODE = 'DM001', MESSAGE = notice;
    END IF;
END
$$;

-- Raises an error unless the seal is the old one.
CREATE FUNCTION {schema}.replace_seal(old_mark text, new_mark text, new_notice text)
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
    SET seal_mark = new_mark, seal_notice = new_notice
    WHERE s.seal_mark IS NOT DISTINCT FROM old_mark;

    IF NOT FOUND THEN
        RAISE USING ERRCODE = 'DM001', MESSAGE = 'the seal has changed';
    END IF;
END
$$;

CREATE FUNCTION {schema}.scan_attributes(after_name text, after_key bigint, most_rows bigint)
RETURNS SETOF {schema}.attributes
LANGUAGE plpgsql STABLE {settings}
AS $$
BEGIN
    RETURN QUERY
    SELECT a.*
    FROM {schema}.attributes AS a
    WHERE (a.name, a.key) > (after_name COLLATE "C", after_key)
    ORDER BY a.name, a.key
    LIMIT most_rows;
END
$$;

CREATE FUNCTION {schema}.scan_intake(after_number bigint, most_rows bigint, most_bytes bigint)
RETURNS SETOF {schema}.intake
LANGUAGE plpgsql STABLE {settings}
AS $$
DECLARE
    found_row {schema}.intake;
BEGIN
    FOR found_row IN
        SELECT r.*
        FROM {schema}.intake AS r
        WHERE r.number > after_number
        ORDER BY r.number
        LIMIT most_rows
    LOOP
        RETURN NEXT found_row;
        most_bytes := most_bytes - octet_length(found_row::text);
        EXIT WHEN most_bytes <= 0;
    END LOOP;
END
$$;
