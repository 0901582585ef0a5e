SELECT {row}
FROM dormouse_instances AS i
WHERE id = ?1
