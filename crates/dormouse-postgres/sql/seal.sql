-- It also reads schema version 1, in which the message's column is `seal_notice`.
SELECT s.seal_mark, coalesce(to_jsonb(s) ->> 'seal_message', s.seal_notice)
FROM {schema}.dormouse_schema AS s
WHERE s.seal_mark IS NOT NULL
