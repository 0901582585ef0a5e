-- The server has no timeout for a client that stops between a statement's Parse and Sync messages, so writers end each
-- other's transactions in that state. A large statement begins with a comment that allows it more seconds.
DO $$
BEGIN
    PERFORM pg_terminate_backend(other.pid)
    FROM pg_stat_get_activity(pg_backend_pid()) AS own, pg_stat_get_activity(NULL) AS other
    WHERE other.datid = own.datid AND other.usesysid = own.usesysid
        AND other.backend_xid IS NOT NULL AND other.state = 'active' AND other.wait_event = 'ClientRead'
        AND other.query ~ '{schema}[.](try_)?(apply_write|lock_(rows|due|entries|intake))[(]'
        AND other.query_start < clock_timestamp() - make_interval(
            secs => {silence} + coalesce(substring(other.query FROM '^/[*] send_seconds=([0-9]+) ')::integer, 0)
        );
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END
$$;
