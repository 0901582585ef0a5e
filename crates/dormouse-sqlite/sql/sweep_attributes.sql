DELETE FROM dormouse_attributes
WHERE key = ?1
