SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA dormouse;
CREATE TYPE dormouse.changes AS (
	deleted_keys bigint[],
	new_keys bigint[],
	new_revisions bigint[],
	new_statuses bigint[],
	new_holders bigint[],
	new_lanes text[],
	new_wake_ats bigint[],
	new_sites text[],
	new_applications text[],
	new_machines text[],
	new_steps text[],
	new_errors text[],
	new_times bigint[],
	new_details bytea[],
	new_ids text[],
	new_workflows text[],
	new_versions bigint[],
	new_parents text[],
	deleted_attribute_names text[],
	deleted_attribute_keys bigint[],
	new_attribute_names text[],
	new_attribute_keys bigint[],
	new_attribute_values bytea[],
	deleted_entry_starts bytea[],
	deleted_entry_ends bytea[],
	new_entry_keys bytea[],
	new_entry_values bytea[],
	put_entry_keys bytea[],
	put_entry_values bytea[]
);
CREATE FUNCTION dormouse.announce_intake() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM "dormouse".check_seal();
    PERFORM pg_notify('dormouse.dormouse', 'intake');
    RETURN NULL;
END
$$;
CREATE FUNCTION dormouse.check_seal() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    notice text;
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT s.seal_notice INTO notice FROM "dormouse".dormouse_schema AS s;
    ELSE
        -- Its snapshot may be older than the seal, and then this fails.
        SELECT s.seal_notice INTO notice FROM "dormouse".dormouse_schema AS s FOR SHARE;
    END IF;
    IF notice IS NOT NULL THEN
        RAISE USING ERRCODE = 'DM001', MESSAGE = notice;
    END IF;
END
$$;
CREATE FUNCTION dormouse.holders() RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE holders AS (
        (
            SELECT i.holder
            FROM "dormouse".instances AS i
            WHERE i.holder IS NOT NULL
            ORDER BY i.holder
            LIMIT 1
        )
        UNION ALL
        SELECT following.holder
        FROM holders, LATERAL (
            SELECT i.holder
            FROM "dormouse".instances AS i
            WHERE i.holder > holders.holder
            ORDER BY i.holder
            LIMIT 1
        ) AS following
    )
    SELECT holders.holder
    FROM holders;
END
$$;
CREATE FUNCTION dormouse.intake_sizes(most_rows bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(octet_length(r.input), 0)::bigint + coalesce(octet_length(r.data), 0)
    FROM "dormouse".intake AS r
    WHERE r.error IS NULL
    ORDER BY r.number
    LIMIT most_rows;
END
$$;
CREATE FUNCTION dormouse.lanes() RETURNS TABLE(lane text, wake_at bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE heads AS (
        (
            SELECT i.lane, i.wake_at
            FROM "dormouse".instances AS i
            WHERE i.lane IS NOT NULL
            ORDER BY i.lane, i.wake_at
            LIMIT 1
        )
        UNION ALL
        SELECT following.lane, following.wake_at
        FROM heads, LATERAL (
            SELECT i.lane, i.wake_at
            FROM "dormouse".instances AS i
            WHERE i.lane > heads.lane
            ORDER BY i.lane, i.wake_at
            LIMIT 1
        ) AS following
    )
    SELECT heads.lane, heads.wake_at
    FROM heads;
END
$$;
CREATE TABLE dormouse.instances (
    key bigint NOT NULL,
    revision bigint NOT NULL,
    version bigint NOT NULL,
    status bigint NOT NULL,
    holder bigint,
    wake_at bigint,
    updated_at bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    workflow text NOT NULL COLLATE pg_catalog."C",
    parent text COLLATE pg_catalog."C",
    lane text COLLATE pg_catalog."C",
    site text NOT NULL COLLATE pg_catalog."C",
    application text NOT NULL COLLATE pg_catalog."C",
    machine text COLLATE pg_catalog."C",
    step text COLLATE pg_catalog."C",
    error text COLLATE pg_catalog."C",
    detail bytea NOT NULL
)
WITH (fillfactor='50', toast_tuple_target='8160');
ALTER TABLE ONLY dormouse.instances ALTER COLUMN detail SET STORAGE EXTERNAL;
CREATE FUNCTION dormouse.lock_due(lanes text[], sinces bigint[], untils bigint[], limits bigint[]) RETURNS SETOF dormouse.instances
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    FOR n IN 1 .. cardinality(lanes) LOOP
        RETURN QUERY
        SELECT i.*
        FROM "dormouse".instances AS i
        WHERE i.lane = lanes[n] AND i.wake_at BETWEEN sinces[n] AND untils[n]
        ORDER BY i.wake_at, i.key
        LIMIT limits[n]
        FOR UPDATE SKIP LOCKED;
    END LOOP;
END
$$;
CREATE TABLE dormouse.entries (
    key bytea NOT NULL,
    value bytea NOT NULL
);
ALTER TABLE ONLY dormouse.entries ALTER COLUMN value SET STORAGE EXTERNAL;
CREATE FUNCTION dormouse.lock_entries(keys bytea[]) RETURNS SETOF dormouse.entries
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    SELECT e.*
    FROM "dormouse".entries AS e
    WHERE e.key = ANY (keys)
    ORDER BY e.key
    FOR UPDATE;
END
$$;
CREATE TABLE dormouse.intake (
    number bigint NOT NULL,
    instance text,
    workflow text,
    version bigint,
    input text,
    attributes text,
    signal text,
    data text,
    key text,
    error text
);
CREATE FUNCTION dormouse.lock_intake(most_rows bigint) RETURNS SETOF dormouse.intake
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    SELECT r.*
    FROM "dormouse".intake AS r
    WHERE r.error IS NULL
    ORDER BY r.number
    LIMIT most_rows
    FOR UPDATE;
END
$$;
CREATE FUNCTION dormouse.lock_rows(keys bigint[], ids text[]) RETURNS SETOF dormouse.instances
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    SELECT i.*
    FROM "dormouse".instances AS i
    WHERE i.key = ANY (keys || ARRAY(SELECT named.key FROM "dormouse".instances AS named WHERE named.id = ANY (ids)))
    ORDER BY i.key
    FOR UPDATE;
END
$$;
CREATE FUNCTION dormouse.refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'only Dormouse may commit this transaction';
END
$$;
CREATE FUNCTION dormouse.replace_seal(old_mark text, new_mark text, new_notice text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- In the order in which a batch writes them.
    IF old_mark IS NULL THEN
        LOCK TABLE "dormouse".intake, "dormouse".instances, "dormouse".attributes, "dormouse".entries IN SHARE MODE;
    END IF;
    UPDATE "dormouse".dormouse_schema AS s
    SET seal_mark = new_mark, seal_notice = new_notice
    WHERE s.seal_mark IS NOT DISTINCT FROM old_mark;
    IF NOT FOUND THEN
        RAISE USING ERRCODE = 'DM001', MESSAGE = 'the seal has changed';
    END IF;
END
$$;
CREATE TABLE dormouse.attributes (
    key bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    value bytea NOT NULL
);
CREATE FUNCTION dormouse.scan_attributes(after_name text, after_key bigint, most_rows bigint) RETURNS SETOF dormouse.attributes
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    RETURN QUERY
    SELECT a.*
    FROM "dormouse".attributes AS a
    WHERE (a.name, a.key) > (after_name COLLATE "C", after_key)
    ORDER BY a.name, a.key
    LIMIT most_rows;
END
$$;
CREATE FUNCTION dormouse.scan_entries(first_key bytea, end_key bytea, most_entries bigint, most_bytes bigint) RETURNS SETOF dormouse.entries
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
DECLARE
    entry "dormouse".entries;
BEGIN
    FOR entry IN
        SELECT e.*
        FROM "dormouse".entries AS e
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
CREATE FUNCTION dormouse.scan_intake(after_number bigint, most_rows bigint, most_bytes bigint) RETURNS SETOF dormouse.intake
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
DECLARE
    found_row "dormouse".intake;
BEGIN
    FOR found_row IN
        SELECT r.*
        FROM "dormouse".intake AS r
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
CREATE FUNCTION dormouse.settle_intake(taken bigint[], refused bigint[], errors text[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
BEGIN
    DELETE FROM "dormouse".intake AS r
    WHERE r.number = ANY (taken);
    UPDATE "dormouse".intake AS r
    SET error = errors[array_position(refused, r.number)]
    WHERE r.number = ANY (refused);
END
$$;
CREATE FUNCTION dormouse.try_write(keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[], sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[], batch dormouse.changes, hint_from text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN "dormouse".write(
        keys, revisions, statuses, holders, lanes, wake_ats, sites, applications, machines, steps, errors, times, details,
        batch, hint_from
    );
EXCEPTION WHEN unique_violation OR serialization_failure OR deadlock_detected THEN
    RETURN NULL;
END
$$;
CREATE FUNCTION dormouse.write(keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[], sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[], batch dormouse.changes, hint_from text) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '4s'
    AS $$
DECLARE
    updated bigint;
BEGIN
    -- Any other value already waits for the disk, and perhaps for a standby too.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    IF batch.deleted_keys IS NOT NULL THEN
        DELETE FROM "dormouse".instances AS i
        WHERE i.key = ANY (batch.deleted_keys);
    END IF;
    -- Rows are updated before any is inserted, so that no batch holds a new id while it waits for a row.
    IF keys IS NOT NULL THEN
        -- The index scan locks the rows in key order, and `width_bucket` finds a key's place by bisection.
        UPDATE "dormouse".instances AS i
        SET (
            revision, status, holder, lane, wake_at, site, application, machine, step, error, updated_at, detail
        ) = (
            SELECT revisions[n], statuses[n], holders[n], lanes[n], wake_ats[n], sites[n], applications[n],
                machines[n], steps[n], errors[n], times[n], details[n]
            FROM (SELECT width_bucket(i.key, keys) AS n OFFSET 0) AS place
        )
        WHERE i.key = ANY (keys) AND i.revision + 1 = revisions[width_bucket(i.key, keys)];
        GET DIAGNOSTICS updated = ROW_COUNT;
        IF updated <> cardinality(keys) THEN
            RAISE serialization_failure USING MESSAGE = 'an instance has changed since it was read';
        END IF;
    END IF;
    IF batch IS DISTINCT FROM NULL THEN
        IF batch.new_keys IS NOT NULL THEN
            INSERT INTO "dormouse".instances (
                key, revision, status, holder, lane, wake_at, site, application, machine, step, error, updated_at, detail,
                id, workflow, version, parent
            )
            SELECT unnest(batch.new_keys), unnest(batch.new_revisions), unnest(batch.new_statuses),
                unnest(batch.new_holders), unnest(batch.new_lanes), unnest(batch.new_wake_ats), unnest(batch.new_sites),
                unnest(batch.new_applications), unnest(batch.new_machines), unnest(batch.new_steps),
                unnest(batch.new_errors), unnest(batch.new_times), unnest(batch.new_details),
                unnest(batch.new_ids), unnest(batch.new_workflows), unnest(batch.new_versions), unnest(batch.new_parents);
        END IF;
        -- An attribute stays where it was found, because only the holder of its instance's row lock writes it.
        IF batch.deleted_attribute_keys IS NOT NULL THEN
            DELETE FROM "dormouse".attributes AS a
            WHERE a.ctid = ANY (ARRAY(
                SELECT (SELECT one.ctid FROM "dormouse".attributes AS one WHERE one.name = gone.name AND one.key = gone.key)
                FROM unnest(batch.deleted_attribute_names, batch.deleted_attribute_keys) AS gone (name, key)
            ));
        END IF;
        IF batch.new_attribute_keys IS NOT NULL THEN
            INSERT INTO "dormouse".attributes (name, key, value)
            SELECT unnest(batch.new_attribute_names), unnest(batch.new_attribute_keys), unnest(batch.new_attribute_values)
            ON CONFLICT (name, key) DO UPDATE SET value = excluded.value;
        END IF;
        IF batch.deleted_entry_starts IS NOT NULL THEN
            DELETE FROM "dormouse".entries AS e
            WHERE e.key = ANY (ARRAY(
                SELECT inside.key
                FROM unnest(batch.deleted_entry_starts, batch.deleted_entry_ends) AS gone (first_key, end_key), LATERAL (
                    SELECT one.key
                    FROM "dormouse".entries AS one
                    WHERE one.key >= gone.first_key AND one.key < gone.end_key
                    OFFSET 0
                ) AS inside
            ));
        END IF;
        IF batch.new_entry_keys IS NOT NULL THEN
            INSERT INTO "dormouse".entries (key, value)
            SELECT unnest(batch.new_entry_keys), unnest(batch.new_entry_values);
        END IF;
        IF batch.put_entry_keys IS NOT NULL THEN
            INSERT INTO "dormouse".entries (key, value)
            SELECT unnest(batch.put_entry_keys), unnest(batch.put_entry_values)
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        END IF;
    END IF;
    -- In the usual case this test says all that the call would, for less.
    IF current_setting('transaction_isolation') <> 'read committed'
        OR EXISTS (SELECT FROM "dormouse".dormouse_schema AS s WHERE s.seal_notice IS NOT NULL)
    THEN
        PERFORM "dormouse".check_seal();
    END IF;
    IF hint_from IS NOT NULL THEN
        PERFORM pg_notify('dormouse.dormouse', hint_from);
    END IF;
    RETURN (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;
END
$$;
CREATE TABLE dormouse.dormouse_schema (
    version integer NOT NULL,
    oldest_code integer NOT NULL,
    seal_mark text,
    seal_notice text
);
ALTER TABLE dormouse.intake ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME dormouse.intake_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO dormouse.attributes VALUES (452453990400000551, 'length', '\x02c0220000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000551, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000876, 'length', '\x02c0180000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000876, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000989, 'length', '\x02c0220000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000989, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000990, 'length', '\x02c0240000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000990, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000991, 'length', '\x02c0140000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000991, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000992, 'length', '\x02c02c0000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000992, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000993, 'length', '\x02c0240000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000993, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000994, 'length', '\x02c0180000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000994, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000996, 'length', '\x02c0200000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000996, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000997, 'length', '\x02c0180000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000997, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000998, 'length', '\x02c0140000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000998, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000999, 'length', '\x02c01c0000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400000999, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400001000, 'length', '\x02c02a0000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400001000, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400001001, 'length', '\x02c0140000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400001001, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400001002, 'length', '\x02c0280000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400001002, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400001003, 'length', '\x02c0220000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400001003, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400001004, 'length', '\x02c01c0000000000000400');
INSERT INTO dormouse.attributes VALUES (452453990400001004, 'tier', '\x01676f6c64');
INSERT INTO dormouse.attributes VALUES (452453990400000685, 'tier', '\x01676f6c64');
INSERT INTO dormouse.dormouse_schema VALUES (1, 1, NULL, NULL);
INSERT INTO dormouse.entries VALUES ('\x011f7fa1091c2f1876', '\x01939e87bddcbdaf80c1010474657374fb8e0102057265616374010764656661756c74176661756c74732d613635663438613861643032623965380572656163740463617365010764656661756c74176661756c74732d61363566343861386164303262396538046361736500008080a1a3dafdb1068080dc80de82b206cb0aa4f7');
INSERT INTO dormouse.entries VALUES ('\x0263617365000000000000000001', '\x010463617365010764656661756c74176661756c74732d613635663438613861643032623965380463617365488a21b1');
INSERT INTO dormouse.entries VALUES ('\x027265616374000000000000000001', '\x01057265616374010764656661756c74176661756c74732d61363566343861386164303262396538057265616374bc8ada5d');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003de07800663f6d23420006aeb9698fbffc7b2', '\x01ee8780f89c90dca38601860ab8df');
INSERT INTO dormouse.entries VALUES ('\x0e6e657773007375627363726962656400', '\x010000674858c8');
INSERT INTO dormouse.entries VALUES ('\x0f6e65777300737562736372696265640086477081cf0003e1', '\x01c28f80f0b9a0b8c70cc7c69eeec0c2dff9210000eb0e9210');
INSERT INTO dormouse.entries VALUES ('\x118006640af00b80000f6e65777300737562736372696265640086477081cf0003e1', '\x010102046e6577730a73756273637269626564c28f80f0b9a0b8c70cc7c69eeec0c2dff921859580c6');
INSERT INTO dormouse.entries VALUES ('\x0c70737000', '\x0103707370000001010200010001010100000003976af125');
INSERT INTO dormouse.entries VALUES ('\x0d70737000000000000000000186477081cf0003e5', '\x01ca8f80f0b9a0b8c70cb4f39290be99eaa09f01d4d2c0d1');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffff', '\x0102030202000606726f756e64730000020006726f756e64310000010b04756e646f00000d01226f6c642d726f756e643122864537ea');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffffe', '\x0102040202000606726f756e64730001020006726f756e64320000010b04756e646f00000d01226f6c642d726f756e643222f299f886');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffffd', '\x0102050202000606726f756e64730002020006726f756e64330000010b04756e646f00000d01226f6c642d726f756e64332215ceae4b');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffffc', '\x0102060202000606726f756e64730003020006726f756e64340000010b04756e646f00000d01226f6c642d726f756e643422cbf25e9f');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e704000000000000001e', '\x01001edd0400000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000f010002000606726f756e6473000000000017010003020006726f756e64310000010104756e646f000000001b0101030006726f756e643104000d01226f6c642d726f756e64312200001301040306726f756e6431010b04756e646f000000000301020300000f0101020606726f756e647303020132000017010004020006726f756e64320000010104756e646f000000001b0101040006726f756e643204000d01226f6c642d726f756e64322200001301040406726f756e6432010b04756e646f000000000301020400000f0101020606726f756e647303020133000017010005020006726f756e64330000010104756e646f000000001b0101050006726f756e643304000d01226f6c642d726f756e64332200001301040506726f756e6433010b04756e646f000000000301020500000f0101020606726f756e647303020134000017010006020006726f756e64340000010104756e646f000000001b0101060006726f756e643404000d01226f6c642d726f756e64342200001301040606726f756e6434010b04756e646f000000000301020600000f0101020606726f756e647303020135000017010007020006726f756e64350000010104756e646f000000001b0101070006726f756e643504000d01226f6c642d726f756e64352200001301040706726f756e6435010b04756e646f000000000301020700000f0101020606726f756e647303020136000017010008020006726f756e64360000010104756e646f0000449c9363');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffffb', '\x0102070202000606726f756e64730004020006726f756e64350000010b04756e646f00000d01226f6c642d726f756e64352240348b44');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffffa', '\x0102080202000606726f756e64730005020006726f756e64360000010b04756e646f00000d01226f6c642d726f756e6436229588ba1e');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff9', '\x0102090202000606726f756e64730006020006726f756e64370000010b04756e646f00000d01226f6c642d726f756e64372272dfecd3');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff8', '\x01020a0202000606726f756e64730007020006726f756e64380000010b04756e646f00000d01226f6c642d726f756e6438221844ec9a');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff7', '\x01020b0202000606726f756e64730008020006726f756e64390000010b04756e646f00000d01226f6c642d726f756e6439224ba03e6c');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e7040000000000000037', '\x011e19850400001b0101080006726f756e643604000d01226f6c642d726f756e64362200001301040806726f756e6436010b04756e646f000000000301020800000f0101020606726f756e647303020137000017010009020006726f756e64370000010104756e646f000000001b0101090006726f756e643704000d01226f6c642d726f756e64372200001301040906726f756e6437010b04756e646f000000000301020900000f0101020606726f756e64730302013800001701000a020006726f756e64380000010104756e646f000000001b01010a0006726f756e643804000d01226f6c642d726f756e64382200001301040a06726f756e6438010b04756e646f000000000301020a00000f0101020606726f756e64730302013900001701000b020006726f756e64390000010104756e646f000000001b01010b0006726f756e643904000d01226f6c642d726f756e64392200001301040b06726f756e6439010b04756e646f000000000301020b0000100101020606726f756e6473030301313000001801000c020007726f756e6431300000010104756e646f000000001d01010c0007726f756e64313004000e01226f6c642d726f756e6431302200001401040c07726f756e643130010b04756e646f000000000301020c0000100101020606726f756e6473030301313100001801000d020007726f756e6431310000010104756e646f0000e74df4b9');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff6', '\x01020c0202000606726f756e64730009020007726f756e6431300000010b04756e646f00000e01226f6c642d726f756e64313022840f6d78');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff5', '\x01020d0202000606726f756e6473000a020007726f756e6431310000010b04756e646f00000e01226f6c642d726f756e64313122d6d3c352');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff4', '\x01020e0202000606726f756e6473000b020007726f756e6431320000010b04756e646f00000e01226f6c642d726f756e64313222da267063');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff3', '\x01020f0202000606726f756e6473000c020007726f756e6431330000010b04756e646f00000e01226f6c642d726f756e64313322726b9e07');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff2', '\x0102100202000606726f756e6473000d020007726f756e6431340000010b04756e646f00000e01226f6c642d726f756e643134226b35d59a');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e7040000000000000050', '\x013719970400001d01010d0007726f756e64313104000e01226f6c642d726f756e6431312200001401040d07726f756e643131010b04756e646f000000000301020d0000100101020606726f756e6473030301313200001801000e020007726f756e6431320000010104756e646f000000001d01010e0007726f756e64313204000e01226f6c642d726f756e6431322200001401040e07726f756e643132010b04756e646f000000000301020e0000100101020606726f756e6473030301313300001801000f020007726f756e6431330000010104756e646f000000001d01010f0007726f756e64313304000e01226f6c642d726f756e6431332200001401040f07726f756e643133010b04756e646f000000000301020f0000100101020606726f756e64730303013134000018010010020007726f756e6431340000010104756e646f000000001d0101100007726f756e64313404000e01226f6c642d726f756e6431342200001401041007726f756e643134010b04756e646f00000000030102100000100101020606726f756e64730303013135000018010011020007726f756e6431350000010104756e646f000000001d0101110007726f756e64313504000e01226f6c642d726f756e6431352200001401041107726f756e643135010b04756e646f00000000030102110000100101020606726f756e64730303013136000018010012020007726f756e6431360000010104756e646f0000abf0545f');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff1', '\x0102110202000606726f756e6473000e020007726f756e6431350000010b04756e646f00000e01226f6c642d726f756e6431352239e97bb0');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708fffffffffffffff0', '\x0102120202000606726f756e6473000f020007726f756e6431360000010b04756e646f00000e01226f6c642d726f756e64313622351cc881');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffef', '\x0102130202000606726f756e64730010020007726f756e6431370000010b04756e646f00000e01226f6c642d726f756e64313722c033d49b');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffee', '\x0102140202000606726f756e64730011020007726f756e6431380000010b04756e646f00000e01226f6c642d726f756e64313822085946d8');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffed', '\x0102150202000606726f756e64730012020007726f756e6431390000010b04756e646f00000e01226f6c642d726f756e643139225a85e8f2');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e7040000000000000069', '\x015019970400001d0101120007726f756e64313604000e01226f6c642d726f756e6431362200001401041207726f756e643136010b04756e646f00000000030102120000100101020606726f756e64730303013137000018010013020007726f756e6431370000010104756e646f000000001d0101130007726f756e64313704000e01226f6c642d726f756e6431372200001401041307726f756e643137010b04756e646f00000000030102130000100101020606726f756e64730303013138000018010014020007726f756e6431380000010104756e646f000000001d0101140007726f756e64313804000e01226f6c642d726f756e6431382200001401041407726f756e643138010b04756e646f00000000030102140000100101020606726f756e64730303013139000018010015020007726f756e6431390000010104756e646f000000001d0101150007726f756e64313904000e01226f6c642d726f756e6431392200001401041507726f756e643139010b04756e646f00000000030102150000100101020606726f756e64730303013230000018010016020007726f756e6432300000010104756e646f000000001d0101160007726f756e64323004000e01226f6c642d726f756e6432302200001401041607726f756e643230010b04756e646f00000000030102160000100101020606726f756e64730303013231000018010017020007726f756e6432310000010104756e646f000056c481e3');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffec', '\x0102160202000606726f756e64730013020007726f756e6432300000010b04756e646f00000e01226f6c642d726f756e64323022aac1b626');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffeb', '\x0102170202000606726f756e64730014020007726f756e6432310000010b04756e646f00000e01226f6c642d726f756e64323122028c5842');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffea', '\x0102180202000606726f756e64730015020007726f756e6432320000010b04756e646f00000e01226f6c642d726f756e6432322207ce12f4');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe9', '\x0102190202000606726f756e64730016020007726f756e6432330000010b04756e646f00000e01226f6c642d726f756e643233225512bcde');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe8', '\x01021a0202000606726f756e64730017020007726f756e6432340000010b04756e646f00000e01226f6c642d726f756e64323422184922ea');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e7040000000000000082', '\x016919970400001d0101170007726f756e64323104000e01226f6c642d726f756e6432312200001401041707726f756e643231010b04756e646f00000000030102170000100101020606726f756e64730303013232000018010018020007726f756e6432320000010104756e646f000000001d0101180007726f756e64323204000e01226f6c642d726f756e6432322200001401041807726f756e643232010b04756e646f00000000030102180000100101020606726f756e64730303013233000018010019020007726f756e6432330000010104756e646f000000001d0101190007726f756e64323304000e01226f6c642d726f756e6432332200001401041907726f756e643233010b04756e646f00000000030102190000100101020606726f756e6473030301323400001801001a020007726f756e6432340000010104756e646f000000001d01011a0007726f756e64323404000e01226f6c642d726f756e6432342200001401041a07726f756e643234010b04756e646f000000000301021a0000100101020606726f756e6473030301323500001801001b020007726f756e6432350000010104756e646f000000001d01011b0007726f756e64323504000e01226f6c642d726f756e6432352200001401041b07726f756e643235010b04756e646f000000000301021b0000100101020606726f756e6473030301323600001801001c020007726f756e6432360000010104756e646f00009a4686f1');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe7', '\x01021b0202000606726f756e64730018020007726f756e6432350000010b04756e646f00000e01226f6c642d726f756e6432352244274d12');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe6', '\x01021c0202000606726f756e64730019020007726f756e6432360000010b04756e646f00000e01226f6c642d726f756e643236224fbfa95e');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe5', '\x01021d0202000606726f756e6473001a020007726f756e6432370000010b04756e646f00000e01226f6c642d726f756e643237221d630774');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe4', '\x01021e0202000606726f756e6473001b020007726f756e6432380000010b04756e646f00000e01226f6c642d726f756e64323822d264c24a');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe3', '\x01021f0202000606726f756e6473001c020007726f756e6432390000010b04756e646f00000e01226f6c642d726f756e643239227a292c2e');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e708ffffffffffffffe2', '\x0102200202000606726f756e6473001d020007726f756e6433300000010b04756e646f00000e01226f6c642d726f756e643330223022110f');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003ea08ffffffffffffffff', '\x0101010100000566697273740000010b04756e646f00000c01226f6c642d66697273742244fca6aa');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003dd07800663f6d23420009bf8040842156337', '\x01ed8780f89c90dca386014453a6a1');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003eb06676f006561726c7900', '\x015cffe566');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003eb07800663f6d2342000a4a06942a3c3ed1d', '\x01ef8780f89c90dca386018738d86b');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e006676f006561726c7900', '\x01525b7717');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e007800663f6d2342000b854d6e53484827a', '\x012c61b6e4');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003eb07800663f6d234200028d3d4bffe3d2ad3', '\x0157f4d18c');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003eb050000000000000000', '\x01008080a1a3dafdb1060002676f0a01223c6561726c793e2200a2a2b6e2');
INSERT INTO dormouse.entries VALUES ('\x0e6e65777300756e636c61696d656400', '\x01018080f58abaabb406a8d9e8b692f3f7b9a901008080f58abaabb40609ae8580f89c90dca386015d5829dc');
INSERT INTO dormouse.entries VALUES ('\x11800668add0aea000a973df9926da2ca8', '\x01008080f58abaabb406a8d9e8b692f3f7b9a901046e65777309756e636c61696d6564008080a1a3dafdb1060901223c6b6570743e22d07729f6');
INSERT INTO dormouse.entries VALUES ('\x8086477081cf0003e807800663f6d2342000dcce710043684c98', '\x01dc8680f89c90dca386019bab09b6');
INSERT INTO dormouse.entries VALUES ('\x0486477081cf00035c86477081cf0003e8', '\x01dc8680f89c90dca386010d63616e63656c2d717565756564d08f80f0b9a0b8c70ceb9ad880f1b0f7fad401020108746f6f206c617465008080a1a3dafdb10600008080a1a3dafdb106c142e662');
INSERT INTO dormouse.entries VALUES ('\x0a6d6f6e74686c7900', '\x01076d6f6e74686c79000b33302032203135202a202a0d4575726f70652f4265726c696e04636173650101070122646f6e6522000001000180d8c6ddb6c4b206000000000180d8c6ddb6c4b206f095cc38');
INSERT INTO dormouse.entries VALUES ('\x0980066511b5d8d60000000000000000006d6f6e74686c7900', '\x0180d8c6ddb6c4b20600076d6f6e74686c798faadf49');
INSERT INTO dormouse.entries VALUES ('\x0a70617573656400', '\x01067061757365640180a3050004636173650101070122646f6e65220000010100000000000031d0c423');
INSERT INTO dormouse.entries VALUES ('\x0a726561637400', '\x0105726561637403046e657773057265616374010105016e756c6c0000010000000000000063864e01');
INSERT INTO dormouse.entries VALUES ('\x0b6e65777300726561637400', '\x01057265616374eb7c8d79');
INSERT INTO dormouse.entries VALUES ('\x08', '\x0180e7840f003c2435fe');
INSERT INTO dormouse.instances VALUES (452453990400000551, 5, 1, 3, NULL, NULL, 1798761600000000, 'succeeded', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', NULL, NULL, '\x018cedc2debbcbf1857000000002066c656e677468011204746965720004676f6c6401000001010901070122646f6e652200011901001601226f6c642d666972737420206f6c642d6c61737422000000000000000000000000000000000000066300000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000d0100020000046c61737400000000001701010200046c61737404000b01226f6c642d6c6173742200000301020206000000008d9d1b1a');
INSERT INTO dormouse.instances VALUES (452453990400000876, 4, 1, 4, NULL, NULL, 1798761600000000, 'failed', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', NULL, 'declined', '\x01d49af1a9a3c1febb950100000002066c656e677468010c04746965720004676f6c64010000010109010701226661696c2200010d0101086465636c696e65640000000000000000000000000000000000000000033300000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020103000000006e84bc66');
INSERT INTO dormouse.instances VALUES (452453990400000989, 9, 1, 5, NULL, NULL, 1798761600000000, 'cancelled', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', NULL, NULL, '\x01e09db9f9dac88ded3b00000002066c656e677468011204746965720004676f6c6401000001010a0108012274696d65722200010c010201086e6f2073746f636b000000000000000000000000018080a1a3dafdb10600000100047465737401ed8780f89c90dca3860100010201086e6f2073746f636b000000055b00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000016010002000105736c65657000018080efc9ffafb206000001000201086e6f2073746f636b0005000000008a1b8339');
INSERT INTO dormouse.instances VALUES (452453990400000991, 5, 1, 1, NULL, 1799625600000000, 1798761600000000, 'timer', 'case', NULL, 'case1defaultfaults-a65f48a8ad02b9e8case', 'default', 'faults-a65f48a8ad02b9e8', 'test', 'sleep', NULL, '\x01cafef983f1f6c7886e00000002066c656e677468010a04746965720004676f6c6401000001010a0108012274696d6572220000018080efc9ffafb20600000000010205736c6565708080efc9ffafb206000000000000000000000000044c00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000016010002000105736c65657000018080efc9ffafb206000000000000f6957a90');
INSERT INTO dormouse.instances VALUES (452453990400000992, 7, 1, 1, NULL, NULL, 1798761600000000, 'half-signalled', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'go', NULL, '\x01c683ddbab7bbfb974900000002066c656e677468011c04746965720004676f6c6401000001010c010a01227369676e616c73220000000102676f000000010302676f0000000000010000018080a1a3dafdb1060000000000076c00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000b010002000202676f0000000000140101020202676f04000a01223c6561726c793e2200000301020200000b010003000202676f01000000000000006f21f2d9');
INSERT INTO dormouse.instances VALUES (452453990400000990, 7, 1, 6, NULL, NULL, 1798761600000000, 'terminated', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', NULL, NULL, '\x018df1caa081ed84eff70100000002066c656e677468011404746965720004676f6c6401000001010a0108012274696d657222000109010301056672617564000000000000000000000000018080a1a3dafdb10600000100047465737401ee8780f89c90dca3860100000000055800000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000016010002000105736c65657000018080efc9ffafb20600000100030105667261756400050000000043202348');
INSERT INTO dormouse.instances VALUES (452453990400000993, 5, 1, 1, NULL, NULL, 1798761600000000, 'subscribed', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'news', NULL, '\x01c7c69eeec0c2dff92100000002066c656e677468011404746965720004676f6c6401000001010a010801226576656e7422000000000001000106046e6577730102046e6577730a737562736372696265640000000000000000000000000000044300000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000d010002000e046e65777300000000000000004bda81b1');
INSERT INTO dormouse.instances VALUES (452453990400000994, 5, 1, 1, NULL, NULL, 1798761600000000, 'parent', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'case', NULL, '\x01c7c1bd84b69781f9a60100000002066c656e677468010c04746965720004676f6c6401000001010a010801226368696c64220000000000000101040463617365056368696c64000000000000000100000000044900000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000013010002000404636173650002056368696c64000000000000f960ce17');
INSERT INTO dormouse.instances VALUES (452453990400001001, 5, 1, 2, NULL, NULL, 1798761600000000, 'stuck', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'try', 'not yet', '\x01c581b19de2af91f0bf0100000002066c656e677468010a04746965720004676f6c6401000001010a01080122737475636b2200013c012b73746570206074727960206661696c656420697473206f6e6c7920617474656d70743a206e6f742079657401076e6f742079657401037472790000000000000100037472790100000000000000000000000006860100000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000c010002000003747279000000000012010102000374727902076e6f7420796574000001012b73746570206074727960206661696c656420697473206f6e6c7920617474656d70743a206e6f74207965740000000000f716c953');
INSERT INTO dormouse.instances VALUES (452453990400001002, 8, 1, 2, NULL, NULL, 1798761600000000, 'compensating', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'undo', 'not yet', '\x01c99ca2cdcef18cfadb0100000002066c656e677468011804746965720004676f6c6401000001010901070122736167612200014c013a636f6d70656e736174652068616e646c65722060756e646f60206661696c656420697473206f6e6c7920617474656d70743a206e6f742079657401076e6f74207965740104756e646f000000000000010504756e646f0a636f6d70656e7361746500010100000000000100000010ce0200001601000100000566697273740000010104756e646f00000000190101010005666972737404000c01226f6c642d666972737422000012010401056669727374010b04756e646f00000000030102010000170100020000067365636f6e640000010104756e646f000000001b01010200067365636f6e6404000d01226f6c642d7365636f6e6422000013010402067365636f6e64010b04756e646f00000000030102020000100107010a6f6c642d7365636f6e6400000000040105000000000d010003000b04756e646f0000000000110101030b04756e646f040005016e756c6c000005010601010000000d010004000b04756e646f0000000000130101040b04756e646f02076e6f7420796574000001013a636f6d70656e736174652068616e646c65722060756e646f60206661696c656420697473206f6e6c7920617474656d70743a206e6f7420796574000000000003756a99');
INSERT INTO dormouse.instances VALUES (452453990400001003, 9, 1, 2, NULL, NULL, 1798761600000000, 'held-back', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'go', NULL, '\x019dc9a6a5bc858cdd6d00000002066c656e677468011204746965720004676f6c6401000001010c010a01227369676e616c73220001080105617564697400000102676f000000010302676f0000000000010101018080a1a3dafdb10600000100047465737401ef8780f89c90dca3860100000000054d00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000b010002000202676f0000000001000001056175646974000000000000d601730e');
INSERT INTO dormouse.instances VALUES (452453990400000996, 6, 1, 1, NULL, 1799795182761199, 1798761600000000, 'retrying', 'case', NULL, 'case1defaultfaults-a65f48a8ad02b9e8case', 'default', 'faults-a65f48a8ad02b9e8', 'test', 'try', 'not yet', '\x0187dacc869ae19f9f3900000002066c656e677468011004746965720004676f6c6401000001010a01080122726574727922000001ded3cb88efb9b2060000000001010374727901ded3cb88efb9b206076e6f7420796574000000000000000000000000055f00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000c01000200000374727900000000001a010102000374727902076e6f742079657401ded3cb88efb9b20600000000009137206e');
INSERT INTO dormouse.instances VALUES (452453990400000997, 5, 1, 1, NULL, NULL, 1798761600000000, 'queued', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'call', NULL, '\x01b4f39290be99eaa09f0100000002066c656e677468010c04746965720004676f6c6401000001010b01090122717565756564220000000000000001070463616c6c037073700000000000000000000001010370737000010101000000055500000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000d01000200000463616c6c00000000000f010102000463616c6c0603707370010000000000947d15a5');
INSERT INTO dormouse.instances VALUES (452453990400000998, 5, 1, 1, NULL, 1799625600000000, 1798761600000000, 'large', 'case', NULL, 'case1defaultfaults-a65f48a8ad02b9e8case', 'default', 'faults-a65f48a8ad02b9e8', 'test', 'sleep', NULL, '\x018ed6bfc097e1f9e67600000002066c656e677468010a04746965720004676f6c6401000001013401320277170000bf226c61726765206e6f69730600ffffffffffffffffffffffffffffffffffffffffffffff6a606e6f697365220000018080efc9ffafb20600000000010205736c6565708080efc9ffafb206000000000000000000000000044c00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000016010002000105736c65657000018080efc9ffafb20600000000000067505eb9');
INSERT INTO dormouse.instances VALUES (452453990400000999, 35, 1, 1, NULL, NULL, 1798761600000000, 'looping', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'go', NULL, '\x01c1d2aac5f8bbcee25400000002066c656e677468010e04746965720004676f6c64010000010109010701226c6f6f7022017401030100000566697273740000048080a1a3dafdb106000c01226f6c642d66697273742201000101000000003c02000606726f756e6473000003030132391c0000001c00011f331f020007726f756e643239000000010000010104756e646f0000001c0018001c1c00000000000000001f1d870100000102676f000000010302676f0000001e000000000000010000820118f70300001d01011c0007726f756e64323604000e01226f6c642d726f756e6432362200001401041c07726f756e643236010b04756e646f000000000301021c0000100101020606726f756e6473030301323700001801001d020007726f756e6432370000010104756e646f000000001d01011d0007726f756e64323704000e01226f6c642d726f756e6432372200001401041d07726f756e643237010b04756e646f000000000301021d0000100101020606726f756e6473030301323800001801001e020007726f756e6432380000010104756e646f000000001d01011e0007726f756e64323804000e01226f6c642d726f756e6432382200001401041e07726f756e643238010b04756e646f000000000301021e0000100101020606726f756e6473030301323900001801001f020007726f756e6432390000010104756e646f000000001d01011f0007726f756e64323904000e01226f6c642d726f756e6432392200001401041f07726f756e643239010b04756e646f000000000301021f0000100101020606726f756e64730303013330000018010020020007726f756e6433300000010104756e646f000000001d0101200007726f756e64333004000e01226f6c642d726f756e6433302200001401042007726f756e643330010b04756e646f000000000301022000000b010021020202676f0000009101a7150100000000470386f5');
INSERT INTO dormouse.instances VALUES (452453990400000995, 5, 1, 1, NULL, 1799625600000000, 1798761600000000, 'child', 'case', 'parent', 'case1defaultfaults-a65f48a8ad02b9e8case', 'default', 'faults-a65f48a8ad02b9e8', 'test', 'sleep', NULL, '\x018e8ec39ac2feff8edc01000001c48f80f0b9a0b8c70cc7c1bd84b69781f9a60102000001000000010a0108012274696d6572220000018080efc9ffafb20600000000010205736c6565708080efc9ffafb206000000000000000000000000044c00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000016010002000105736c65657000018080efc9ffafb206000000000000acce1112');
INSERT INTO dormouse.instances VALUES (452453990400001000, 6, 1, 1, NULL, 1799625600000000, 1798761600000000, 'cancel-queued', 'case', NULL, 'case1defaultfaults-a65f48a8ad02b9e8case', 'default', 'faults-a65f48a8ad02b9e8', 'test', 'sleep', NULL, '\x01eb9ad880f1b0f7fad40100000002066c656e677468011a04746965720004676f6c6401000001010a0108012274696d6572220000018080efc9ffafb20600000000010205736c6565708080efc9ffafb206000000000000018080a1a3dafdb10600000101dc8680f89c90dca386010d63616e63656c2d717565756564d08f80f0b9a0b8c70ceb9ad880f1b0f7fad401020108746f6f206c617465008080a1a3dafdb10600008080a1a3dafdb1060000000000044c00000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d666972737422000003010201000016010002000105736c65657000018080efc9ffafb206000000000000952b0a9a');
INSERT INTO dormouse.instances VALUES (452453990400001004, 4, 1, 0, -6953662239137130378, NULL, 1798761600000000, 'crashed', 'case', NULL, NULL, 'default', 'faults-a65f48a8ad02b9e8', 'test', 'run', NULL, '\x01a4cdf2ad92fde5e6df0100000002066c656e677468010e04746965720004676f6c6401000001010c010a012272756e6e696e67220000000000000001000372756e01000000000000000000000000044200000e01000100000566697273740000000000190101010005666972737404000c01226f6c642d66697273742200000301020100000c01000200000372756e0000000000000000f535054d');
INSERT INTO dormouse.instances VALUES (452453990400000685, 1, 1, 0, NULL, 1798761600000000, 1798761600000000, 'unclaimed', 'case', NULL, 'case1defaultfaults-a65f48a8ad02b9e8case', 'default', 'faults-a65f48a8ad02b9e8', NULL, NULL, NULL, '\x018c8583b4cda0f1f894010000000104746965720004676f6c6400000001010a010801226576656e7422000000000000000000000000000000000000000000000000000000211ab0a5');
INSERT INTO dormouse.intake OVERRIDING SYSTEM VALUE VALUES (1, 'from-intake', 'case', NULL, '"done"', NULL, NULL, NULL, NULL, NULL);
SELECT pg_catalog.setval('dormouse.intake_number_seq', 1, true);
ALTER TABLE ONLY dormouse.attributes
    ADD CONSTRAINT attributes_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY dormouse.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (key);
ALTER TABLE ONLY dormouse.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (key);
ALTER TABLE ONLY dormouse.intake
    ADD CONSTRAINT intake_pkey PRIMARY KEY (number);
CREATE INDEX attributes_by_value ON dormouse.attributes USING btree (name, value, key) WHERE (value IS NOT NULL);
CREATE INDEX instances_by_holder ON dormouse.instances USING btree (holder) WHERE (holder IS NOT NULL);
CREATE UNIQUE INDEX instances_by_id ON dormouse.instances USING btree (id);
CREATE INDEX instances_by_lane ON dormouse.instances USING btree (lane, wake_at, key) WHERE (lane IS NOT NULL);
CREATE INDEX instances_by_parent ON dormouse.instances USING btree (parent, key) WHERE (parent IS NOT NULL);
CREATE INDEX instances_by_status ON dormouse.instances USING btree (status, key) WHERE (status IS NOT NULL);
CREATE INDEX instances_by_workflow ON dormouse.instances USING btree (workflow, key) WHERE (workflow IS NOT NULL);
CREATE INDEX intake_waiting ON dormouse.intake USING btree (number) WHERE (error IS NULL);
CREATE TRIGGER announce AFTER INSERT ON dormouse.intake FOR EACH STATEMENT EXECUTE FUNCTION dormouse.announce_intake();
