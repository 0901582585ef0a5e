-- Steps from each lane to the next through the index, and reads only the head of each.
WITH RECURSIVE lanes (name) AS (
    SELECT min(lane) FROM dormouse_instances WHERE lane IS NOT NULL
    UNION ALL
    SELECT (SELECT min(lane) FROM dormouse_instances WHERE lane > name) FROM lanes WHERE name IS NOT NULL
)
SELECT name, (SELECT min(wake_at) FROM dormouse_instances WHERE lane = name)
FROM lanes
WHERE name IS NOT NULL
