-- Creates the Dormouse store in the schema {schema}, or brings it up to date. It is one atomic statement, and running
-- it again changes nothing.
DO $migrate$
DECLARE
    stored_version integer := 0;
BEGIN

PERFORM pg_advisory_xact_lock(hashtextextended('{channel}', 0));

-- IF NOT EXISTS would ask for the right to create schemas even when this one is there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
    CREATE SCHEMA {schema};
END IF;

IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'dormouse_schema') THEN
    SELECT version INTO STRICT stored_version FROM {schema}.dormouse_schema;
END IF;

{migrations}
END
$migrate$;
