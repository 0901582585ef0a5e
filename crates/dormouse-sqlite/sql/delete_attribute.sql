DELETE FROM dormouse_attributes
WHERE name = ?1 AND key = ?2
