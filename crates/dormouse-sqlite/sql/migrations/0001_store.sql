-- Every name starts with `dormouse_`. A named store gets its name after that, so several can share a file.

CREATE TABLE dormouse_instances (
    key         INTEGER PRIMARY KEY,
    revision    INTEGER NOT NULL,
    id          TEXT NOT NULL,
    workflow    TEXT NOT NULL,
    version     INTEGER NOT NULL,
    parent      TEXT,
    status      INTEGER NOT NULL,
    holder      INTEGER,
    lane        TEXT,
    wake_at     INTEGER,
    site        TEXT NOT NULL,
    application TEXT NOT NULL,
    machine     TEXT,
    step        TEXT,
    error       TEXT,
    updated_at  INTEGER NOT NULL,
    detail      BLOB NOT NULL
);

-- SQLite ends each index with the key, so equal values are in key order.
CREATE UNIQUE INDEX dormouse_instances_by_id ON dormouse_instances (id);
CREATE INDEX dormouse_instances_by_status ON dormouse_instances (status);
CREATE INDEX dormouse_instances_by_workflow ON dormouse_instances (workflow);
CREATE INDEX dormouse_instances_by_parent ON dormouse_instances (parent) WHERE parent IS NOT NULL;
CREATE INDEX dormouse_instances_by_holder ON dormouse_instances (holder) WHERE holder IS NOT NULL;
CREATE INDEX dormouse_instances_by_lane ON dormouse_instances (lane, wake_at) WHERE lane IS NOT NULL;

CREATE TABLE dormouse_attributes (
    name  TEXT NOT NULL,
    key   INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (name, key)
) WITHOUT ROWID;

CREATE INDEX dormouse_attributes_by_value ON dormouse_attributes (name, value, key);

-- This table keeps its rowid. Without one, a search would read whole large values to compare their keys.
CREATE TABLE dormouse_entries (
    key   BLOB NOT NULL,
    value BLOB NOT NULL
);

CREATE UNIQUE INDEX dormouse_entries_by_key ON dormouse_entries (key);

CREATE TABLE dormouse_schema (
    version INTEGER NOT NULL,
    -- Code that knows only an older version than this must not use the store.
    oldest_code INTEGER NOT NULL,
    -- While these are set, no write is committed.
    seal_mark TEXT,
    seal_notice TEXT
);

INSERT INTO dormouse_schema (version, oldest_code) VALUES (1, 1);

-- Applications insert here, so this table's form is a promise. A row is deleted as it is taken, or gets an error.
CREATE TABLE dormouse_intake (
    number     INTEGER PRIMARY KEY,
    instance   TEXT,
    workflow   TEXT,
    version    INTEGER,
    input      TEXT,
    attributes TEXT,
    signal     TEXT,
    data       TEXT,
    key        TEXT,
    error      TEXT
);

CREATE INDEX dormouse_intake_waiting ON dormouse_intake (number) WHERE error IS NULL;
