-- SQLite rewrites every index that has a column named here, changed or not, so this names none.
UPDATE OR FAIL dormouse_instances
SET revision = ?2, site = ?3, application = ?4, machine = ?5, step = ?6, error = ?7, updated_at = ?8, detail = ?9
WHERE key = ?1 AND revision = ?2 - 1
