SELECT
    {now},
    current_setting('server_version_num')::integer,
    current_setting('server_encoding'),
    EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'dormouse_schema')
