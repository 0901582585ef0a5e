SELECT key, value
FROM dormouse_entries
WHERE key = ?1
