SELECT key, value
FROM dormouse_entries
WHERE key >= ?1 AND key < ?2
ORDER BY key
