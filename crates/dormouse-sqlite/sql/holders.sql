-- Steps from each holder to the next through the index.
WITH RECURSIVE holders (owner) AS (
    SELECT min(holder) FROM dormouse_instances WHERE holder IS NOT NULL
    UNION ALL
    SELECT (SELECT min(holder) FROM dormouse_instances WHERE holder > owner) FROM holders WHERE owner IS NOT NULL
)
SELECT owner
FROM holders
WHERE owner IS NOT NULL
