DELETE FROM dormouse_instances
WHERE key = ?1
