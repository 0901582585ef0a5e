SELECT number, CAST(instance AS BLOB),
    coalesce(length(CAST(input AS BLOB)), 0) + coalesce(length(CAST(data AS BLOB)), 0)
FROM dormouse_intake INDEXED BY dormouse_intake_waiting
WHERE error IS NULL
ORDER BY number
