-- Read by position: the version, `oldest_code`, and the two columns of the seal, whose names depend on the version.
SELECT *
FROM dormouse_schema
