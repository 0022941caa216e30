-- Event n has the id n. Four in a row make a chain, with one key and one correlation id.
CREATE FUNCTION uuid_of(n int) RETURNS uuid LANGUAGE sql IMMUTABLE AS $$ SELECT lpad(to_hex(n), 32, '0')::uuid $$;

-- The last 100,000 are pending, and their keys are held.
INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, correlation_id, causation_id, published_at)
SELECT uuid_of(n), 'Order', n / 4, 'OrderChanged', ('{"note":"' || repeat('x', 100) || '"}')::json, 'request-' || n / 4,
    CASE WHEN n % 4 > 0 THEN uuid_of(n - 1) END, CASE WHEN n < 900000 THEN now() - interval '1 hour' END
FROM generate_series(0, 999999) n;

INSERT INTO outbox_held_keys (aggregate_type, aggregate_id, event_row, event_id, topic, cause, attempts, last_error, held_at, retry_at)
SELECT 'Order', n / 4, n + 1, uuid_of(n), 'order.changed', 'refused', 3, 'the queue is full', now(), now()
FROM generate_series(900000, 999999, 4) n;

INSERT INTO outbox_scheduled_events (id, name, due_at, scheduled_at, event_id, aggregate_type, aggregate_id, event_type, payload, event_version)
SELECT md5(n::text)::uuid, 'reminder', 4000000000000000 + n, 0, uuid_of(3000000 + n), 'Order', n, 'OrderChanged', '{}', 1
FROM generate_series(0, 99999) n;

INSERT INTO processed_events (consumer_group, handler, event_id)
SELECT 'reports', 'count', uuid_of(n) FROM generate_series(0, 999999) n;

-- These came from another service. Each key's first is dead, of one of 20 errors.
CREATE VIEW received AS
SELECT n, '{"attributes":{"correlationid":"import-' || n / 4 || '","source":"stock"},"headers":{}}' AS envelope
FROM generate_series(1000000, 2999999) n;

INSERT INTO outbox_parked_messages
    (consumer_group, event_id, aggregate_type, aggregate_id, event_type, state, attempts, handler, last_error, envelope, payload)
SELECT 'billing', uuid_of(n), 'Item', n / 4, 'ItemSold', CASE n % 4 WHEN 0 THEN 'dead' ELSE 'waiting' END, CASE n % 4 WHEN 0 THEN 10 ELSE 0 END,
    CASE n % 4 WHEN 0 THEN 'charge' END, CASE n % 4 WHEN 0 THEN 'error ' || n / 4 % 20 END, envelope, '{"cents":900}'
FROM received WHERE n < 2000000;

INSERT INTO outbox_discards (consumer_group, event_id, aggregate_type, aggregate_id, event_type, last_error, reason, envelope, payload)
SELECT 'billing', uuid_of(n), 'Item', n / 4, 'ItemSold', 'no such item', 'a test', envelope, '{"cents":900}'
FROM received WHERE n >= 2000000;
