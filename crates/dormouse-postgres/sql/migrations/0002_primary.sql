-- Raises an error unless this server is the primary. A server's id is its start time, in microseconds.
CREATE FUNCTION {schema}.check_primary(superseded_ids bigint[])
RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean
        OR (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint = ANY (superseded_ids)
    THEN
        RAISE read_only_sql_transaction
        USING MESSAGE = 'the server is a standby, is read-only or is a former primary; connect to the primary';
    END IF;
END
$$;
