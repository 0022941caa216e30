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

-- The inbox. The handler '*' stands for all of them, after a discard.
CREATE TABLE IF NOT EXISTS processed_events (
    consumer_group TEXT NOT NULL,
    handler        TEXT NOT NULL,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    processed_at   TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    outbox_marker  INTEGER, -- always NULL: it tells this table from a hand-made one
    PRIMARY KEY (event_id, consumer_group, handler)
) WITHOUT ROWID;
-- This fails if the table is hand-made. Only `outbox migrate` goes on without it.
SELECT outbox_marker FROM processed_events WHERE 1 = 0;
CREATE INDEX IF NOT EXISTS processed_events_time ON processed_events (consumer_group, processed_at);

-- Outbox tables, format 2, for SQLite. It only adds, and is safe to run again.
-- Times and durations in integer columns are microseconds, and those times count from 1970.

-- The format of these tables. outbox_schema.version is the oldest format whose programs can work here.
CREATE TABLE IF NOT EXISTS outbox_revision (
    id              INTEGER PRIMARY KEY CHECK (id = 1),
    revision        INTEGER NOT NULL,
    database_id     TEXT COLLATE NOCASE NOT NULL,
    upgraded        INTEGER NOT NULL, -- 1 if programs of format 1, which record no deletions, may have worked here
    adopted_through INTEGER -- the last id that an adopted outbox_events had
);

-- What becomes of published events. With no row, nothing does.
CREATE TABLE IF NOT EXISTS outbox_retention (
    id             INTEGER PRIMARY KEY CHECK (id = 1),
    keep_published INTEGER NOT NULL,
    keep_archived  INTEGER NOT NULL,
    archive        INTEGER NOT NULL,
    named          INTEGER NOT NULL -- 0 for the default, which leaves adopted rows and values in other columns alone
);

-- How far cleanup has deleted each type of event.
CREATE TABLE IF NOT EXISTS outbox_deletions (
    aggregate_type    TEXT NOT NULL,
    event_type        TEXT NOT NULL,
    last_row          INTEGER NOT NULL,
    last_published_at INTEGER NOT NULL,
    last_lost_row     INTEGER, -- the last that outbox_stream_events does not have
    PRIMARY KEY (aggregate_type, event_type)
);

-- Events that wait for their time. A relay then moves them to outbox_events.
CREATE TABLE IF NOT EXISTS outbox_scheduled_events (
    id                TEXT COLLATE NOCASE NOT NULL, -- a hash of the key and the name
    name              TEXT NOT NULL,
    due_at            INTEGER NOT NULL,
    scheduled_at      INTEGER NOT NULL,
    event_id          TEXT COLLATE NOCASE NOT NULL,
    aggregate_type    TEXT NOT NULL,
    aggregate_id      TEXT NOT NULL,
    event_type        TEXT NOT NULL,
    payload           TEXT NOT NULL,
    topic             TEXT,
    event_version     INTEGER NOT NULL,
    aggregate_version INTEGER,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           TEXT,
    exact_payload     TEXT,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS outbox_scheduled_events_due
    ON outbox_scheduled_events (due_at, event_id);
CREATE INDEX IF NOT EXISTS outbox_scheduled_events_key
    ON outbox_scheduled_events (aggregate_id, aggregate_type);

-- A row for each event-sourced aggregate. Its snapshot can be set to NULL at any time.
CREATE TABLE IF NOT EXISTS outbox_streams (
    aggregate_type   TEXT NOT NULL,
    aggregate_id     TEXT NOT NULL,
    version          INTEGER NOT NULL,
    snapshot         TEXT,
    snapshot_version INTEGER,
    snapshot_code    INTEGER, -- a hash of the code that made it
    PRIMARY KEY (aggregate_id, aggregate_type)
);

-- The events of those aggregates, as they were in outbox_events. They are the state, so nothing deletes them.
CREATE TABLE IF NOT EXISTS outbox_stream_events (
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
    aggregate_version INTEGER NOT NULL,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           TEXT,
    exact_payload     TEXT,
    PRIMARY KEY (id, event_id)
);
CREATE UNIQUE INDEX IF NOT EXISTS outbox_stream_events_version
    ON outbox_stream_events (aggregate_id, aggregate_type, aggregate_version);

-- Held events that were discarded, in their place in the history. Cleanup leaves them.
CREATE TABLE IF NOT EXISTS outbox_events_discarded (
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
    discarded_at      TEXT NOT NULL,
    reason            TEXT NOT NULL,
    PRIMARY KEY (id, event_id)
);

-- The inbox rows that an event had when its group discarded it, with the '*'. Cleanup leaves them.
CREATE TABLE IF NOT EXISTS outbox_group_discards (
    consumer_group TEXT NOT NULL,
    handler        TEXT NOT NULL,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    PRIMARY KEY (event_id, consumer_group, handler)
);

-- What tells a relay's broker from another with the same names.
CREATE TABLE IF NOT EXISTS outbox_relay_targets (
    relay_id TEXT COLLATE NOCASE PRIMARY KEY,
    target   TEXT NOT NULL
);

-- The groups whose inbox is here.
CREATE TABLE IF NOT EXISTS outbox_groups (
    consumer_group   TEXT PRIMARY KEY,
    roster           INTEGER NOT NULL DEFAULT 0, -- rises with each change of its handlers or instances
    is_local         INTEGER NOT NULL DEFAULT 0, -- 1 if its broker is local:
    inherited        INTEGER NOT NULL DEFAULT 0, -- 1 if it may have run before it was recorded
    keep_inbox       INTEGER,
    caught_up_at     INTEGER, -- all that the broker had for it then is applied or stored
    unwanted         INTEGER NOT NULL DEFAULT 0,
    dead_letters     INTEGER NOT NULL DEFAULT 0,
    audit_id         TEXT COLLATE NOCASE, -- the one audit that is running
    audit_expires_at INTEGER NOT NULL DEFAULT 0,
    delivering       INTEGER NOT NULL DEFAULT 0, -- 1 while that audit holds the keys that have missing events
    prefetch         INTEGER NOT NULL DEFAULT 0, -- the highest that an instance has needed, which all then use
    shards           INTEGER, -- the number of queues that it reads, once the broker has said which it has
    wanted_shards    INTEGER, -- the number that an instance named last
    next_shards      INTEGER, -- queues for this number are being filled beside them
    former_shards    INTEGER, -- or those for this number have yet to be deleted
    resharded_at     INTEGER -- when the next ones were bound, or the former ones were left or deleted
);

-- A row for each type of event that a handler takes.
CREATE TABLE IF NOT EXISTS outbox_handlers (
    consumer_group TEXT NOT NULL,
    handler        TEXT NOT NULL,
    route          TEXT NOT NULL, -- both types in snake case
    aggregate_type TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    recorded_at    INTEGER NOT NULL,
    bound_at       INTEGER, -- since then the broker has kept these events for the group
    absent_for     INTEGER NOT NULL DEFAULT 0, -- how long the group has run without it
    counted_at     INTEGER NOT NULL DEFAULT 0,
    retired_at     INTEGER, -- the row stays as long as its inbox rows, for a successor under another name
    PRIMARY KEY (consumer_group, handler, route)
);

-- Each set of handlers that an instance has had, as JSON pairs of handler and route.
CREATE TABLE IF NOT EXISTS outbox_handler_sets (
    consumer_group TEXT NOT NULL,
    set_id         INTEGER NOT NULL,
    handlers       TEXT NOT NULL,
    recorded_at    INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, set_id)
);

-- The running instances of each group.
CREATE TABLE IF NOT EXISTS outbox_consumers (
    id             TEXT COLLATE NOCASE PRIMARY KEY,
    consumer_group TEXT NOT NULL,
    set_id         INTEGER NOT NULL,
    seen_at        INTEGER NOT NULL,
    idle_since     INTEGER, -- it had no delivery between these two times
    idle_at        INTEGER,
    serving_at     INTEGER -- when it last said that it can read shards
);

-- Who reads each shard of a group that has several. The lease lasts while that instance is serving.
CREATE TABLE IF NOT EXISTS outbox_shards (
    consumer_group TEXT NOT NULL,
    shards         INTEGER NOT NULL,
    shard          INTEGER NOT NULL,
    instance       TEXT COLLATE NOCASE,
    caught_up_at   INTEGER,
    PRIMARY KEY (consumer_group, shards, shard)
);

-- Copies for handlers that no running instance has. Each holds its key for that handler alone.
CREATE TABLE IF NOT EXISTS outbox_kept_messages (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    consumer_group TEXT NOT NULL,
    handler        TEXT NOT NULL,
    route          TEXT NOT NULL,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    kept_at        TEXT NOT NULL,
    envelope       TEXT NOT NULL,
    payload        BLOB NOT NULL,
    UNIQUE (event_id, consumer_group, handler)
);
CREATE INDEX IF NOT EXISTS outbox_kept_messages_key
    ON outbox_kept_messages (aggregate_id, aggregate_type, consumer_group, handler);
CREATE INDEX IF NOT EXISTS outbox_kept_messages_handler
    ON outbox_kept_messages (consumer_group, handler, id);

-- The inbox lacks no row of this handler that was written after cleaned_through.
CREATE TABLE IF NOT EXISTS outbox_inbox_marks (
    consumer_group  TEXT NOT NULL,
    handler         TEXT NOT NULL,
    cleaned_through INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, handler)
);

-- How far each group is audited against each producer.
CREATE TABLE IF NOT EXISTS outbox_audits (
    consumer_group  TEXT NOT NULL,
    producer        TEXT NOT NULL,
    service         TEXT NOT NULL,
    checked_through INTEGER NOT NULL, -- a time of publishing, by the producer's clock
    checked         INTEGER NOT NULL, -- the events up to that time that were judged
    unvouched       INTEGER NOT NULL, -- and those that never can be
    missing         INTEGER NOT NULL,
    audited_at      INTEGER NOT NULL,
    deleted_through INTEGER, -- the last publication of an event that went before it was judged
    PRIMARY KEY (consumer_group, producer)
);

-- What the audits have found. Times are by the producer's clock.
CREATE TABLE IF NOT EXISTS outbox_missing_events (
    consumer_group TEXT NOT NULL,
    producer       TEXT NOT NULL,
    event_row      INTEGER NOT NULL,
    event_id       TEXT COLLATE NOCASE NOT NULL,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    created_at     INTEGER NOT NULL,
    published_at   INTEGER NOT NULL,
    PRIMARY KEY (consumer_group, producer, event_row)
);
CREATE INDEX IF NOT EXISTS outbox_missing_events_key
    ON outbox_missing_events (aggregate_id, aggregate_type, consumer_group, producer, event_row);

-- For operators' searches. Nothing else needs these. A condition that always holds hides an index from other statements.
CREATE INDEX IF NOT EXISTS outbox_events_find_id ON outbox_events (event_id) WHERE published_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_find_key
    ON outbox_events (aggregate_id, aggregate_type, id) WHERE published_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_discarded_find_key ON outbox_events_discarded (aggregate_id, aggregate_type, id);
CREATE INDEX IF NOT EXISTS outbox_discards_find_key ON outbox_discards (aggregate_id, aggregate_type, id);
CREATE INDEX IF NOT EXISTS outbox_parked_messages_find_tried
    ON outbox_parked_messages (id) WHERE state <> 'waiting' AND attempts >= 0;
CREATE INDEX IF NOT EXISTS outbox_parked_messages_find_dead
    ON outbox_parked_messages (id) WHERE state = 'dead' AND attempts >= 0;
CREATE INDEX IF NOT EXISTS outbox_events_archive_find_id ON outbox_events_archive (event_id);
CREATE INDEX IF NOT EXISTS outbox_events_discarded_find_id ON outbox_events_discarded (event_id);
CREATE INDEX IF NOT EXISTS outbox_stream_events_find_id ON outbox_stream_events (event_id);
CREATE INDEX IF NOT EXISTS outbox_events_find_correlation
    ON outbox_events (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_find_causation
    ON outbox_events (causation_id) WHERE causation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_archive_find_correlation
    ON outbox_events_archive (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_archive_find_causation
    ON outbox_events_archive (causation_id) WHERE causation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_discarded_find_correlation
    ON outbox_events_discarded (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_events_discarded_find_causation
    ON outbox_events_discarded (causation_id) WHERE causation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_stream_events_find_correlation
    ON outbox_stream_events (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_stream_events_find_causation
    ON outbox_stream_events (causation_id) WHERE causation_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS outbox_parked_messages_find_correlation ON outbox_parked_messages
    (substr(substr(envelope, instr(envelope, '"correlationid":"') + 17), 1, instr(substr(envelope, instr(envelope, '"correlationid":"') + 17), '"')));
CREATE INDEX IF NOT EXISTS outbox_discards_find_correlation ON outbox_discards
    (substr(substr(envelope, instr(envelope, '"correlationid":"') + 17), 1, instr(substr(envelope, instr(envelope, '"correlationid":"') + 17), '"')));

-- A new database starts with the default: archive after 7 days, and delete after 90.
INSERT OR IGNORE INTO outbox_retention (id, keep_published, keep_archived, archive, named)
SELECT 1, 604800000000, 7776000000000, 1, 0 FROM (SELECT 1) AS one
WHERE NOT EXISTS (SELECT 1 FROM outbox_schema);

-- The revision itself is raised when all is done.
INSERT OR IGNORE INTO outbox_revision (id, revision, database_id, upgraded, adopted_through)
SELECT 1, 1, lower(printf('%s-%s-%s-%s-%s',
        hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)), hex(randomblob(2)), hex(randomblob(6)))),
    (SELECT COUNT(*) FROM outbox_schema),
    CASE WHEN EXISTS (SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND name = 'outbox_events_check')
    THEN COALESCE((SELECT MAX(id) FROM outbox_events), (SELECT MAX(id) FROM outbox_events_archive), 0) END;

INSERT INTO outbox_schema (id, version, service) SELECT 1, 1, (SELECT COALESCE(NULLIF(substr(name, 1, instr(name || '.', '.') - 1), ''), 'main') FROM (SELECT substr(file, length(rtrim(file, replace(replace(file, '/', ''), '\', ''))) + 1) AS name FROM pragma_database_list WHERE seq = 0)) FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT exact_payload FROM outbox_events WHERE 1 = 0) AND NOT EXISTS (SELECT exact_payload FROM outbox_events_archive WHERE 1 = 0) ON CONFLICT (id) DO UPDATE SET version = CASE WHEN outbox_schema.version > 1 THEN outbox_schema.version ELSE 1 END;
UPDATE outbox_revision SET revision = 2 WHERE revision < 2;

