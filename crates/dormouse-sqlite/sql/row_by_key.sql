SELECT {row}
FROM dormouse_instances AS i
WHERE key = ?1
