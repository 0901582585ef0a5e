SELECT version, oldest_code
FROM {schema}.dormouse_schema
