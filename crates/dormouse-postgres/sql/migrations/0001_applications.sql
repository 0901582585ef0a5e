-- Applications insert here, so this table's form is a promise. A row is deleted as it is taken, or gets an error.
CREATE TABLE {schema}.intake (
    number     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    instance   text,
    workflow   text,
    version    bigint,
    input      text,
    attributes text,
    signal     text,
    data       text,
    key        text,
    error      text
);

CREATE INDEX intake_waiting ON {schema}.intake (number) WHERE error IS NULL;

CREATE FUNCTION {schema}.announce_intake()
RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM {schema}.check_seal();
    PERFORM pg_notify('{channel}', 'intake');
    RETURN NULL;
END
$$;

CREATE TRIGGER announce AFTER INSERT ON {schema}.intake
FOR EACH STATEMENT EXECUTE FUNCTION {schema}.announce_intake();

-- No position is kept from one call to the next, so a row that commits late, behind newer ones, is found all the same.
CREATE FUNCTION {schema}.intake_sizes(most_rows bigint)
RETURNS SETOF bigint
LANGUAGE plpgsql STABLE {settings}
AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(octet_length(r.input), 0)::bigint + coalesce(octet_length(r.data), 0)
    FROM {schema}.intake AS r
    WHERE r.error IS NULL
    ORDER BY r.number
    LIMIT most_rows;
END
$$;

CREATE FUNCTION {schema}.lock_intake(most_rows bigint)
RETURNS SETOF {schema}.intake
LANGUAGE plpgsql {settings}
AS $$
BEGIN
    RETURN QUERY
    SELECT r.*
    FROM {schema}.intake AS r
    WHERE r.error IS NULL
    ORDER BY r.number
    LIMIT most_rows
    FOR UPDATE;
END
$$;

CREATE FUNCTION {schema}.settle_intake(taken bigint[], refused bigint[], errors text[])
RETURNS SETOF bigint
LANGUAGE plpgsql {settings}
AS $$
BEGIN
    DELETE FROM {schema}.intake AS r
    WHERE r.number = ANY (taken);

    UPDATE {schema}.intake AS r
    SET error = errors[array_position(refused, r.number)]
    WHERE r.number = ANY (refused);
END
$$;

-- A cursor WITH HOLD is run when its transaction commits. One over this function makes that commit fail, unless the
-- store has closed it first.
CREATE FUNCTION {schema}.refuse_commit()
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'only Dormouse may commit this transaction';
END
$$;
