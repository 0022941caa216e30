
-- The inbox. The handler '*' stands for all of them, after a discard.
CREATE TABLE IF NOT EXISTS processed_events (
    consumer_group text COLLATE "C" NOT NULL,
    handler        text COLLATE "C" NOT NULL,
    event_id       uuid NOT NULL,
    processed_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    outbox_marker  boolean, -- always NULL: it tells this table from a hand-made one
    PRIMARY KEY (event_id, consumer_group, handler)
);
-- This fails if the table is hand-made. Only `outbox migrate` goes on without it.
SELECT outbox_marker FROM processed_events WHERE 1 = 0;
-- The condition hides it from look-ups of one event, which a plan for an empty table would walk it for.
CREATE INDEX IF NOT EXISTS processed_events_time
    ON processed_events (consumer_group, processed_at) WHERE processed_at IS NOT NULL;
