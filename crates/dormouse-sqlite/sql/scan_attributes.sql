SELECT name, key, value
FROM dormouse_attributes
WHERE (name, key) > (?1, ?2)
ORDER BY name, key
