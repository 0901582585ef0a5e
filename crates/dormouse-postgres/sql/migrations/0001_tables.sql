CREATE TABLE {schema}.instances (
    key         bigint PRIMARY KEY,
    revision    bigint NOT NULL,
    version     bigint NOT NULL,
    status      bigint NOT NULL,
    holder      bigint,
    wake_at     bigint,
    updated_at  bigint NOT NULL,
    id          text COLLATE "C" NOT NULL,
    workflow    text COLLATE "C" NOT NULL,
    parent      text COLLATE "C",
    lane        text COLLATE "C",
    site        text COLLATE "C" NOT NULL,
    application text COLLATE "C" NOT NULL,
    machine     text COLLATE "C",
    step        text COLLATE "C",
    error       text COLLATE "C",
    detail      bytea NOT NULL
)
-- An update that changes no indexed column skips the indexes if its page has room. Rows that are inserted together
-- are updated together, so a page needs room for a second copy of each.
WITH (fillfactor = 50, toast_tuple_target = 8160);

-- Each predicate keeps its index to the queries that test its first column. Without one, a plan made while the table
-- is empty may look for a key by reading the whole of an index that merely ends in it.
CREATE UNIQUE INDEX instances_by_id ON {schema}.instances (id);
CREATE INDEX instances_by_status ON {schema}.instances (status, key) WHERE status IS NOT NULL;
CREATE INDEX instances_by_workflow ON {schema}.instances (workflow, key) WHERE workflow IS NOT NULL;
CREATE INDEX instances_by_parent ON {schema}.instances (parent, key) WHERE parent IS NOT NULL;
CREATE INDEX instances_by_holder ON {schema}.instances (holder) WHERE holder IS NOT NULL;
CREATE INDEX instances_by_lane ON {schema}.instances (lane, wake_at, key) WHERE lane IS NOT NULL;

CREATE TABLE {schema}.attributes (
    key   bigint NOT NULL,
    name  text COLLATE "C" NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (name, key)
);

CREATE INDEX attributes_by_value ON {schema}.attributes (name, value, key) WHERE value IS NOT NULL;

CREATE TABLE {schema}.entries (
    key   bytea PRIMARY KEY,
    value bytea NOT NULL
);

-- Large payloads arrive compressed.
ALTER TABLE {schema}.instances ALTER detail SET STORAGE EXTERNAL;
ALTER TABLE {schema}.entries ALTER value SET STORAGE EXTERNAL;

CREATE TABLE {schema}.dormouse_schema (
    version     integer NOT NULL,
    -- Code that knows only an older version than this must not use the store.
    oldest_code integer NOT NULL,
    -- While these are set, no write is committed.
    seal_mark   text,
    seal_notice text
);

INSERT INTO {schema}.dormouse_schema (version, oldest_code) VALUES (1, 1);
