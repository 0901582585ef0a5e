-- OR FAIL spares SQLite a journal for each statement. Any failure rolls the whole transaction back.
INSERT OR FAIL INTO dormouse_instances (
    key, revision, site, application, machine, step, error, updated_at, detail,
    status, holder, lane, wake_at,
    id, workflow, version, parent
)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17)
