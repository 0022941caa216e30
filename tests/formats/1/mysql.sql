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

INSERT INTO outbox_schema (id, version, service)
SELECT 1, 1, 'orders' FROM (SELECT 1) AS one WHERE NOT EXISTS (SELECT exact_payload FROM outbox_events WHERE 1 = 0)
ON DUPLICATE KEY UPDATE version = CASE WHEN outbox_schema.version > 1 THEN outbox_schema.version ELSE 1 END, service = 'orders';

-- The service's own table, and the rows.
CREATE TABLE effects (seq BIGINT AUTO_INCREMENT PRIMARY KEY, order_id TEXT, name TEXT);
INSERT INTO effects VALUES (1,'a','a1');
INSERT INTO effects VALUES (2,'p','p1');
INSERT INTO effects VALUES (3,'u','u1');
INSERT INTO outbox_consumer_runs VALUES ('stock',0);
INSERT INTO outbox_discards VALUES (1,'stock','01a2b3c3-2a3e-715d-8d21-8c8f4da403d0','Order','x','Changed','no such item','a test order','2025-01-01 19:10:42.574725','{\"attributes\":{\"aggregatetype\":\"Order\",\"correlationid\":\"request-7\",\"id\":\"01a2b3c3-2a3e-715d-8d21-8c8f4da403d0\",\"source\":\"orders\",\"specversion\":\"1.0\",\"subject\":\"x\",\"time\":\"2025-01-01T19:10:41.726957Z\",\"traceparent\":\"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\",\"tracestate\":\"shop=1\",\"type\":\"Changed\"},\"headers\":{\"tenant\":\"Ærø\'s\"}}','{\"key\":\"x\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}');
INSERT INTO outbox_events VALUES (2,'01a2b3c3-2942-743a-b108-85821016194b','Stock','a1','StockMoved','{\"name\":\"a1\"}','2025-01-01 19:10:41.481621',NULL,NULL,1,NULL,'request-7','01a2b3c3-28f8-71a3-b421-c4646467628e','00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1',NULL,NULL);
INSERT INTO outbox_events VALUES (3,'01a2b3c3-298a-7587-bb5e-f50551963982','Order','p','Changed','{\"key\":\"p\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:41.547175','2025-01-01 19:10:41.663319',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (4,'01a2b3c3-29b5-7348-9ae4-4b17714495ae','Stock','p1','StockMoved','{\"name\":\"p1\"}','2025-01-01 19:10:41.592578',NULL,NULL,1,NULL,'request-7','01a2b3c3-298a-7587-bb5e-f50551963982','00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1',NULL,NULL);
INSERT INTO outbox_events VALUES (5,'01a2b3c3-2a0d-7738-b32a-c97bf32e56bd','Order','u','Changed','{\"key\":\"u\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:41.684964',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (6,'01a2b3c3-2a29-742e-967b-1583b1b47d90','Stock','u1','StockMoved','{\"name\":\"u1\"}','2025-01-01 19:10:41.705781',NULL,NULL,1,NULL,'request-7','01a2b3c3-2a0d-7738-b32a-c97bf32e56bd','00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1',NULL,NULL);
INSERT INTO outbox_events VALUES (7,'01a2b3c3-2a3e-715d-8d21-8c8f4da403d0','Order','x','Changed','{\"key\":\"x\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:41.726957',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (8,'01a2b3c3-2aa5-77c4-81a2-8043e82cbdb2','Order','d','Changed','{\"key\":\"d\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:41.830501','2025-01-01 19:10:41.916408',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (9,'01a2b3c3-2b18-7352-b946-0e8b8492761a','Order','d','Changed','{\"key\":\"d\",\"n\":2,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:41.944712','2025-01-01 19:10:42.033209',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (10,'01a2b3c3-2b77-7289-9c7f-2bd17213867f','Order','r','Changed','{\"key\":\"r\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:42.039977','2025-01-01 19:10:42.122999',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (11,'0b65bf0d-0160-11f2-af97-02fc00000001','Order','t','Changed','{ \"number\": 1 }','2025-01-01 19:10:42.161122','2025-01-01 19:10:42.488452',NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO outbox_events VALUES (12,'01a2b3c3-2dd5-7793-a426-f333715eb61b','Order','n','Changed','{\"key\":\"n\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:42.646243',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (13,'01a2b3c3-2dd7-7166-8aa1-bdf68142cfba','Order','p','Changed','{\"key\":\"p\",\"n\":2,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:42.648143',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (14,'01a2b3c3-2dd9-70fb-b60f-ee1802b78bb3','Order','d','Changed','{\"key\":\"d\",\"n\":3,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2025-01-01 19:10:42.652114',NULL,NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_events VALUES (15,'0bb0eb1e-0160-11f2-af97-02fc00000001','Order','x','Changed','{\"n\": 2}','2025-01-01 19:10:42.653738',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO outbox_events_archive VALUES (1,'01a2b3c3-28f8-71a3-b421-c4646467628e','Order','a','Changed','{\"key\":\"a\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}','2024-12-22 19:10:42.000000','2024-12-22 19:10:42.000000',NULL,1,NULL,'request-7',NULL,'00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01','shop=1','{\"tenant\":\"Ærø\'s\"}',NULL);
INSERT INTO outbox_held_keys VALUES ('Stock','a1',2,'01a2b3c3-2942-743a-b108-85821016194b','stock.moved','unrouted',3,'no queue takes its topic','2025-01-01 19:10:41.545710','2025-01-01 19:10:42.890093');
INSERT INTO outbox_held_keys VALUES ('Stock','p1',4,'01a2b3c3-29b5-7348-9ae4-4b17714495ae','stock.moved','unrouted',0,'no queue takes its topic','2025-01-01 19:10:41.669836','2025-01-01 19:10:41.769836');
INSERT INTO outbox_held_keys VALUES ('Stock','u1',6,'01a2b3c3-2a29-742e-967b-1583b1b47d90','stock.moved','unrouted',0,'no queue takes its topic','2025-01-01 19:10:41.720465','2025-01-01 19:10:41.820465');
INSERT INTO outbox_parked_messages VALUES (2,'stock','01a2b3c3-2aa5-77c4-81a2-8043e82cbdb2','Order','d','Changed','dead',0,1,NULL,'move_stock','no such item','2025-01-01 19:10:41.848619',NULL,'{\"attributes\":{\"aggregatetype\":\"Order\",\"correlationid\":\"request-7\",\"id\":\"01a2b3c3-2aa5-77c4-81a2-8043e82cbdb2\",\"source\":\"orders\",\"specversion\":\"1.0\",\"subject\":\"d\",\"time\":\"2025-01-01T19:10:41.830501Z\",\"traceparent\":\"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\",\"tracestate\":\"shop=1\",\"type\":\"Changed\"},\"headers\":{\"tenant\":\"Ærø\'s\"}}','{\"key\":\"d\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}');
INSERT INTO outbox_parked_messages VALUES (3,'stock','01a2b3c3-2b18-7352-b946-0e8b8492761a','Order','d','Changed','waiting',0,0,NULL,NULL,NULL,'2025-01-01 19:10:41.971099',NULL,'{\"attributes\":{\"aggregatetype\":\"Order\",\"correlationid\":\"request-7\",\"id\":\"01a2b3c3-2b18-7352-b946-0e8b8492761a\",\"source\":\"orders\",\"specversion\":\"1.0\",\"subject\":\"d\",\"time\":\"2025-01-01T19:10:41.944712Z\",\"traceparent\":\"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\",\"tracestate\":\"shop=1\",\"type\":\"Changed\"},\"headers\":{\"tenant\":\"Ærø\'s\"}}','{\"key\":\"d\",\"n\":2,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}');
INSERT INTO outbox_parked_messages VALUES (4,'stock','01a2b3c3-2b77-7289-9c7f-2bd17213867f','Order','r','Changed','retrying',0,1,NULL,'move_stock','the depot is closed','2025-01-01 19:10:42.060407','2025-01-01 19:11:42.061603','{\"attributes\":{\"aggregatetype\":\"Order\",\"correlationid\":\"request-7\",\"id\":\"01a2b3c3-2b77-7289-9c7f-2bd17213867f\",\"source\":\"orders\",\"specversion\":\"1.0\",\"subject\":\"r\",\"time\":\"2025-01-01T19:10:42.039977Z\",\"traceparent\":\"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\",\"tracestate\":\"shop=1\",\"type\":\"Changed\"},\"headers\":{\"tenant\":\"Ærø\'s\"}}','{\"key\":\"r\",\"n\":1,\"note\":\"it\'s 长😀 \\\\ \\\"\\u0000\"}');
INSERT INTO outbox_parked_messages VALUES (5,'stock','0b65bf0d-0160-11f2-af97-02fc00000001','Order','t','Changed','too_new',0,0,NULL,'move_stock','Changed version 2 is newer than version 1, which this program knows: deploy one that knows it','2025-01-01 19:10:42.442015','2025-01-01 19:11:42.442893','{\"attributes\":{\"aggregatetype\":\"Order\",\"eventversion\":\"2\",\"id\":\"0b65bf0d-0160-11f2-af97-02fc00000001\",\"source\":\"orders\",\"specversion\":\"1.0\",\"subject\":\"t\",\"time\":\"2025-01-01T19:10:42.161122Z\",\"type\":\"Changed\"},\"headers\":{}}','{ \"number\": 1 }');
INSERT INTO outbox_relays VALUES ('01a2b3c3-289a-7278-8a10-bfaf713a514c','poll','local:',1,'2025-01-01 19:10:41.348592','2025-01-01 19:10:48.348592');
INSERT INTO processed_events VALUES ('stock','move_stock','01a2b3c3-28f8-71a3-b421-c4646467628e','2025-01-01 19:10:41.473240',NULL);
INSERT INTO processed_events VALUES ('stock','move_stock','01a2b3c3-298a-7587-bb5e-f50551963982','2025-01-01 19:10:41.577035',NULL);
INSERT INTO processed_events VALUES ('stock','move_stock','01a2b3c3-2a0d-7738-b32a-c97bf32e56bd','2025-01-01 19:10:41.704723',NULL);
INSERT INTO processed_events VALUES ('stock','*','01a2b3c3-2a3e-715d-8d21-8c8f4da403d0','2025-01-01 19:10:42.575327',NULL);
UPDATE outbox_leases SET relay_id = '01a2b3c3-289a-7278-8a10-bfaf713a514c';
