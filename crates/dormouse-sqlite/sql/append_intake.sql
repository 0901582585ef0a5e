INSERT INTO dormouse_intake (instance, workflow, version, input, attributes, signal, data, key, options, error)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
