SELECT number,
    CAST(instance AS BLOB), CAST(workflow AS BLOB), CAST(version AS BLOB), CAST(input AS BLOB),
    CAST(attributes AS BLOB), CAST(signal AS BLOB), CAST(data AS BLOB), CAST(key AS BLOB), CAST(options AS BLOB),
    CAST(error AS BLOB)
FROM dormouse_intake
WHERE number > ?1
ORDER BY number
