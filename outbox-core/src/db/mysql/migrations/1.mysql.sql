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
