DELETE FROM dormouse_entries
WHERE key >= ?1 AND key < ?2
