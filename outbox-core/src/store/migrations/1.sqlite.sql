-- Outbox tables, version 1, for SQLite. Safe to run again. Times are UTC.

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
    PRIMARY KEY (id, event_id)
);
CREATE INDEX IF NOT EXISTS outbox_events_archive_published ON outbox_events_archive (published_at);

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

CREATE TABLE IF NOT EXISTS outbox_relays (
    id          TEXT PRIMARY KEY,
    mode        TEXT NOT NULL,
    destination TEXT NOT NULL,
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
