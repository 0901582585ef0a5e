-- No position is kept from one call to the next, so a row that commits late, behind newer ones, is found all the same.
CREATE FUNCTION {schema}.list_intake(max_row_count bigint, excluded_hashes bigint[])
RETURNS TABLE (number bigint, instance_hash bigint, bytes bigint)
LANGUAGE plpgsql STABLE {settings}
AS $$
BEGIN
    RETURN QUERY
    SELECT r.number, hashtextextended(coalesce(r.instance, ''), 0),
        coalesce(octet_length(r.input), 0)::bigint + coalesce(octet_length(r.data), 0)
    FROM {schema}.intake AS r
    WHERE r.error IS NULL AND hashtextextended(coalesce(r.instance, ''), 0) <> ALL (coalesce(excluded_hashes, '{}'))
    ORDER BY r.number
    LIMIT max_row_count;
END
$$;

-- It skips a row that another transaction has locked, and with it the later rows of the same instance.
-- `instance_hashes` is sorted, and `width_bucket` searches it by bisection.
CREATE FUNCTION {schema}.lock_intake_rows(max_row_count bigint, last_number bigint, instance_hashes bigint[])
RETURNS SETOF {schema}.intake
LANGUAGE plpgsql {plan_settings}
AS $$
DECLARE
    waiting_numbers bigint[];
    waiting_hashes bigint[];
    locked_numbers bigint[];
BEGIN
    SELECT array_agg(w.number), array_agg(w.instance_hash) INTO waiting_numbers, waiting_hashes
    FROM (
        SELECT r.number, hashtextextended(coalesce(r.instance, ''), 0) AS instance_hash
        FROM {schema}.intake AS r
        WHERE r.error IS NULL AND r.number <= last_number
            AND instance_hashes[width_bucket(hashtextextended(coalesce(r.instance, ''), 0), instance_hashes)]
                = hashtextextended(coalesce(r.instance, ''), 0)
        ORDER BY r.number
        LIMIT max_row_count
    ) AS w;

    locked_numbers := ARRAY(
        SELECT r.number
        FROM {schema}.intake AS r
        WHERE r.number = ANY (waiting_numbers) AND r.error IS NULL
        ORDER BY r.number
        FOR UPDATE SKIP LOCKED
    );

    RETURN QUERY
    SELECT r.*
    FROM {schema}.intake AS r
    WHERE r.number = ANY (ARRAY(
        SELECT c.number
        FROM (
            SELECT w.number, bool_and(coalesce(locked_numbers[width_bucket(w.number, locked_numbers)] = w.number, false))
                OVER (PARTITION BY w.instance_hash ORDER BY w.number) AS is_in_order
            FROM unnest(waiting_numbers, waiting_hashes) AS w (number, instance_hash)
        ) AS c
        WHERE c.is_in_order
    ))
    ORDER BY r.number;
END
$$;
