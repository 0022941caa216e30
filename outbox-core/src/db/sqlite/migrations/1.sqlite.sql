-- Outbox tables, version 1, for SQLite. Safe to run again. Times are UTC.
-- Apply it with `sqlite3 -bail`, which stops at an error.

-- Lets the relay read while a command writes.
PRAGMA journal_mode = WAL;

CREATE TABLE IF NOT EXISTS outbox_schema (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    version INTEGER NOT NULL,
    service TEXT NOT NULL
);

-- Any program may insert aggregate_type, aggregate_id, event_type and payload.
CREATE TABLE IF NOT EXISTS outbox_events (
    id                INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id          TEXT COLLATE NOCASE NOT NULL DEFAULT (lower(printf('%s-%s-4%.3s-%x%.3s-%s',
                          hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)),
                          8 + (random() & 3), hex(randomblob(2)), hex(randomblob(6))))),
    aggregate_type    TEXT NOT NULL,
    aggregate_id      TEXT NOT NULL,
    event_type        TEXT NOT NULL,
    payload           TEXT NOT NULL,
    created_at        TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    published_at      TEXT,
    topic             TEXT,
    event_version     INTEGER NOT NULL DEFAULT 1,
    aggregate_version INTEGER,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           TEXT,
    exact_payload     TEXT, -- set only in an adopted table whose payload column rewrites its text
    CONSTRAINT event_id_is_a_uuid CHECK (typeof(event_id) = 'text'
        AND event_id GLOB '????????-????-????-????-????????????'
        AND length(replace(event_id, '-', '')) = 32 AND event_id NOT GLOB '*[^0-9a-fA-F-]*'),
    CONSTRAINT names_are_text_within_255_bytes CHECK (
        typeof(aggregate_type) = 'text' AND length(CAST(aggregate_type AS BLOB)) <= 255
        AND typeof(aggregate_id) = 'text' AND length(CAST(aggregate_id AS BLOB)) <= 255
        AND length(CAST(event_type AS BLOB)) <= 255),
    CONSTRAINT versions_are_integers CHECK (
        typeof(event_version) = 'integer' AND typeof(aggregate_version) IN ('integer', 'null'))
);
-- This fails if the table is hand-made. Only `outbox migrate` adopts one.
SELECT exact_payload FROM outbox_events WHERE 1 = 0;
CREATE INDEX IF NOT EXISTS outbox_events_pending ON outbox_events (id) WHERE published_at IS NULL;
CREATE INDEX IF NOT EXISTS outbox_events_pending_key
    ON outbox_events (aggregate_id, aggregate_type, id) WHERE published_at IS NULL;
CREATE INDEX IF NOT EXISTS outbox_events_published
    ON outbox_events (published_at) WHERE published_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS outbox_events_archive (
    id                INTEGER NOT NULL,
    event_id          TEXT COLLATE NOCASE NOT NULL,
    aggregate_type    TEXT NOT NULL,
    aggregate_id      TEXT NOT NULL,
    event_type        TEXT NOT NULL,
    payload           TEXT NOT NULL,
    created_at        TEXT NOT NULL,
    published_at      TEXT,
    topic             TEXT,
    event_version     INTEGER NOT NULL,
    aggregate_version INTEGER,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           TEXT,
    exact_payload     TEXT,
    PRIMARY KEY (id, event_id)
);
-- This fails if the table is hand-made. Rename that one.
SELECT exact_payload FROM outbox_events_archive WHERE 1 = 0;
CREATE INDEX IF NOT EXISTS outbox_events_archive_published ON outbox_events_archive (published_at);
CREATE INDEX IF NOT EXISTS outbox_events_archive_key ON outbox_events_archive (aggregate_id, aggregate_type, id);

-- Keys whose oldest pending event the broker did not take.
CREATE TABLE IF NOT EXISTS outbox_held_keys (
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_row      INTEGER NOT NULL,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    topic          TEXT NOT NULL,
    cause          TEXT NOT NULL,
    attempts       INTEGER NOT NULL,
    last_error     TEXT NOT NULL,
    held_at        TEXT NOT NULL,
    retry_at       TEXT NOT NULL,
    PRIMARY KEY (aggregate_id, aggregate_type)
);
CREATE INDEX IF NOT EXISTS outbox_held_keys_row ON outbox_held_keys (event_row);

CREATE TABLE IF NOT EXISTS outbox_relays (
    id          TEXT PRIMARY KEY,
    mode        TEXT NOT NULL,
    destination TEXT NOT NULL,
    ready       INTEGER NOT NULL,
    started_at  TEXT NOT NULL,
    expires_at  TEXT NOT NULL
);

-- A lease lasts as long as its relay's row is unexpired.
CREATE TABLE IF NOT EXISTS outbox_leases (
    partition_no INTEGER PRIMARY KEY,
    relay_id     TEXT
);
INSERT OR IGNORE INTO outbox_leases (partition_no) VALUES
    (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12), (13), (14), (15),
    (16), (17), (18), (19), (20), (21), (22), (23), (24), (25), (26), (27), (28), (29), (30), (31);

-- Messages that were acknowledged and not yet applied. Each holds its key unless it is set aside.
-- Only a key's oldest has a retry_at.
CREATE TABLE IF NOT EXISTS outbox_parked_messages (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    consumer_group TEXT NOT NULL,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    state          TEXT NOT NULL, -- waiting, retrying, running, suspect, too_new or dead
    set_aside      INTEGER NOT NULL DEFAULT 0,
    attempts       INTEGER NOT NULL DEFAULT 0,
    attempt_id     TEXT,
    handler        TEXT,
    last_error     TEXT,
    parked_at      TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    retry_at       TEXT,
    envelope       TEXT NOT NULL,
    payload        BLOB NOT NULL,
    UNIQUE (event_id, consumer_group)
);
CREATE INDEX IF NOT EXISTS outbox_parked_messages_key
    ON outbox_parked_messages (aggregate_id, aggregate_type, consumer_group, set_aside, id);
CREATE INDEX IF NOT EXISTS outbox_parked_messages_due
    ON outbox_parked_messages (consumer_group, retry_at) WHERE retry_at IS NOT NULL;

-- What operators discarded: a group's parked message or, with no group, a held event.
CREATE TABLE IF NOT EXISTS outbox_discards (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    consumer_group TEXT,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    last_error     TEXT,
    reason         TEXT NOT NULL,
    discarded_at   TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    envelope       TEXT NOT NULL,
    payload        BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS outbox_discards_event ON outbox_discards (event_id);

-- Each handler's latest replay. Its group cannot start while that is unfinished.
CREATE TABLE IF NOT EXISTS outbox_replays (
    consumer_group TEXT NOT NULL,
    handler        TEXT NOT NULL,
    started_at     TEXT NOT NULL,
    finished       INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, handler)
);

-- Runs of a group that did not end in a shutdown, for a broker that does not count deliveries.
CREATE TABLE IF NOT EXISTS outbox_consumer_runs (
    consumer_group TEXT PRIMARY KEY,
    unfinished     INTEGER NOT NULL
);
