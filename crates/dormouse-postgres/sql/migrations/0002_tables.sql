-- A JSON object with the request's further options.
ALTER TABLE {schema}.intake ADD COLUMN options text;

-- Under a publication, a table without a replica identity cannot be updated.
ALTER TABLE {schema}.dormouse_schema ADD PRIMARY KEY (version);

-- To 0.1.0 the store is now sealed for good. Its writes read `seal_notice` last, so this also rejects one that began
-- before this migration and is waiting for its locks, which replacing its functions would not.
ALTER TABLE {schema}.dormouse_schema RENAME seal_notice TO seal_message;
ALTER TABLE {schema}.dormouse_schema ADD COLUMN seal_notice text NOT NULL
    DEFAULT 'this store has been migrated to a newer format, which Dormouse 0.1.0 cannot write; upgrade this program'
    CHECK (seal_notice LIKE 'this store has been migrated to a newer format%');

UPDATE {schema}.dormouse_schema SET version = 2, oldest_code = 2;
