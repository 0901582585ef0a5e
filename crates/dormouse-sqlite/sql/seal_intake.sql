-- The notice is a literal, since an application's SQLite may be too old for anything else there.
CREATE TRIGGER dormouse_intake_sealed BEFORE INSERT ON dormouse_intake
BEGIN
    SELECT RAISE(ABORT, '{notice}');
END
