DROP TRIGGER IF EXISTS dormouse_intake_sealed
