-- A batch, but for its updates. Each group of arrays is the columns of one list, and is null if the list is empty.
CREATE TYPE {schema}.write_batch AS (
    taken_intake_numbers bigint[],
    rejected_intake_numbers bigint[], rejected_intake_errors text[],

    deleted_keys bigint[],

    new_keys bigint[], new_revisions bigint[], new_statuses bigint[], new_holders bigint[],
    new_lanes text[], new_wake_ats bigint[], new_sites text[], new_applications text[],
    new_machines text[], new_steps text[], new_errors text[], new_times bigint[],
    new_details bytea[],
    new_ids text[], new_workflows text[], new_versions bigint[], new_parents text[],

    swept_attribute_keys bigint[],
    deleted_attribute_names text[], deleted_attribute_keys bigint[],
    new_attribute_names text[], new_attribute_keys bigint[], new_attribute_values bytea[],

    deleted_entry_starts bytea[], deleted_entry_ends bytea[],
    new_entry_keys bytea[], new_entry_values bytea[],
    put_entry_keys bytea[], put_entry_values bytea[]
);

-- Applies a batch, or raises an error. Returns the server's time.
--
-- The arrays are the columns of the updated rows, sorted by key. Most batches have nothing else, and then `batch` is
-- null, which spares the server much parsing. If other handles are to be woken, `hint_from` is the one that need not
-- be. `code_version` is the schema version of the caller's build.
--
-- No statement here leaves the planner a choice of join, so a plan that was made for empty tables is right for full
-- ones.
CREATE FUNCTION {schema}.apply_write(
    keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[],
    sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[],
    batch {schema}.write_batch, hint_from text, lock_timeout_ms bigint, code_version integer
)
RETURNS bigint
LANGUAGE plpgsql {plan_settings}
AS $$
DECLARE
    updated_count bigint;
    -- An assignment is cheaper than PERFORM.
    unused text := set_config('lock_timeout', lock_timeout_ms::text, true);
BEGIN
    -- Any other value already waits for the disk, and perhaps for a standby too.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;

    IF batch.taken_intake_numbers IS NOT NULL OR batch.rejected_intake_numbers IS NOT NULL THEN
        PERFORM {schema}.settle_intake(
            batch.taken_intake_numbers, batch.rejected_intake_numbers, batch.rejected_intake_errors
        );
    END IF;

    IF batch.deleted_keys IS NOT NULL THEN
        DELETE FROM {schema}.instances AS i
        WHERE i.key = ANY (batch.deleted_keys);
    END IF;

    -- Rows are updated before any is inserted, so that no batch holds a new id while it waits for a row.
    IF keys IS NOT NULL THEN
        -- The index scan locks the rows in key order, and `width_bucket` finds a key's index by bisection.
        UPDATE {schema}.instances AS i
        SET (
            revision, status, holder, lane, wake_at, site, application, machine, step, error, updated_at, detail
        ) = (
            SELECT revisions[n], statuses[n], holders[n], lanes[n], wake_ats[n], sites[n], applications[n],
                machines[n], steps[n], errors[n], times[n], details[n]
            FROM (SELECT width_bucket(i.key, keys) AS n OFFSET 0) AS found_at
        )
        WHERE i.key = ANY (keys) AND i.revision + 1 = revisions[width_bucket(i.key, keys)];

        GET DIAGNOSTICS updated_count = ROW_COUNT;
        IF updated_count <> cardinality(keys) THEN
            RAISE serialization_failure USING MESSAGE = 'an instance has changed since it was read';
        END IF;
    END IF;

    IF batch IS DISTINCT FROM NULL THEN
        IF batch.new_keys IS NOT NULL THEN
            -- A unique violation is replaced, since the server would log the key's value in its DETAIL.
            BEGIN
                INSERT INTO {schema}.instances (
                    key, revision, status, holder, lane, wake_at, site, application, machine, step, error, updated_at,
                    detail, id, workflow, version, parent
                )
                SELECT unnest(batch.new_keys), unnest(batch.new_revisions), unnest(batch.new_statuses),
                    unnest(batch.new_holders), unnest(batch.new_lanes), unnest(batch.new_wake_ats),
                    unnest(batch.new_sites), unnest(batch.new_applications), unnest(batch.new_machines),
                    unnest(batch.new_steps), unnest(batch.new_errors), unnest(batch.new_times),
                    unnest(batch.new_details), unnest(batch.new_ids), unnest(batch.new_workflows),
                    unnest(batch.new_versions), unnest(batch.new_parents);
            EXCEPTION WHEN unique_violation THEN
                RAISE serialization_failure USING MESSAGE = 'an instance with that key or id exists';
            END;
        END IF;

        IF batch.swept_attribute_keys IS NOT NULL THEN
            DELETE FROM {schema}.attributes AS a
            WHERE a.key = ANY (batch.swept_attribute_keys);
        END IF;

        -- An attribute stays where it was found, because only the holder of its instance's row lock writes it.
        IF batch.deleted_attribute_keys IS NOT NULL THEN
            DELETE FROM {schema}.attributes AS a
            WHERE a.ctid = ANY (ARRAY(
                SELECT (
                    SELECT one.ctid
                    FROM {schema}.attributes AS one
                    WHERE one.name = deleted.name AND one.key = deleted.key
                )
                FROM unnest(batch.deleted_attribute_names, batch.deleted_attribute_keys) AS deleted (name, key)
            ));
        END IF;

        IF batch.new_attribute_keys IS NOT NULL THEN
            INSERT INTO {schema}.attributes (name, key, value)
            SELECT unnest(batch.new_attribute_names), unnest(batch.new_attribute_keys),
                unnest(batch.new_attribute_values)
            ON CONFLICT (name, key) DO UPDATE SET value = excluded.value;
        END IF;

        IF batch.deleted_entry_starts IS NOT NULL THEN
            DELETE FROM {schema}.entries AS e
            WHERE e.key = ANY (ARRAY(
                SELECT inside.key
                FROM unnest(batch.deleted_entry_starts, batch.deleted_entry_ends) AS deleted (first_key, end_key),
                LATERAL (
                    SELECT one.key
                    FROM {schema}.entries AS one
                    WHERE one.key >= deleted.first_key AND one.key < deleted.end_key
                    OFFSET 0
                ) AS inside
            ));
        END IF;

        IF batch.new_entry_keys IS NOT NULL THEN
            BEGIN
                INSERT INTO {schema}.entries (key, value)
                SELECT unnest(batch.new_entry_keys), unnest(batch.new_entry_values);
            EXCEPTION WHEN unique_violation THEN
                RAISE serialization_failure USING MESSAGE = 'an entry with that key exists';
            END;
        END IF;

        IF batch.put_entry_keys IS NOT NULL THEN
            INSERT INTO {schema}.entries (key, value)
            SELECT unnest(batch.put_entry_keys), unnest(batch.put_entry_values)
            ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        END IF;
    END IF;

    -- In the usual case this test says all that the call would, for less.
    IF current_setting('transaction_isolation') <> 'read committed' OR EXISTS (
        SELECT FROM {schema}.dormouse_schema AS s WHERE s.seal_message IS NOT NULL OR s.oldest_code > code_version
    ) THEN
        PERFORM {schema}.check_write_allowed(code_version);
    END IF;

    IF hint_from IS NOT NULL THEN
        PERFORM pg_notify('{channel}', hint_from);
        -- Commits that notify queue for one server-wide lock. That wait must not count as a foreign lock.
        unused := set_config('lock_timeout', greatest(lock_timeout_ms, 4000)::text, true);
    END IF;

    RETURN {now};
END
$$;

-- The same, but a conflict undoes the batch and returns -1, and a lock timeout -2. Both are routine, and as errors
-- they would fill the server's log.
CREATE FUNCTION {schema}.try_apply_write(
    keys bigint[], revisions bigint[], statuses bigint[], holders bigint[], lanes text[], wake_ats bigint[],
    sites text[], applications text[], machines text[], steps text[], errors text[], times bigint[], details bytea[],
    batch {schema}.write_batch, hint_from text, lock_timeout_ms bigint, code_version integer
)
RETURNS bigint
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN {schema}.apply_write(
        keys, revisions, statuses, holders, lanes, wake_ats, sites, applications, machines, steps, errors, times,
        details, batch, hint_from, lock_timeout_ms, code_version
    );
EXCEPTION
    WHEN serialization_failure OR deadlock_detected THEN
        RETURN -1;
    WHEN lock_not_available THEN
        RETURN -2;
END
$$;
