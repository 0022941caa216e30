
-- The inbox. The handler '*' stands for all of them, after a discard.
CREATE TABLE IF NOT EXISTS processed_events (
    consumer_group VARBINARY(255) NOT NULL,
    handler        VARBINARY(255) NOT NULL,
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    processed_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    outbox_marker  BOOLEAN, -- always NULL: it tells this table from a hand-made one
    PRIMARY KEY (event_id, consumer_group, handler),
    INDEX processed_events_time (consumer_group, processed_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
-- This fails if the table is hand-made. Only `outbox migrate` goes on without it.
SELECT outbox_marker FROM processed_events WHERE 1 = 0;
