-- A column can hold a value of any type, whatever it is declared as.
SELECT number,
    CAST(instance AS BLOB), CAST(workflow AS BLOB), CAST(version AS BLOB), CAST(input AS BLOB),
    CAST(attributes AS BLOB), CAST(signal AS BLOB), CAST(data AS BLOB), CAST(key AS BLOB), CAST(options AS BLOB)
FROM dormouse_intake INDEXED BY dormouse_intake_waiting
WHERE error IS NULL AND number <= ?1
ORDER BY number
