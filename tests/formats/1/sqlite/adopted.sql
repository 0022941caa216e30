CREATE TABLE outbox_events (id INTEGER PRIMARY KEY AUTOINCREMENT, aggregate_type VARCHAR(100) NOT NULL, aggregate_id TEXT NOT NULL, event_type TEXT NOT NULL, payload JSON NOT NULL, created_at DATETIME DEFAULT CURRENT_TIMESTAMP, published_at DATETIME, tries INT NOT NULL DEFAULT 0, topic TEXT, event_version INTEGER NOT NULL DEFAULT 1, aggregate_version INTEGER, correlation_id TEXT, causation_id TEXT, traceparent TEXT, tracestate TEXT, headers TEXT, event_id TEXT COLLATE NOCASE, exact_payload TEXT);
CREATE TRIGGER outbox_events_event_id AFTER INSERT ON outbox_events WHEN NEW.event_id IS NULL BEGIN UPDATE outbox_events SET event_id = lower(printf('%s-%s-4%.3s-%x%.3s-%s', hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)), 8 + (random() & 3), hex(randomblob(2)), hex(randomblob(6)))) WHERE id = NEW.id; END;
CREATE TRIGGER outbox_events_check AFTER INSERT ON outbox_events BEGIN
SELECT RAISE(ABORT, 'outbox_events takes no rows that have an id below 1') FROM outbox_events WHERE id = NEW.id AND (id < 1);
SELECT RAISE(ABORT, 'outbox_events takes no rows that have a NULL name, payload or created_at') FROM outbox_events WHERE id = NEW.id AND (aggregate_type IS NULL OR aggregate_id IS NULL OR event_type IS NULL OR payload IS NULL OR created_at IS NULL);
SELECT RAISE(ABORT, 'outbox_events takes no rows that have a name over 255 bytes') FROM outbox_events WHERE id = NEW.id AND (length(CAST(aggregate_type AS BLOB)) > 255 OR length(CAST(aggregate_id AS BLOB)) > 255 OR length(CAST(event_type AS BLOB)) > 255);
SELECT RAISE(ABORT, 'outbox_events takes no rows that have a time that is not text such as 2026-01-31 12:00:00') FROM outbox_events WHERE id = NEW.id AND (typeof(created_at) NOT IN ('text', 'null') OR typeof(published_at) NOT IN ('text', 'null') OR (created_at IS NOT NULL AND julianday(created_at) IS NULL) OR (published_at IS NOT NULL AND julianday(published_at) IS NULL));
SELECT RAISE(ABORT, 'outbox_events takes no rows that have a name that is a blob') FROM outbox_events WHERE id = NEW.id AND ('blob' IN (typeof(aggregate_type), typeof(aggregate_id), typeof(event_type)));
SELECT RAISE(ABORT, 'outbox_events takes no rows that have an event_id that is not a UUID in lower case') FROM outbox_events WHERE id = NEW.id AND (event_id IS NOT NULL AND (typeof(event_id) <> 'text' OR event_id NOT GLOB '????????-????-????-????-????????????' OR event_id GLOB '*[^0-9a-f-]*'));
SELECT RAISE(ABORT, 'outbox_events takes no rows that have a version that is not an integer') FROM outbox_events WHERE id = NEW.id AND (typeof(event_version) <> 'integer' OR typeof(aggregate_version) NOT IN ('integer', 'null'));
END;
CREATE INDEX outbox_events_pending ON outbox_events (id) WHERE published_at IS NULL;
CREATE INDEX outbox_events_pending_key
    ON outbox_events (aggregate_id, aggregate_type, id) WHERE published_at IS NULL;
CREATE INDEX outbox_events_published
    ON outbox_events (published_at) WHERE published_at IS NOT NULL;
