-- A batch, but for its updates. Each group of arrays is the columns of one list, and is null if the list is empty.
CREATE TYPE {schema}.changes AS (
    deleted_keys bigint[],

    new_keys bigint[], new_revisions bigint[], new_statuses bigint[], new_holders bigint[],
    new_lanes text[], new_wake_ats bigint[], new_sites text[], new_applications text[],
    new_machines text[], new_steps text[], new_errors text[], new_times bigint[],
    new_details bytea[],
    new_ids text[], new_workflows text[], new_versions bigint[], new_parents text[],

    deleted_attribute_names text[], deleted_attribute_keys bigint[],
    new_attribute_names text[], new_attribute_keys bigint[], new_attribute_values bytea[],

    deleted_entry_starts bytea[], deleted_entry_ends bytea[],
    new_entry_keys bytea[], new_entry_values bytea[],
    put_entry_keys bytea[], put_entry_values bytea[]
);

-- Applies a batch, or raises an error. Returns the server's time.
--
-- The arrays are the columns of the updated rows, sorted by key. Most batches have nothing else, and then `batch` is
-- null, which spares the server much parsing. If other handles are to be woken, `hint_from` is the one that need not be.
--
-- No statement here leaves the planner a choice of join, so a plan that was made for empty tables is right for full
-- ones.
CREATE FUNCTION {schema}.write(
    keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[],
    sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[],
    batch {schema}.changes, hint_from text
)
RETURNS bigint
LANGUAGE plpgsql {settings}
AS $$
DECLARE
    updated bigint;
BEGIN
    -- Any other value already waits for the disk, and perhaps for a standby too.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;

    IF batch.deleted_keys IS NOT NULL THEN
        DELETE FROM {schema}.instances AS i
        WHERE i.key = ANY (batch.deleted_keys);
    END IF;

    -- Rows are updated before any is inserted, so that no batch holds a new id while it waits for a row.
    IF keys IS NOT NULL THEN
        -- The index scan locks the rows in key order, and `width_bucket` finds a key's place by bisection.
        UPDATE {schema}.instances AS i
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
            INSERT INTO {schema}.instances (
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
            DELETE FROM {schema}.attributes AS a
            WHERE a.ctid = ANY (ARRAY(
                SELECT (SELECT one.ctid FROM {schema}.attributes AS one WHERE one.name = gone.name AND one.key = gone.key)
                FROM unnest(batch.deleted_attribute_names, batch.deleted_attribute_keys) AS gone (name, key)
            ));
        END IF;

        IF batch.new_attribute_keys IS NOT NULL THEN
            INSERT INTO {schema}.attributes (name, key, value)
            SELECT unnest(batch.new_attribute_names), unnest(batch.new_attribute_keys), unnest(batch.new_attribute_values)
            ON CONFLICT (name, key) DO UPDATE SET value = excluded.value;
        END IF;

        IF batch.deleted_entry_starts IS NOT NULL THEN
            DELETE FROM {schema}.entries AS e
            WHERE e.key = ANY (ARRAY(
                SELECT inside.key
                FROM unnest(batch.deleted_entry_starts, batch.deleted_entry_ends) AS gone (first_key, end_key), LATERAL (
                    SELECT one.key
                    FROM {schema}.entries AS one
                    WHERE one.key >= gone.first_key AND one.key < gone.end_key
                    OFFSET 0
                ) AS inside
            ));
        END IF;

        IF batch.new_entry_keys IS NOT NULL THEN
            INSERT INTO {schema}.entries (key, value)
            SELECT unnest(batch.new_entry_keys), unnest(batch.new_entry_values);
        END IF;

        IF batch.put_entry_keys IS NOT NULL THEN
            INSERT INTO {schema}.entries (key, value)
            SELECT unnest(batch.put_entry_keys), unnest(batch.put_entry_values)
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        END IF;
    END IF;

    -- In the usual case this test says all that the call would, for less.
    IF current_setting('transaction_isolation') <> 'read committed'
        OR EXISTS (SELECT FROM {schema}.dormouse_schema AS s WHERE s.seal_notice IS NOT NULL)
    THEN
        PERFORM {schema}.check_seal();
    END IF;

    IF hint_from IS NOT NULL THEN
        PERFORM pg_notify('{channel}', hint_from);
    END IF;

    RETURN {now};
END
$$;

-- The same for a batch that has locked nothing, but a conflict undoes it and returns null. Such conflicts are routine,
-- and as errors they would each put the whole batch, payloads included, in the server's log.
--
-- A batch that has locked its rows seldom conflicts, and this subtransaction would cost it a multixact.
CREATE FUNCTION {schema}.try_write(
    keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[],
    sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[],
    batch {schema}.changes, hint_from text
)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN {schema}.write(
        keys, revisions, statuses, holders, lanes, wake_ats, sites, applications, machines, steps, errors, times, details,
        batch, hint_from
    );
EXCEPTION WHEN unique_violation OR serialization_failure OR deadlock_detected THEN
    RETURN NULL;
END
$$;
