UPDATE dormouse_intake
SET error = ?2
WHERE number = ?1
