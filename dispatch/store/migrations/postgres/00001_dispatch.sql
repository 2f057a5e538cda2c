-- The SQLite migration of the same name explains the columns.

-- +goose Up
CREATE TABLE installation (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    name     TEXT NOT NULL,
    secret   TEXT NOT NULL,
    revision BIGINT NOT NULL
);

CREATE TABLE events (
    id       BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic    TEXT COLLATE "C" NOT NULL,
    version  BIGINT NOT NULL,
    slot     BIGINT NOT NULL,
    policy   TEXT NOT NULL,
    phase    TEXT NOT NULL,
    value    DOUBLE PRECISION,
    previous DOUBLE PRECISION,
    revision BIGINT NOT NULL,
    fanned   BIGINT NOT NULL DEFAULT 0,
    created  BIGINT NOT NULL,
    body     BYTEA NOT NULL,
    UNIQUE (topic, version)
);

CREATE TABLE topics (
    name       TEXT COLLATE "C" PRIMARY KEY,
    version    BIGINT NOT NULL,
    content    TEXT NOT NULL,
    value      TEXT NOT NULL,
    previous   TEXT NOT NULL,
    slot       BIGINT NOT NULL,
    epoch_ends BIGINT NOT NULL
);

CREATE TABLE deliveries (
    id        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic     TEXT COLLATE "C" NOT NULL,
    recipient TEXT COLLATE "C" NOT NULL,
    slot      BIGINT NOT NULL,
    event     BIGINT NOT NULL,
    audience  INTEGER NOT NULL,
    channel   TEXT COLLATE "C" NOT NULL,
    lane      INTEGER NOT NULL,
    state     INTEGER NOT NULL DEFAULT 0,
    queue     INTEGER,
    due       BIGINT NOT NULL,
    epoch     BIGINT NOT NULL DEFAULT 0,
    attempts  INTEGER NOT NULL DEFAULT 0,
    doubts    INTEGER NOT NULL DEFAULT 0,
    accepted  BIGINT NOT NULL DEFAULT 0,
    created   BIGINT NOT NULL,
    detail    TEXT NOT NULL DEFAULT '',
    UNIQUE (topic, recipient, slot)
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX deliveries_event ON deliveries (event);
CREATE INDEX deliveries_queue ON deliveries (channel, lane, queue, due) WHERE queue IS NOT NULL;
CREATE INDEX deliveries_parked ON deliveries (topic, recipient, slot) WHERE queue = 5;
CREATE INDEX deliveries_silenced ON deliveries (id) WHERE state = 5;
CREATE INDEX deliveries_dead ON deliveries (id) WHERE state >= 8;

CREATE TABLE watchers (
    topic        TEXT COLLATE "C" NOT NULL,
    name         TEXT COLLATE "C" NOT NULL,
    revision     BIGINT NOT NULL,
    channel      TEXT COLLATE "C" NOT NULL,
    address      TEXT NOT NULL,
    options      TEXT NOT NULL,
    unsubscribed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, name, revision)
);

CREATE TABLE audiences (
    topic    TEXT COLLATE "C" NOT NULL,
    channel  TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (topic, channel)
);

CREATE TABLE imports (
    revision BIGINT PRIMARY KEY,
    visible  BIGINT,
    touched  BIGINT NOT NULL
);

CREATE TABLE ranges (
    id        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic     TEXT COLLATE "C" NOT NULL,
    channel   TEXT COLLATE "C" NOT NULL,
    event     BIGINT NOT NULL,
    audience  INTEGER NOT NULL,
    lane      INTEGER NOT NULL,
    reached   TEXT COLLATE "C" NOT NULL DEFAULT '',
    last      TEXT COLLATE "C" NOT NULL DEFAULT '',
    remaining BIGINT NOT NULL DEFAULT 0,
    base      DOUBLE PRECISION,
    marker    BIGINT NOT NULL DEFAULT 0,
    created   BIGINT NOT NULL,
    starts    BIGINT NOT NULL,
    due       BIGINT NOT NULL,
    epoch     BIGINT NOT NULL DEFAULT 0,
    parked    INTEGER NOT NULL DEFAULT 0
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX ranges_order ON ranges (topic, channel, event, id);
CREATE INDEX ranges_due ON ranges (lane, due);

CREATE TABLE storms (
    channel TEXT COLLATE "C" NOT NULL,
    lane    INTEGER NOT NULL,
    name    TEXT COLLATE "C" NOT NULL,
    due     BIGINT,
    tally   BYTEA NOT NULL,
    PRIMARY KEY (channel, lane, name)
);

CREATE TABLE silences (
    id       BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    matchers TEXT NOT NULL,
    comment  TEXT NOT NULL,
    created  BIGINT NOT NULL,
    ends     BIGINT NOT NULL
);
CREATE INDEX silences_ends ON silences (ends);

CREATE TABLE pauses (
    lane INTEGER PRIMARY KEY
);

CREATE TABLE holds (
    channel TEXT COLLATE "C" NOT NULL,
    host    TEXT COLLATE "C" NOT NULL,
    ends    BIGINT NOT NULL,
    PRIMARY KEY (channel, host)
);

CREATE TABLE paces (
    name     TEXT COLLATE "C" PRIMARY KEY,
    reserved BIGINT NOT NULL
);
