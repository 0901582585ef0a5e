UPDATE dormouse_schema
SET seal_id = ?1, seal_message = ?2
