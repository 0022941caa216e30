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

INSERT INTO outbox_schema (id, version, service)
SELECT 1, 1, 'orders' FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT exact_payload FROM outbox_events WHERE 1 = 0)
ON CONFLICT (id) DO UPDATE SET version = CASE WHEN outbox_schema.version > 1 THEN outbox_schema.version ELSE 1 END, service = 'orders';

-- The service's own table, and the rows.
CREATE TABLE effects (seq INTEGER PRIMARY KEY, order_id TEXT, name TEXT);
INSERT INTO effects VALUES(1,'a','a1');
INSERT INTO effects VALUES(2,'p','p1');
INSERT INTO effects VALUES(3,'u','u1');
INSERT INTO outbox_consumer_runs VALUES('stock',0);
INSERT INTO outbox_discards VALUES(1,'stock','01a2b3c3-30da-750e-8700-5d29dcbd7bff','Order','x','Changed','no such item','a test order','2025-01-01 19:10:44.279','{"attributes":{"aggregatetype":"Order","correlationid":"request-7","id":"01a2b3c3-30da-750e-8700-5d29dcbd7bff","source":"orders","specversion":"1.0","subject":"x","time":"2025-01-01T19:10:43.419000Z","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","tracestate":"shop=1","type":"Changed"},"headers":{"tenant":"Ærø''s"}}',X'7B226B6579223A2278222C226E223A312C226E6F7465223A226974277320E995BFF09F9880205C5C205C225C7530303030227D');
INSERT INTO outbox_events VALUES(2,'01a2b3c3-2fd9-76bc-ac71-c95934100055','Stock','a1','StockMoved','{"name":"a1"}','2025-01-01 19:10:43.162',NULL,NULL,1,NULL,'request-7','01a2b3c3-2fca-7270-8cb4-994508953e31','00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1',NULL,NULL);
INSERT INTO outbox_events VALUES(3,'01a2b3c3-3024-7434-81a9-8c84213fcaff','Order','p','Changed','{"key":"p","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:43.236','2025-01-01 19:10:43.300',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(4,'01a2b3c3-3029-7473-a2dc-279a2a090c07','Stock','p1','StockMoved','{"name":"p1"}','2025-01-01 19:10:43.241',NULL,NULL,1,NULL,'request-7','01a2b3c3-3024-7434-81a9-8c84213fcaff','00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1',NULL,NULL);
INSERT INTO outbox_events VALUES(5,'01a2b3c3-3086-75ec-a431-dfee42d54722','Order','u','Changed','{"key":"u","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:43.334',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(6,'01a2b3c3-308e-7682-babd-c4e1c3e46b66','Stock','u1','StockMoved','{"name":"u1"}','2025-01-01 19:10:43.342',NULL,NULL,1,NULL,'request-7','01a2b3c3-3086-75ec-a431-dfee42d54722','00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1',NULL,NULL);
INSERT INTO outbox_events VALUES(7,'01a2b3c3-30da-750e-8700-5d29dcbd7bff','Order','x','Changed','{"key":"x","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:43.419',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(8,'01a2b3c3-3131-7257-bde8-ff0dde39a5fd','Order','d','Changed','{"key":"d","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:43.505','2025-01-01 19:10:43.600',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(9,'01a2b3c3-3193-70ab-b3e0-be45db96d49c','Order','d','Changed','{"key":"d","n":2,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:43.604','2025-01-01 19:10:43.682',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(10,'01a2b3c3-31f0-72d5-be2e-5631b68fd26a','Order','r','Changed','{"key":"r","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:43.697','2025-01-01 19:10:43.773',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(11,'477344b6-67b4-486b-80b8-af8d3323054d','Order','t','Changed','{ "number": 1 }','2025-01-01 19:10:43.797','2025-01-01 19:10:44.212',NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO outbox_events VALUES(12,'01a2b3c3-3472-755b-9482-f6862f29a4fe','Order','n','Changed','{"key":"n","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:44.339',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(13,'01a2b3c3-3475-72d3-bc4c-99437cf17132','Order','p','Changed','{"key":"p","n":2,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:44.341',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(14,'01a2b3c3-3478-756e-abb3-3c6f5fac05e7','Order','d','Changed','{"key":"d","n":3,"note":"it''s 长😀 \\ \"\u0000"}','2025-01-01 19:10:44.345',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_events VALUES(15,'c25bac2e-b1d6-43bf-a39d-10ccf1f42aa2','Order','x','Changed','{"n": 2}','2025-01-01 19:10:44.352',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO outbox_events_archive VALUES(1,'01a2b3c3-2fca-7270-8cb4-994508953e31','Order','a','Changed','{"key":"a","n":1,"note":"it''s 长😀 \\ \"\u0000"}','2024-12-22 19:10:44.315','2024-12-22 19:10:44.315',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{"tenant":"Ærø''s"}',NULL);
INSERT INTO outbox_held_keys VALUES('Stock','a1',2,'01a2b3c3-2fd9-76bc-ac71-c95934100055','stock.moved','unrouted',3,'no queue takes its topic','2025-01-01 19:10:43.218','2025-01-01 19:10:44.613');
INSERT INTO outbox_held_keys VALUES('Stock','p1',4,'01a2b3c3-3029-7473-a2dc-279a2a090c07','stock.moved','unrouted',0,'no queue takes its topic','2025-01-01 19:10:43.306','2025-01-01 19:10:43.406');
INSERT INTO outbox_held_keys VALUES('Stock','u1',6,'01a2b3c3-308e-7682-babd-c4e1c3e46b66','stock.moved','unrouted',0,'no queue takes its topic','2025-01-01 19:10:43.391','2025-01-01 19:10:43.491');
INSERT INTO outbox_parked_messages VALUES(2,'stock','01a2b3c3-3131-7257-bde8-ff0dde39a5fd','Order','d','Changed','dead',0,1,NULL,'move_stock','no such item','2025-01-01 19:10:43.520',NULL,'{"attributes":{"aggregatetype":"Order","correlationid":"request-7","id":"01a2b3c3-3131-7257-bde8-ff0dde39a5fd","source":"orders","specversion":"1.0","subject":"d","time":"2025-01-01T19:10:43.505000Z","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","tracestate":"shop=1","type":"Changed"},"headers":{"tenant":"Ærø''s"}}',X'7B226B6579223A2264222C226E223A312C226E6F7465223A226974277320E995BFF09F9880205C5C205C225C7530303030227D');
INSERT INTO outbox_parked_messages VALUES(3,'stock','01a2b3c3-3193-70ab-b3e0-be45db96d49c','Order','d','Changed','waiting',0,0,NULL,NULL,NULL,'2025-01-01 19:10:43.617',NULL,'{"attributes":{"aggregatetype":"Order","correlationid":"request-7","id":"01a2b3c3-3193-70ab-b3e0-be45db96d49c","source":"orders","specversion":"1.0","subject":"d","time":"2025-01-01T19:10:43.604000Z","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","tracestate":"shop=1","type":"Changed"},"headers":{"tenant":"Ærø''s"}}',X'7B226B6579223A2264222C226E223A322C226E6F7465223A226974277320E995BFF09F9880205C5C205C225C7530303030227D');
INSERT INTO outbox_parked_messages VALUES(4,'stock','01a2b3c3-31f0-72d5-be2e-5631b68fd26a','Order','r','Changed','retrying',0,1,NULL,'move_stock','the depot is closed','2025-01-01 19:10:43.718','2025-01-01 19:11:43.718','{"attributes":{"aggregatetype":"Order","correlationid":"request-7","id":"01a2b3c3-31f0-72d5-be2e-5631b68fd26a","source":"orders","specversion":"1.0","subject":"r","time":"2025-01-01T19:10:43.697000Z","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","tracestate":"shop=1","type":"Changed"},"headers":{"tenant":"Ærø''s"}}',X'7B226B6579223A2272222C226E223A312C226E6F7465223A226974277320E995BFF09F9880205C5C205C225C7530303030227D');
INSERT INTO outbox_parked_messages VALUES(5,'stock','477344b6-67b4-486b-80b8-af8d3323054d','Order','t','Changed','too_new',0,0,NULL,'move_stock','Changed version 2 is newer than version 1, which this program knows: deploy one that knows it','2025-01-01 19:10:44.161','2025-01-01 19:11:44.161','{"attributes":{"aggregatetype":"Order","eventversion":"2","id":"477344b6-67b4-486b-80b8-af8d3323054d","source":"orders","specversion":"1.0","subject":"t","time":"2025-01-01T19:10:43.797000Z","type":"Changed"},"headers":{}}',X'7B20226E756D626572223A2031207D');
INSERT INTO outbox_relays VALUES('01a2b3c3-2fc2-72a6-90ed-517d2d0f7e65','poll','local:',1,'2025-01-01 19:10:43.142','2025-01-01 19:10:50.142');
INSERT INTO processed_events VALUES('stock','move_stock','01a2b3c3-2fca-7270-8cb4-994508953e31','2025-01-01 19:10:43.161',NULL);
INSERT INTO processed_events VALUES('stock','move_stock','01a2b3c3-3024-7434-81a9-8c84213fcaff','2025-01-01 19:10:43.240',NULL);
INSERT INTO processed_events VALUES('stock','move_stock','01a2b3c3-3086-75ec-a431-dfee42d54722','2025-01-01 19:10:43.341',NULL);
INSERT INTO processed_events VALUES('stock','*','01a2b3c3-30da-750e-8700-5d29dcbd7bff','2025-01-01 19:10:44.279',NULL);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('outbox_events',15);
INSERT INTO sqlite_sequence VALUES('outbox_parked_messages',5);
INSERT INTO sqlite_sequence VALUES('outbox_discards',1);
UPDATE outbox_leases SET relay_id = '01a2b3c3-2fc2-72a6-90ed-517d2d0f7e65';
