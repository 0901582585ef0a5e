DELETE FROM dormouse_intake
WHERE number = ?1
