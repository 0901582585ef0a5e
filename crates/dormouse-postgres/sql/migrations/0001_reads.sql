-- The server keeps the plans of a function's statements, also behind a pooler that cannot prepare any.

CREATE FUNCTION {schema}.lock_rows(keys bigint[], ids text[])
RETURNS SETOF {schema}.instances
LANGUAGE plpgsql {settings}
AS $$
BEGIN
    RETURN QUERY
    SELECT i.*
    FROM {schema}.instances AS i
    WHERE i.key = ANY (keys || ARRAY(SELECT named.key FROM {schema}.instances AS named WHERE named.id = ANY (ids)))
    ORDER BY i.key
    FOR UPDATE;
END
$$;

CREATE FUNCTION {schema}.lock_due(lanes text[], sinces bigint[], untils bigint[], limits bigint[])
RETURNS SETOF {schema}.instances
LANGUAGE plpgsql {settings}
AS $$
BEGIN
    FOR n IN 1 .. cardinality(lanes) LOOP
        RETURN QUERY
        SELECT i.*
        FROM {schema}.instances AS i
        WHERE i.lane = lanes[n] AND i.wake_at BETWEEN sinces[n] AND untils[n]
        ORDER BY i.wake_at, i.key
        LIMIT limits[n]
        FOR UPDATE SKIP LOCKED;
    END LOOP;
END
$$;

CREATE FUNCTION {schema}.lock_entries(keys bytea[])
RETURNS SETOF {schema}.entries
LANGUAGE plpgsql {settings}
AS $$
BEGIN
    RETURN QUERY
    SELECT e.*
    FROM {schema}.entries AS e
    WHERE e.key = ANY (keys)
    ORDER BY e.key
    FOR UPDATE;
END
$$;

CREATE FUNCTION {schema}.scan_entries(first_key bytea, end_key bytea, most_entries bigint, most_bytes bigint)
RETURNS SETOF {schema}.entries
LANGUAGE plpgsql STABLE {settings}
AS $$
DECLARE
    entry {schema}.entries;
BEGIN
    FOR entry IN
        SELECT e.*
        FROM {schema}.entries AS e
        WHERE e.key >= first_key AND e.key < end_key
        ORDER BY e.key
        LIMIT most_entries
    LOOP
        RETURN NEXT entry;
        most_bytes := most_bytes - octet_length(entry.value);
        EXIT WHEN most_bytes <= 0;
    END LOOP;
END
$$;

-- Steps from each lane to the next through the index, and reads only the head of each.
CREATE FUNCTION {schema}.lanes()
RETURNS TABLE (lane text, wake_at bigint)
LANGUAGE plpgsql STABLE {settings}
AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE heads AS (
        (
            SELECT i.lane, i.wake_at
            FROM {schema}.instances AS i
            WHERE i.lane IS NOT NULL
            ORDER BY i.lane, i.wake_at
            LIMIT 1
        )
        UNION ALL
        SELECT following.lane, following.wake_at
        FROM heads, LATERAL (
            SELECT i.lane, i.wake_at
            FROM {schema}.instances AS i
            WHERE i.lane > heads.lane
            ORDER BY i.lane, i.wake_at
            LIMIT 1
        ) AS following
    )
    SELECT heads.lane, heads.wake_at
    FROM heads;
END
$$;

-- Steps from each holder to the next through the index.
CREATE FUNCTION {schema}.holders()
RETURNS SETOF bigint
LANGUAGE plpgsql STABLE {settings}
AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE holders AS (
        (
            SELECT i.holder
            FROM {schema}.instances AS i
            WHERE i.holder IS NOT NULL
            ORDER BY i.holder
            LIMIT 1
        )
        UNION ALL
        SELECT following.holder
        FROM holders, LATERAL (
            SELECT i.holder
            FROM {schema}.instances AS i
            WHERE i.holder > holders.holder
            ORDER BY i.holder
            LIMIT 1
        ) AS following
    )
    SELECT holders.holder
    FROM holders;
END
$$;
