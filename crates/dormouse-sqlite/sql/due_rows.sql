SELECT {row}
FROM dormouse_instances AS i
WHERE lane = ?1 AND wake_at <= ?2
ORDER BY wake_at, key
