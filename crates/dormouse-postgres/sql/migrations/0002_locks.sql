-- The caller's `lock_timeout` now applies.
ALTER FUNCTION {schema}.lock_rows RESET lock_timeout;
ALTER FUNCTION {schema}.lock_due RESET lock_timeout;
ALTER FUNCTION {schema}.lock_entries RESET lock_timeout;
ALTER FUNCTION {schema}.settle_intake RESET lock_timeout;

-- Each of these reports a lock timeout as a row of nulls, which keeps it out of the server's log.

CREATE FUNCTION {schema}.try_lock_rows(keys bigint[], ids text[])
RETURNS SETOF {schema}.instances
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY SELECT * FROM {schema}.lock_rows(keys, ids);
EXCEPTION WHEN lock_not_available THEN
    RETURN NEXT NULL;
END
$$;

CREATE FUNCTION {schema}.try_lock_due(lanes text[], sinces bigint[], untils bigint[], limits bigint[])
RETURNS SETOF {schema}.instances
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY SELECT * FROM {schema}.lock_due(lanes, sinces, untils, limits);
EXCEPTION WHEN lock_not_available THEN
    RETURN NEXT NULL;
END
$$;

CREATE FUNCTION {schema}.try_lock_entries(keys bytea[])
RETURNS SETOF {schema}.entries
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY SELECT * FROM {schema}.lock_entries(keys);
EXCEPTION WHEN lock_not_available THEN
    RETURN NEXT NULL;
END
$$;

CREATE FUNCTION {schema}.try_lock_intake_rows(max_row_count bigint, last_number bigint, instance_hashes bigint[])
RETURNS SETOF {schema}.intake
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN QUERY SELECT * FROM {schema}.lock_intake_rows(max_row_count, last_number, instance_hashes);
EXCEPTION WHEN lock_not_available THEN
    RETURN NEXT NULL;
END
$$;
