-- Hosts of 0.1.0 delete what they cannot decode, so none may be running. Leases are read twice: first without a lock,
-- so that a rejected migration delays no host, and then while no registration or renewal can commit.
IF stored_version = 1 THEN
DECLARE
    is_locked boolean;
    lease record;
    checksum bigint;
    checked_bytes bytea;
    byte_index integer;
    zigzag numeric;
    lease_ends numeric[];
    previous_lock_timeout text := current_setting('lock_timeout');
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING MESSAGE = format(
            'the isolation level is %s; apply this migration after BEGIN ISOLATION LEVEL READ COMMITTED',
            current_setting('transaction_isolation')
        );
    END IF;

    FOREACH is_locked IN ARRAY ARRAY[false, true] LOOP
        IF is_locked THEN
            -- In the order in which a batch uses them. The timeout outlasts the cancellation of an autovacuum.
            SET LOCAL lock_timeout = '3s';
            LOCK TABLE {schema}.intake IN ACCESS EXCLUSIVE MODE;
            LOCK TABLE {schema}.instances, {schema}.attributes, {schema}.entries IN SHARE MODE;
            LOCK TABLE {schema}.dormouse_schema IN ACCESS EXCLUSIVE MODE;
            PERFORM set_config('lock_timeout', previous_lock_timeout, true);
        END IF;

        lease_ends := '{}';
        FOR lease IN
            SELECT e.key, e.value, length(e.value) - 4 AS size
            FROM {schema}.entries AS e
            WHERE e.key >= decode('01', 'hex') AND e.key < decode('02', 'hex') AND length(e.value) > 5
        LOOP
            -- A value ends with the little-endian CRC-32 of the key and the rest. A corrupt one is no lease.
            checked_bytes := lease.key || substr(lease.value, 1, lease.size);
            checksum := 4294967295;
            FOR n IN 0 .. length(checked_bytes) - 1 LOOP
                checksum := checksum # get_byte(checked_bytes, n);
                FOR bit_index IN 1 .. 8 LOOP
                    checksum := (checksum >> 1) # ((checksum & 1) * 3988292384);
                END LOOP;
            END LOOP;
            FOR n IN 0 .. 3 LOOP
                checksum := checksum # (get_byte(lease.value, lease.size + n)::bigint << (8 * n));
            END LOOP;
            CONTINUE WHEN checksum <> 4294967295;

            -- The last field is the lease's end, a zigzag varint. Only a varint's last byte is below 128.
            byte_index := lease.size - 1;
            zigzag := 0;
            LOOP
                zigzag := zigzag * 128 + (get_byte(lease.value, byte_index) & 127);
                byte_index := byte_index - 1;
                EXIT WHEN byte_index < 0 OR get_byte(lease.value, byte_index) < 128;
            END LOOP;
            IF zigzag % 2 = 0 AND zigzag / 2 > {now} THEN
                lease_ends := lease_ends || zigzag / 2;
            END IF;
        END LOOP;

        IF cardinality(lease_ends) > 0 THEN
            RAISE USING ERRCODE = 'DM002',
                MESSAGE = 'cannot migrate the store''s schema while hosts of Dormouse 0.1.0 have live leases',
                DETAIL = format(
                    '%s host(s), whose last lease ends at %s', cardinality(lease_ends),
                    (SELECT to_timestamp(max(lease_end) / 1000000) FROM unnest(lease_ends) AS lease_end)
                ),
                HINT = 'Stop every host and service of 0.1.0, then try again.';
        END IF;
    END LOOP;
END;
END IF;
