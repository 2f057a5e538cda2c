-- Times are Unix milliseconds on the database's clock. Lanes, states and queues are numbered as in package dispatch.

-- +goose Up
CREATE TABLE installation (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    name     TEXT NOT NULL, -- keeps message ids apart from those of another database
    secret   TEXT NOT NULL,
    revision BIGINT NOT NULL -- of all audiences; each change of watchers takes the next
);

CREATE TABLE events (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    topic    TEXT NOT NULL,
    version  BIGINT NOT NULL,
    slot     BIGINT NOT NULL, -- the version, or under the epoch policy the epoch's first
    policy   TEXT NOT NULL,
    phase    TEXT NOT NULL,
    value    DOUBLE PRECISION,
    previous DOUBLE PRECISION,
    revision BIGINT NOT NULL, -- its audience
    fanned   BIGINT NOT NULL DEFAULT 0, -- deliveries made by its ranges
    created  BIGINT NOT NULL,
    body     BLOB NOT NULL,
    UNIQUE (topic, version)
);

-- The newest version of each published topic. It outlives the events, so that an old version is always refused.
CREATE TABLE topics (
    name       TEXT PRIMARY KEY,
    version    BIGINT NOT NULL,
    content    TEXT NOT NULL, -- a hash
    value      TEXT NOT NULL,
    previous   TEXT NOT NULL,
    slot       BIGINT NOT NULL,
    epoch_ends BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE deliveries (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    topic     TEXT NOT NULL,
    recipient TEXT NOT NULL, -- a watcher's id, or a space and the name of a channel
    slot      BIGINT NOT NULL,
    event     BIGINT NOT NULL,
    audience  INTEGER NOT NULL, -- which of the event's audiences; -1 for a channel's own destination
    channel   TEXT NOT NULL,
    lane      INTEGER NOT NULL,
    state     INTEGER NOT NULL DEFAULT 0,
    queue     INTEGER, -- null once nothing is left to do
    due       BIGINT NOT NULL, -- of the next attempt or the lease's end; with no queue, when it ended
    epoch     BIGINT NOT NULL DEFAULT 0, -- fences out the holder of an earlier lease
    attempts  INTEGER NOT NULL DEFAULT 0,
    doubts    INTEGER NOT NULL DEFAULT 0, -- attempts whose outcome is unknown
    accepted  BIGINT NOT NULL DEFAULT 0,
    created   BIGINT NOT NULL,
    detail    TEXT NOT NULL DEFAULT '',
    UNIQUE (topic, recipient, slot)
);
CREATE INDEX deliveries_event ON deliveries (event);
CREATE INDEX deliveries_queue ON deliveries (channel, lane, queue, due) WHERE queue IS NOT NULL;
CREATE INDEX deliveries_parked ON deliveries (topic, recipient, slot) WHERE queue = 5;
CREATE INDEX deliveries_silenced ON deliveries (id) WHERE state = 5;
CREATE INDEX deliveries_dead ON deliveries (id) WHERE state >= 8;

-- A change adds a row, so the audience of any revision can be read back.
CREATE TABLE watchers (
    topic        TEXT NOT NULL,
    name         TEXT NOT NULL,
    revision     BIGINT NOT NULL,
    channel      TEXT NOT NULL, -- empty when the watcher left
    address      TEXT NOT NULL,
    options      TEXT NOT NULL, -- JSON, or empty
    unsubscribed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, name, revision)
) WITHOUT ROWID;

-- The channels that a topic's watchers use, or once used.
CREATE TABLE audiences (
    topic    TEXT NOT NULL,
    channel  TEXT NOT NULL,
    PRIMARY KEY (topic, channel)
) WITHOUT ROWID;

-- An import's rows stay hidden until it is whole.
CREATE TABLE imports (
    revision BIGINT PRIMARY KEY,
    visible  BIGINT, -- the revision from which its rows count
    touched  BIGINT NOT NULL -- zero once abandoned
);

CREATE TABLE ranges (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    topic     TEXT NOT NULL,
    channel   TEXT NOT NULL,
    event     BIGINT NOT NULL,
    audience  INTEGER NOT NULL,
    lane      INTEGER NOT NULL,
    reached   TEXT NOT NULL DEFAULT '', -- the last watcher done
    last      TEXT NOT NULL DEFAULT '', -- empty while the rest of the audience is still to be split
    remaining BIGINT NOT NULL DEFAULT 0,
    base      DOUBLE PRECISION, -- the topic's value before the changes that the range covers
    marker    BIGINT NOT NULL DEFAULT 0, -- a delivery that must be taken up before the next page is made
    created   BIGINT NOT NULL,
    starts    BIGINT NOT NULL,
    due       BIGINT NOT NULL, -- of the next page, or the lease's end
    epoch     BIGINT NOT NULL DEFAULT 0,
    parked    INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX ranges_order ON ranges (topic, channel, event, id);
CREATE INDEX ranges_due ON ranges (lane, due);

CREATE TABLE storms (
    channel TEXT NOT NULL,
    lane    INTEGER NOT NULL,
    name    TEXT NOT NULL,
    due     BIGINT, -- null while it only waits for its members to close
    tally   BLOB NOT NULL,
    PRIMARY KEY (channel, lane, name)
);

CREATE TABLE silences (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    matchers TEXT NOT NULL,
    comment  TEXT NOT NULL,
    created  BIGINT NOT NULL,
    ends     BIGINT NOT NULL
);
CREATE INDEX silences_ends ON silences (ends);

CREATE TABLE pauses (
    lane INTEGER PRIMARY KEY
);

-- Destinations that asked to be left alone.
CREATE TABLE holds (
    channel TEXT NOT NULL,
    host    TEXT NOT NULL,
    ends    BIGINT NOT NULL,
    PRIMARY KEY (channel, host)
);

-- The end of the sending time that nodes have reserved, in microseconds, for a channel or a lane.
CREATE TABLE paces (
    name     TEXT PRIMARY KEY,
    reserved BIGINT NOT NULL
);
