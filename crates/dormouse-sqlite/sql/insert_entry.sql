INSERT OR FAIL INTO dormouse_entries (key, value)
VALUES (?1, ?2)
