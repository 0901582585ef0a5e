INSERT OR REPLACE INTO dormouse_attributes (name, key, value)
VALUES (?1, ?2, ?3)
