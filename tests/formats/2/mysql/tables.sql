-- Outbox tables, version 1, for MySQL 8 and MariaDB. Safe to run again.
-- Keys are VARBINARY so that they compare byte for byte, trailing spaces too. Times are UTC.
-- Copies of a name have room for 255 characters, which an adopted table may hold.

CREATE TABLE IF NOT EXISTS outbox_schema (
    id      INT PRIMARY KEY,
    version BIGINT NOT NULL,
    service VARCHAR(255) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Any program may insert aggregate_type, aggregate_id, event_type and payload.
CREATE TABLE IF NOT EXISTS outbox_events (
    id                BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    event_id          CHAR(36) CHARACTER SET ascii NOT NULL DEFAULT (UUID()),
    aggregate_type    VARBINARY(255) NOT NULL,
    aggregate_id      VARBINARY(255) NOT NULL,
    event_type        VARBINARY(255) NOT NULL,
    payload           LONGTEXT NOT NULL,
    created_at        DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    published_at      DATETIME(6),
    topic             TEXT,
    event_version     BIGINT NOT NULL DEFAULT 1,
    aggregate_version BIGINT,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           MEDIUMTEXT,
    exact_payload     LONGTEXT COLLATE utf8mb4_bin, -- set only in an adopted table whose payload column rewrites its text
    -- There are no partial indexes: pending rows are the NULL end of these two.
    INDEX outbox_events_pending (published_at, id),
    INDEX outbox_events_pending_key (published_at, aggregate_id, aggregate_type, id),
    CONSTRAINT outbox_events_event_id_is_a_uuid
        CHECK (event_id REGEXP '^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$'),
    CONSTRAINT outbox_events_key_is_utf8 CHECK (
        CAST(CONVERT(aggregate_type USING utf8mb4) AS BINARY) <=> aggregate_type
        AND CAST(CONVERT(aggregate_id USING utf8mb4) AS BINARY) <=> aggregate_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
-- This fails if the table is hand-made. Only `outbox migrate` adopts one.
SELECT exact_payload FROM outbox_events WHERE 1 = 0;

CREATE TABLE IF NOT EXISTS outbox_events_archive (
    id                BIGINT NOT NULL,
    event_id          CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type    VARBINARY(1020) NOT NULL,
    aggregate_id      VARBINARY(1020) NOT NULL,
    event_type        VARBINARY(1020) NOT NULL,
    payload           LONGTEXT NOT NULL,
    created_at        DATETIME(6) NOT NULL,
    published_at      DATETIME(6),
    topic             TEXT,
    event_version     BIGINT NOT NULL,
    aggregate_version BIGINT,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           MEDIUMTEXT,
    exact_payload     LONGTEXT COLLATE utf8mb4_bin,
    PRIMARY KEY (id, event_id),
    INDEX outbox_events_archive_published (published_at),
    INDEX outbox_events_archive_key (aggregate_id, aggregate_type, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
-- This fails if the table is hand-made. Rename that one.
SELECT exact_payload FROM outbox_events_archive WHERE 1 = 0;

-- Keys whose oldest pending event the broker did not take.
CREATE TABLE IF NOT EXISTS outbox_held_keys (
    aggregate_type VARBINARY(1020) NOT NULL,
    aggregate_id   VARBINARY(1020) NOT NULL,
    event_row      BIGINT NOT NULL,
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    topic          VARBINARY(1024) NOT NULL,
    cause          VARCHAR(16) NOT NULL,
    attempts       BIGINT NOT NULL,
    last_error     TEXT NOT NULL,
    held_at        DATETIME(6) NOT NULL,
    retry_at       DATETIME(6) NOT NULL,
    PRIMARY KEY (aggregate_id, aggregate_type),
    INDEX outbox_held_keys_row (event_row)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS outbox_relays (
    id          CHAR(36) CHARACTER SET ascii PRIMARY KEY,
    mode        VARCHAR(16) NOT NULL,
    destination TEXT NOT NULL,
    ready       BIGINT NOT NULL,
    started_at  DATETIME(6) NOT NULL,
    expires_at  DATETIME(6) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- A lease lasts as long as its relay's row is unexpired.
CREATE TABLE IF NOT EXISTS outbox_leases (
    partition_no BIGINT PRIMARY KEY,
    relay_id     CHAR(36) CHARACTER SET ascii
) ENGINE = InnoDB;
INSERT IGNORE INTO outbox_leases (partition_no) VALUES
    (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12), (13), (14), (15),
    (16), (17), (18), (19), (20), (21), (22), (23), (24), (25), (26), (27), (28), (29), (30), (31);

-- Messages that were acknowledged and not yet applied. Each holds its key unless it is set aside.
-- Only a key's oldest has a retry_at.
CREATE TABLE IF NOT EXISTS outbox_parked_messages (
    id             BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    consumer_group VARBINARY(255) NOT NULL,
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type VARBINARY(255) NOT NULL,
    aggregate_id   VARBINARY(255) NOT NULL,
    event_type     VARBINARY(255) NOT NULL,
    state          VARCHAR(16) NOT NULL, -- waiting, retrying, running, suspect, too_new or dead
    set_aside      BIGINT NOT NULL DEFAULT 0,
    attempts       BIGINT NOT NULL DEFAULT 0,
    attempt_id     CHAR(36) CHARACTER SET ascii,
    handler        VARBINARY(255),
    last_error     TEXT,
    parked_at      DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    retry_at       DATETIME(6),
    envelope       LONGTEXT NOT NULL,
    payload        LONGBLOB NOT NULL,
    UNIQUE INDEX outbox_parked_messages_event (event_id, consumer_group),
    INDEX outbox_parked_messages_key (aggregate_id, aggregate_type, consumer_group, set_aside, id),
    INDEX outbox_parked_messages_due (consumer_group, retry_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- What operators discarded: a group's parked message or, with no group, a held event.
CREATE TABLE IF NOT EXISTS outbox_discards (
    id             BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    consumer_group VARBINARY(255),
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type VARBINARY(1020) NOT NULL,
    aggregate_id   VARBINARY(1020) NOT NULL,
    event_type     VARBINARY(1020) NOT NULL,
    last_error     TEXT,
    reason         TEXT NOT NULL,
    discarded_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    envelope       LONGTEXT NOT NULL,
    payload        LONGBLOB NOT NULL,
    INDEX outbox_discards_event (event_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Each handler's latest replay. Its group cannot start while that is unfinished.
CREATE TABLE IF NOT EXISTS outbox_replays (
    consumer_group VARBINARY(255) NOT NULL,
    handler        VARBINARY(255) NOT NULL,
    started_at     DATETIME(6) NOT NULL,
    finished       BIGINT NOT NULL,
    PRIMARY KEY (consumer_group, handler)
) ENGINE = InnoDB;

-- Runs of a group that did not end in a shutdown, for a broker that does not count deliveries.
CREATE TABLE IF NOT EXISTS outbox_consumer_runs (
    consumer_group VARBINARY(255) PRIMARY KEY,
    unfinished     BIGINT NOT NULL
) ENGINE = InnoDB;

-- Consumers lock a key by locking the row that it hashes to: 0 to 4095 while a handler runs, and
-- 4096 to 4351 while its parked messages change. Keep every row.
CREATE TABLE IF NOT EXISTS outbox_key_locks (slot BIGINT PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO outbox_key_locks (slot)
WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 255)
SELECT high.i * 256 + low.i AS slot FROM n high, n low WHERE high.i < 17 ORDER BY slot;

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

-- Outbox tables, format 2, for MySQL 8 and MariaDB. It only adds, and is safe to run again.
-- Times and durations in integer columns are microseconds, and those times count from 1970.

-- The format of these tables. outbox_schema.version is the oldest format whose programs can work here.
CREATE TABLE IF NOT EXISTS outbox_revision (
    id              INT PRIMARY KEY,
    revision        BIGINT NOT NULL,
    database_id     CHAR(36) CHARACTER SET ascii NOT NULL,
    upgraded        BIGINT NOT NULL, -- 1 if programs of format 1, which record no deletions, may have worked here
    adopted_through BIGINT -- the last id that an adopted outbox_events had
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- What becomes of published events. With no row, nothing does.
CREATE TABLE IF NOT EXISTS outbox_retention (
    id             INT PRIMARY KEY,
    keep_published BIGINT NOT NULL,
    keep_archived  BIGINT NOT NULL,
    archive        BIGINT NOT NULL,
    named          BIGINT NOT NULL -- 0 for the default, which leaves adopted rows and values in other columns alone
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- How far cleanup has deleted each type of event.
CREATE TABLE IF NOT EXISTS outbox_deletions (
    aggregate_type    VARBINARY(1020) NOT NULL,
    event_type        VARBINARY(1020) NOT NULL,
    last_row          BIGINT NOT NULL,
    last_published_at BIGINT NOT NULL,
    last_lost_row     BIGINT, -- the last that outbox_stream_events does not have
    PRIMARY KEY (aggregate_type, event_type)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Events that wait for their time. A relay then moves them to outbox_events.
CREATE TABLE IF NOT EXISTS outbox_scheduled_events (
    id                CHAR(36) CHARACTER SET ascii NOT NULL, -- a hash of the key and the name
    name              VARBINARY(255) NOT NULL,
    due_at            BIGINT NOT NULL,
    scheduled_at      BIGINT NOT NULL,
    event_id          CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type    VARBINARY(255) NOT NULL,
    aggregate_id      VARBINARY(255) NOT NULL,
    event_type        VARBINARY(255) NOT NULL,
    payload           LONGTEXT NOT NULL,
    topic             TEXT,
    event_version     BIGINT NOT NULL,
    aggregate_version BIGINT,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           MEDIUMTEXT,
    exact_payload     LONGTEXT COLLATE utf8mb4_bin,
    PRIMARY KEY (id),
    INDEX outbox_scheduled_events_due (due_at, event_id),
    INDEX outbox_scheduled_events_key (aggregate_id, aggregate_type)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- A row for each event-sourced aggregate. Its snapshot can be set to NULL at any time.
CREATE TABLE IF NOT EXISTS outbox_streams (
    aggregate_type   VARBINARY(255) NOT NULL,
    aggregate_id     VARBINARY(255) NOT NULL,
    version          BIGINT NOT NULL,
    snapshot         LONGTEXT,
    snapshot_version BIGINT,
    snapshot_code    BIGINT, -- a hash of the code that made it
    PRIMARY KEY (aggregate_id, aggregate_type)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- The events of those aggregates, as they were in outbox_events. They are the state, so nothing deletes them.
CREATE TABLE IF NOT EXISTS outbox_stream_events (
    id                BIGINT NOT NULL,
    event_id          CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type    VARBINARY(255) NOT NULL,
    aggregate_id      VARBINARY(255) NOT NULL,
    event_type        VARBINARY(255) NOT NULL,
    payload           LONGTEXT NOT NULL,
    created_at        DATETIME(6) NOT NULL,
    published_at      DATETIME(6),
    topic             TEXT,
    event_version     BIGINT NOT NULL,
    aggregate_version BIGINT NOT NULL,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           MEDIUMTEXT,
    exact_payload     LONGTEXT COLLATE utf8mb4_bin,
    PRIMARY KEY (id, event_id),
    UNIQUE INDEX outbox_stream_events_version (aggregate_id, aggregate_type, aggregate_version),
    INDEX outbox_stream_events_find_id (event_id),
    INDEX outbox_stream_events_find_correlation (correlation_id(64)),
    INDEX outbox_stream_events_find_causation (causation_id(64))
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Held events that were discarded, in their place in the history. Cleanup leaves them.
CREATE TABLE IF NOT EXISTS outbox_events_discarded (
    id                BIGINT NOT NULL,
    event_id          CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type    VARBINARY(1020) NOT NULL,
    aggregate_id      VARBINARY(1020) NOT NULL,
    event_type        VARBINARY(1020) NOT NULL,
    payload           LONGTEXT NOT NULL,
    created_at        DATETIME(6) NOT NULL,
    published_at      DATETIME(6),
    topic             TEXT,
    event_version     BIGINT NOT NULL,
    aggregate_version BIGINT,
    correlation_id    TEXT,
    causation_id      TEXT,
    traceparent       TEXT,
    tracestate        TEXT,
    headers           MEDIUMTEXT,
    exact_payload     LONGTEXT COLLATE utf8mb4_bin,
    discarded_at      DATETIME(6) NOT NULL,
    reason            TEXT NOT NULL,
    PRIMARY KEY (id, event_id),
    INDEX outbox_events_discarded_find_id (event_id),
    INDEX outbox_events_discarded_find_key (aggregate_id, aggregate_type, id),
    INDEX outbox_events_discarded_find_correlation (correlation_id(64)),
    INDEX outbox_events_discarded_find_causation (causation_id(64))
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- The inbox rows that an event had when its group discarded it, with the '*'. Cleanup leaves them.
CREATE TABLE IF NOT EXISTS outbox_group_discards (
    consumer_group VARBINARY(255) NOT NULL,
    handler        VARBINARY(255) NOT NULL,
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    PRIMARY KEY (event_id, consumer_group, handler)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- What tells a relay's broker from another with the same names.
CREATE TABLE IF NOT EXISTS outbox_relay_targets (
    relay_id CHAR(36) CHARACTER SET ascii PRIMARY KEY,
    target   TEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- It has a row while Debezium owns outbox_events.
CREATE TABLE IF NOT EXISTS outbox_debezium (
    id          INT PRIMARY KEY,
    connector   VARCHAR(64) NOT NULL,
    binlog_file TEXT, -- the newest when the connector was last seen reading
    lost        BIGINT NOT NULL DEFAULT 0 -- 1 if that file has been purged
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Pending events that Debezium passed over, and of whose keys it has sent later ones.
CREATE TABLE IF NOT EXISTS outbox_overtaken_events (
    event_row BIGINT NOT NULL,
    event_id  CHAR(36) CHARACTER SET ascii NOT NULL,
    PRIMARY KEY (event_row, event_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- The groups whose inbox is here.
CREATE TABLE IF NOT EXISTS outbox_groups (
    consumer_group   VARBINARY(255) PRIMARY KEY,
    roster           BIGINT NOT NULL DEFAULT 0, -- rises with each change of its handlers or instances
    is_local         BIGINT NOT NULL DEFAULT 0, -- 1 if its broker is local:
    inherited        BIGINT NOT NULL DEFAULT 0, -- 1 if it may have run before it was recorded
    keep_inbox       BIGINT,
    caught_up_at     BIGINT, -- all that the broker had for it then is applied or stored
    unwanted         BIGINT NOT NULL DEFAULT 0,
    dead_letters     BIGINT NOT NULL DEFAULT 0,
    audit_id         CHAR(36) CHARACTER SET ascii, -- the one audit that is running
    audit_expires_at BIGINT NOT NULL DEFAULT 0,
    delivering       BIGINT NOT NULL DEFAULT 0, -- 1 while that audit holds the keys that have missing events
    prefetch         BIGINT NOT NULL DEFAULT 0, -- the highest that an instance has needed, which all then use
    shards           BIGINT, -- the number of queues that it reads, once the broker has said which it has
    wanted_shards    BIGINT, -- the number that an instance named last
    next_shards      BIGINT, -- queues for this number are being filled beside them
    former_shards    BIGINT, -- or those for this number have yet to be deleted
    resharded_at     BIGINT -- when the next ones were bound, or the former ones were left or deleted
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- A row for each type of event that a handler takes.
CREATE TABLE IF NOT EXISTS outbox_handlers (
    consumer_group VARBINARY(255) NOT NULL,
    handler        VARBINARY(255) NOT NULL,
    route          VARBINARY(1020) NOT NULL, -- both types in snake case
    aggregate_type VARBINARY(255) NOT NULL,
    event_type     VARBINARY(255) NOT NULL,
    recorded_at    BIGINT NOT NULL,
    bound_at       BIGINT, -- since then the broker has kept these events for the group
    absent_for     BIGINT NOT NULL DEFAULT 0, -- how long the group has run without it
    counted_at     BIGINT NOT NULL DEFAULT 0,
    retired_at     BIGINT, -- the row stays as long as its inbox rows, for a successor under another name
    PRIMARY KEY (consumer_group, handler, route)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Each set of handlers that an instance has had, as JSON pairs of handler and route.
CREATE TABLE IF NOT EXISTS outbox_handler_sets (
    consumer_group VARBINARY(255) NOT NULL,
    set_id         BIGINT NOT NULL,
    handlers       LONGTEXT NOT NULL,
    recorded_at    BIGINT NOT NULL,
    PRIMARY KEY (consumer_group, set_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- The running instances of each group.
CREATE TABLE IF NOT EXISTS outbox_consumers (
    id             CHAR(36) CHARACTER SET ascii PRIMARY KEY,
    consumer_group VARBINARY(255) NOT NULL,
    set_id         BIGINT NOT NULL,
    seen_at        BIGINT NOT NULL,
    idle_since     BIGINT, -- it had no delivery between these two times
    idle_at        BIGINT,
    serving_at     BIGINT -- when it last said that it can read shards
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Who reads each shard of a group that has several. The lease lasts while that instance is serving.
CREATE TABLE IF NOT EXISTS outbox_shards (
    consumer_group VARBINARY(255) NOT NULL,
    shards         BIGINT NOT NULL,
    shard          BIGINT NOT NULL,
    instance       CHAR(36) CHARACTER SET ascii,
    caught_up_at   BIGINT,
    PRIMARY KEY (consumer_group, shards, shard)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- Copies for handlers that no running instance has. Each holds its key for that handler alone.
CREATE TABLE IF NOT EXISTS outbox_kept_messages (
    id             BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    consumer_group VARBINARY(255) NOT NULL,
    handler        VARBINARY(255) NOT NULL,
    route          VARBINARY(1020) NOT NULL,
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type VARBINARY(255) NOT NULL,
    aggregate_id   VARBINARY(255) NOT NULL,
    event_type     VARBINARY(255) NOT NULL,
    kept_at        DATETIME(6) NOT NULL,
    envelope       LONGTEXT NOT NULL,
    payload        LONGBLOB NOT NULL,
    UNIQUE (event_id, consumer_group, handler),
    INDEX outbox_kept_messages_key (aggregate_id, aggregate_type, consumer_group, handler),
    INDEX outbox_kept_messages_handler (consumer_group, handler, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- The inbox lacks no row of this handler that was written after cleaned_through.
CREATE TABLE IF NOT EXISTS outbox_inbox_marks (
    consumer_group  VARBINARY(255) NOT NULL,
    handler         VARBINARY(255) NOT NULL,
    cleaned_through BIGINT NOT NULL,
    PRIMARY KEY (consumer_group, handler)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- How far each group is audited against each producer.
CREATE TABLE IF NOT EXISTS outbox_audits (
    consumer_group  VARBINARY(255) NOT NULL,
    producer        VARBINARY(255) NOT NULL,
    service         VARBINARY(1020) NOT NULL,
    checked_through BIGINT NOT NULL, -- a time of publishing, by the producer's clock
    checked         BIGINT NOT NULL, -- the events up to that time that were judged
    unvouched       BIGINT NOT NULL, -- and those that never can be
    missing         BIGINT NOT NULL,
    audited_at      BIGINT NOT NULL,
    deleted_through BIGINT, -- the last publication of an event that went before it was judged
    PRIMARY KEY (consumer_group, producer)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- What the audits have found. Times are by the producer's clock.
CREATE TABLE IF NOT EXISTS outbox_missing_events (
    consumer_group VARBINARY(255) NOT NULL,
    producer       VARBINARY(255) NOT NULL,
    event_row      BIGINT NOT NULL,
    event_id       CHAR(36) CHARACTER SET ascii NOT NULL,
    aggregate_type VARBINARY(255) NOT NULL,
    aggregate_id   VARBINARY(255) NOT NULL,
    event_type     VARBINARY(255) NOT NULL,
    created_at     BIGINT NOT NULL,
    published_at   BIGINT NOT NULL,
    PRIMARY KEY (consumer_group, producer, event_row),
    INDEX outbox_missing_events_key (aggregate_id, aggregate_type, consumer_group, producer, event_row)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

-- A new database starts with the default: archive after 7 days, and delete after 90.
INSERT IGNORE INTO outbox_retention (id, keep_published, keep_archived, archive, named)
SELECT 1, 604800000000, 7776000000000, 1, 0 FROM (SELECT 1) AS one
WHERE NOT EXISTS (SELECT 1 FROM outbox_schema);

-- The revision itself is raised when all is done.
INSERT IGNORE INTO outbox_revision (id, revision, database_id, upgraded, adopted_through)
SELECT 1, 1, UUID(),
    (SELECT COUNT(*) FROM outbox_schema),
    CASE WHEN NOT EXISTS (SELECT 1 FROM information_schema.table_constraints
        WHERE table_schema = DATABASE() AND constraint_name = 'outbox_events_key_is_utf8')
    THEN COALESCE((SELECT MAX(id) FROM outbox_events), (SELECT MAX(id) FROM outbox_events_archive), 0) END;

INSERT INTO outbox_schema (id, version, service) SELECT 1, 1, DATABASE() FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT exact_payload FROM outbox_events WHERE 1 = 0) AND NOT EXISTS (SELECT exact_payload FROM outbox_events_archive WHERE 1 = 0) ON DUPLICATE KEY UPDATE version = CASE WHEN outbox_schema.version > 1 THEN outbox_schema.version ELSE 1 END;
UPDATE outbox_revision SET revision = 2 WHERE revision < 2;

-- The indexes for operators' searches, built beside the writers. Those queue behind a build that waits
-- for an open transaction, so it gives up after a second. Then run this again.
SET @outbox_wait = @@lock_wait_timeout, SESSION lock_wait_timeout = 1;
SET @outbox_step = COALESCE((SELECT CAST(CONCAT('ALTER TABLE outbox_events ', GROUP_CONCAT('ADD INDEX ', name, ' (', head,
        IF(head LIKE 'c%' AND character_maximum_length > 64, '(64)', ''), tail, ')' ORDER BY name), ', LOCK = NONE') AS CHAR)
    FROM (SELECT 'outbox_events_find_id' AS name, 'event_id' AS head, '' AS tail
        UNION ALL SELECT 'outbox_events_find_key' AS name, 'aggregate_id' AS head, ', aggregate_type' AS tail
        UNION ALL SELECT 'outbox_events_find_correlation' AS name, 'correlation_id' AS head, '' AS tail
        UNION ALL SELECT 'outbox_events_find_causation' AS name, 'causation_id' AS head, '' AS tail) AS wanted
    JOIN information_schema.columns ON table_schema = DATABASE() AND table_name = 'outbox_events' AND CAST(column_name AS BINARY) = CAST(head AS BINARY)
    WHERE CAST(name AS BINARY) NOT IN (SELECT CAST(index_name AS BINARY) FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = 'outbox_events')), 'DO 0');
PREPARE outbox_step FROM @outbox_step;
EXECUTE outbox_step;
SET @outbox_step = COALESCE((SELECT CAST(CONCAT('ALTER TABLE outbox_events_archive ', GROUP_CONCAT('ADD INDEX ', name, ' (', head,
        IF(head LIKE 'c%' AND character_maximum_length > 64, '(64)', ''), tail, ')' ORDER BY name), ', LOCK = NONE') AS CHAR)
    FROM (SELECT 'outbox_events_archive_find_id' AS name, 'event_id' AS head, '' AS tail
        UNION ALL SELECT 'outbox_events_archive_find_correlation' AS name, 'correlation_id' AS head, '' AS tail
        UNION ALL SELECT 'outbox_events_archive_find_causation' AS name, 'causation_id' AS head, '' AS tail) AS wanted
    JOIN information_schema.columns ON table_schema = DATABASE() AND table_name = 'outbox_events_archive' AND CAST(column_name AS BINARY) = CAST(head AS BINARY)
    WHERE CAST(name AS BINARY) NOT IN (SELECT CAST(index_name AS BINARY) FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = 'outbox_events_archive')), 'DO 0');
PREPARE outbox_step FROM @outbox_step;
EXECUTE outbox_step;
SET @outbox_step = COALESCE((SELECT CAST(CONCAT('ALTER TABLE outbox_discards ', GROUP_CONCAT('ADD INDEX ', name, ' (', head,
        IF(head LIKE 'c%' AND character_maximum_length > 64, '(64)', ''), tail, ')' ORDER BY name), ', LOCK = NONE') AS CHAR)
    FROM (SELECT 'outbox_discards_find_key' AS name, 'aggregate_id' AS head, ', aggregate_type' AS tail) AS wanted
    JOIN information_schema.columns ON table_schema = DATABASE() AND table_name = 'outbox_discards' AND CAST(column_name AS BINARY) = CAST(head AS BINARY)
    WHERE CAST(name AS BINARY) NOT IN (SELECT CAST(index_name AS BINARY) FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = 'outbox_discards')), 'DO 0');
PREPARE outbox_step FROM @outbox_step;
EXECUTE outbox_step;
DEALLOCATE PREPARE outbox_step;
SET SESSION lock_wait_timeout = @outbox_wait;

