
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
