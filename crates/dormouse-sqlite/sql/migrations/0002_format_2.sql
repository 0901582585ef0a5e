-- Format 2. Processes of 0.1.0 delete what they cannot decode, and read `oldest_code` only when they open the store.
-- Each of their commits does read `seal_mark` and `seal_notice`, so those columns become a permanent seal for 0.1.0
-- alone, and the real seal moves to other names.

-- The table is recreated because RENAME COLUMN fails if an application's view or trigger does not resolve.
CREATE TABLE dormouse_schema_1 AS SELECT seal_mark, seal_notice FROM dormouse_schema;
DROP TABLE dormouse_schema;

-- The first four columns must keep their positions in every version: see schema_state.sql.
CREATE TABLE dormouse_schema (
    version INTEGER NOT NULL,
    -- Code that knows only an older version than this must not use the store.
    oldest_code INTEGER NOT NULL,
    -- While these are set, no write is committed.
    seal_id TEXT,
    seal_message TEXT,
    -- Only 0.1.0 reads these. The constraint rejects its `unseal` and `copy`.
    seal_mark TEXT NOT NULL CHECK (seal_mark = 'format 2'),
    seal_notice TEXT NOT NULL
);

INSERT INTO dormouse_schema (version, oldest_code, seal_id, seal_message, seal_mark, seal_notice)
SELECT 2, 2, seal_mark, seal_notice, 'format 2',
    'the store was migrated to format 2, which Dormouse 0.1.0 cannot write; upgrade this program to 0.2.0 or later'
FROM dormouse_schema_1;

DROP TABLE dormouse_schema_1;

-- A JSON object with the options of a start or a signal.
ALTER TABLE dormouse_intake ADD COLUMN options TEXT;
