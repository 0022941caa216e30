
-- Outbox tables, format 2, for PostgreSQL. It only adds, and is safe to run again.
-- Times and durations in integer columns are microseconds, and those times count from 1970.

SELECT pg_advisory_xact_lock(122550255775608);
SET LOCAL client_min_messages = warning;

-- The format of these tables. outbox_schema.version is the oldest format whose programs can work here.
CREATE TABLE IF NOT EXISTS outbox_revision (
    id              integer PRIMARY KEY CHECK (id = 1),
    revision        bigint NOT NULL,
    database_id     uuid NOT NULL,
    upgraded        bigint NOT NULL, -- 1 if programs of format 1, which record no deletions, may have worked here; 2 once none runs
    adopted_through bigint -- the last id that an adopted outbox_events had
);

-- What becomes of published events. With no row, nothing does.
CREATE TABLE IF NOT EXISTS outbox_retention (
    id             integer PRIMARY KEY CHECK (id = 1),
    keep_published bigint NOT NULL,
    keep_archived  bigint NOT NULL,
    archive        bigint NOT NULL,
    named          bigint NOT NULL -- 0 for the default, which leaves adopted rows and values in other columns alone
);

-- How far cleanup has deleted each type of event.
CREATE TABLE IF NOT EXISTS outbox_deletions (
    aggregate_type    text COLLATE "C" NOT NULL,
    event_type        text COLLATE "C" NOT NULL,
    last_row          bigint NOT NULL,
    last_published_at bigint NOT NULL,
    last_lost_row     bigint, -- the last that outbox_stream_events does not have
    PRIMARY KEY (aggregate_type, event_type)
);

-- Events that wait for their time. A relay then moves them to outbox_events.
CREATE TABLE IF NOT EXISTS outbox_scheduled_events (
    id                uuid NOT NULL, -- a hash of the key and the name
    name              text COLLATE "C" NOT NULL,
    due_at            bigint NOT NULL,
    scheduled_at      bigint NOT NULL,
    event_id          uuid NOT NULL,
    aggregate_type    text COLLATE "C" NOT NULL,
    aggregate_id      text COLLATE "C" NOT NULL,
    event_type        text COLLATE "C" NOT NULL,
    payload           json NOT NULL,
    topic             text,
    event_version     bigint NOT NULL,
    aggregate_version bigint,
    correlation_id    text,
    causation_id      text,
    traceparent       text,
    tracestate        text,
    headers           json,
    exact_payload     json,
    PRIMARY KEY (id)
);
CREATE INDEX IF NOT EXISTS outbox_scheduled_events_due
    ON outbox_scheduled_events (due_at, event_id);
CREATE INDEX IF NOT EXISTS outbox_scheduled_events_key
    ON outbox_scheduled_events (aggregate_id, aggregate_type);

-- A row for each event-sourced aggregate. Its snapshot can be set to NULL at any time.
CREATE TABLE IF NOT EXISTS outbox_streams (
    aggregate_type   text COLLATE "C" NOT NULL,
    aggregate_id     text COLLATE "C" NOT NULL,
    version          bigint NOT NULL,
    snapshot         text,
    snapshot_version bigint,
    snapshot_code    bigint, -- a hash of the code that made it
    PRIMARY KEY (aggregate_id, aggregate_type)
);

-- The events of those aggregates, as they were in outbox_events. They are the state, so nothing deletes them.
CREATE TABLE IF NOT EXISTS outbox_stream_events (
    id                bigint NOT NULL,
    event_id          uuid NOT NULL,
    aggregate_type    text COLLATE "C" NOT NULL,
    aggregate_id      text COLLATE "C" NOT NULL,
    event_type        text COLLATE "C" NOT NULL,
    payload           json NOT NULL,
    created_at        timestamptz NOT NULL,
    published_at      timestamptz,
    topic             text,
    event_version     bigint NOT NULL,
    aggregate_version bigint NOT NULL,
    correlation_id    text,
    causation_id      text,
    traceparent       text,
    tracestate        text,
    headers           json,
    exact_payload     json,
    PRIMARY KEY (id, event_id)
);
CREATE UNIQUE INDEX IF NOT EXISTS outbox_stream_events_version
    ON outbox_stream_events (aggregate_id, aggregate_type, aggregate_version);

-- Held events that were discarded, in their place in the history. Cleanup leaves them.
CREATE TABLE IF NOT EXISTS outbox_events_discarded (
    id                bigint NOT NULL,
    event_id          uuid NOT NULL,
    aggregate_type    text COLLATE "C" NOT NULL,
    aggregate_id      text COLLATE "C" NOT NULL,
    event_type        text COLLATE "C" NOT NULL,
    payload           json NOT NULL,
    created_at        timestamptz NOT NULL,
    published_at      timestamptz,
    topic             text,
    event_version     bigint NOT NULL,
    aggregate_version bigint,
    correlation_id    text,
    causation_id      text,
    traceparent       text,
    tracestate        text,
    headers           json,
    exact_payload     json,
    discarded_at      timestamptz NOT NULL,
    reason            text NOT NULL,
    PRIMARY KEY (id, event_id)
);

-- The inbox rows that an event had when its group discarded it, with the '*'. Cleanup leaves them.
CREATE TABLE IF NOT EXISTS outbox_group_discards (
    consumer_group text COLLATE "C" NOT NULL,
    handler        text COLLATE "C" NOT NULL,
    event_id       uuid NOT NULL,
    PRIMARY KEY (event_id, consumer_group, handler)
);

-- What tells a relay's broker from another with the same names.
CREATE TABLE IF NOT EXISTS outbox_relay_targets (
    relay_id uuid PRIMARY KEY,
    target   text NOT NULL
);

-- Pending events that Debezium passed over, and of whose keys it has sent later ones.
CREATE TABLE IF NOT EXISTS outbox_overtaken_events (
    event_row bigint NOT NULL,
    event_id  uuid NOT NULL,
    PRIMARY KEY (event_row, event_id)
);

-- The groups whose inbox is here.
CREATE TABLE IF NOT EXISTS outbox_groups (
    consumer_group   text COLLATE "C" PRIMARY KEY,
    roster           bigint NOT NULL DEFAULT 0, -- rises with each change of its handlers or instances
    is_local         bigint NOT NULL DEFAULT 0, -- 1 if its broker is local:
    inherited        bigint NOT NULL DEFAULT 0, -- 1 if it may have run before it was recorded
    keep_inbox       bigint,
    caught_up_at     bigint, -- all that the broker had for it then is applied or stored
    unwanted         bigint NOT NULL DEFAULT 0,
    dead_letters     bigint NOT NULL DEFAULT 0,
    audit_id         uuid, -- the one audit that is running
    audit_expires_at bigint NOT NULL DEFAULT 0,
    delivering       bigint NOT NULL DEFAULT 0, -- 1 while that audit holds the keys that have missing events
    prefetch         bigint NOT NULL DEFAULT 0, -- the highest that an instance has needed, which all then use
    shards           bigint, -- the number of queues that it reads, once the broker has said which it has
    wanted_shards    bigint, -- the number that an instance named last
    next_shards      bigint, -- queues for this number are being filled beside them
    former_shards    bigint, -- or those for this number have yet to be deleted
    resharded_at     bigint -- when the next ones were bound, or the former ones were left or deleted
);

-- A row for each type of event that a handler takes.
CREATE TABLE IF NOT EXISTS outbox_handlers (
    consumer_group text COLLATE "C" NOT NULL,
    handler        text COLLATE "C" NOT NULL,
    route          text COLLATE "C" NOT NULL, -- both types in snake case
    aggregate_type text COLLATE "C" NOT NULL,
    event_type     text COLLATE "C" NOT NULL,
    recorded_at    bigint NOT NULL,
    bound_at       bigint, -- since then the broker has kept these events for the group
    absent_for     bigint NOT NULL DEFAULT 0, -- how long the group has run without it
    counted_at     bigint NOT NULL DEFAULT 0,
    retired_at     bigint, -- the row stays as long as its inbox rows, for a successor under another name
    PRIMARY KEY (consumer_group, handler, route)
);

-- Each set of handlers that an instance has had, as JSON pairs of handler and route.
CREATE TABLE IF NOT EXISTS outbox_handler_sets (
    consumer_group text COLLATE "C" NOT NULL,
    set_id         bigint NOT NULL,
    handlers       text NOT NULL,
    recorded_at    bigint NOT NULL,
    PRIMARY KEY (consumer_group, set_id)
);

-- The running instances of each group.
CREATE TABLE IF NOT EXISTS outbox_consumers (
    id             uuid PRIMARY KEY,
    consumer_group text COLLATE "C" NOT NULL,
    set_id         bigint NOT NULL,
    seen_at        bigint NOT NULL,
    idle_since     bigint, -- it had no delivery between these two times
    idle_at        bigint,
    serving_at     bigint -- when it last said that it can read shards
);

-- Who reads each shard of a group that has several. The lease lasts while that instance is serving.
CREATE TABLE IF NOT EXISTS outbox_shards (
    consumer_group text COLLATE "C" NOT NULL,
    shards         bigint NOT NULL,
    shard          bigint NOT NULL,
    instance       uuid,
    caught_up_at   bigint,
    PRIMARY KEY (consumer_group, shards, shard)
);

-- Copies for handlers that no running instance has. Each holds its key for that handler alone.
CREATE TABLE IF NOT EXISTS outbox_kept_messages (
    id             bigint GENERATED BY DEFAULT AS IDENTITY (CACHE 1) PRIMARY KEY,
    consumer_group text COLLATE "C" NOT NULL,
    handler        text COLLATE "C" NOT NULL,
    route          text COLLATE "C" NOT NULL,
    event_id       uuid NOT NULL,
    aggregate_type text COLLATE "C" NOT NULL,
    aggregate_id   text COLLATE "C" NOT NULL,
    event_type     text COLLATE "C" NOT NULL,
    kept_at        timestamptz NOT NULL,
    envelope       text NOT NULL,
    payload        bytea NOT NULL,
    UNIQUE (event_id, consumer_group, handler)
);
CREATE INDEX IF NOT EXISTS outbox_kept_messages_key
    ON outbox_kept_messages (aggregate_id, aggregate_type, consumer_group, handler);
CREATE INDEX IF NOT EXISTS outbox_kept_messages_handler
    ON outbox_kept_messages (consumer_group, handler, id);

-- The inbox lacks no row of this handler that was written after cleaned_through.
CREATE TABLE IF NOT EXISTS outbox_inbox_marks (
    consumer_group  text COLLATE "C" NOT NULL,
    handler         text COLLATE "C" NOT NULL,
    cleaned_through bigint NOT NULL,
    PRIMARY KEY (consumer_group, handler)
);

-- How far each group is audited against each producer.
CREATE TABLE IF NOT EXISTS outbox_audits (
    consumer_group  text COLLATE "C" NOT NULL,
    producer        text COLLATE "C" NOT NULL,
    service         text COLLATE "C" NOT NULL,
    checked_through bigint NOT NULL, -- a time of publishing, by the producer's clock
    checked         bigint NOT NULL, -- the events up to that time that were judged
    unvouched       bigint NOT NULL, -- and those that never can be
    missing         bigint NOT NULL,
    audited_at      bigint NOT NULL,
    deleted_through bigint, -- the last publication of an event that went before it was judged
    PRIMARY KEY (consumer_group, producer)
);

-- What the audits have found. Times are by the producer's clock.
CREATE TABLE IF NOT EXISTS outbox_missing_events (
    consumer_group text COLLATE "C" NOT NULL,
    producer       text COLLATE "C" NOT NULL,
    event_row      bigint NOT NULL,
    event_id       uuid NOT NULL,
    aggregate_type text COLLATE "C" NOT NULL,
    aggregate_id   text COLLATE "C" NOT NULL,
    event_type     text COLLATE "C" NOT NULL,
    created_at     bigint NOT NULL,
    published_at   bigint NOT NULL,
    PRIMARY KEY (consumer_group, producer, event_row)
);
CREATE INDEX IF NOT EXISTS outbox_missing_events_key
    ON outbox_missing_events (aggregate_id, aggregate_type, consumer_group, producer, event_row);

-- As outbox_enter_inbox, and it also stops at what an alternative has applied, at a copy that is kept
-- for the handler, and at a key that an audit holds. It passes over copies of the routes in_lacking,
-- and over parked messages up to the row in_after.
CREATE OR REPLACE FUNCTION outbox_enter_inbox_2(
    in_group text, in_handler text, in_event uuid, in_type text, in_id text, in_parked bigint,
    key_lock bigint, lock_wait_ms text, evict_ms text, in_alternatives text[], in_lacking text[], in_after bigint
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    setting text;
BEGIN
    setting := set_config('lock_timeout', lock_wait_ms, true);
    setting := set_config('statement_timeout', evict_ms, true);
    setting := set_config('idle_in_transaction_session_timeout', evict_ms, true);
    IF NOT pg_try_advisory_xact_lock(key_lock) THEN
        RETURN false;
    END IF;
    INSERT INTO processed_events (consumer_group, handler, event_id)
    SELECT in_group, in_handler, in_event
    WHERE in_parked IS NOT DISTINCT FROM (
            SELECT CASE set_aside WHEN 0 THEN id END FROM outbox_parked_messages
            WHERE aggregate_id = in_id AND aggregate_type = in_type AND consumer_group = in_group AND id + 0 > in_after
            ORDER BY set_aside, id LIMIT 1)
        AND in_parked IS NOT DISTINCT FROM (
            SELECT id FROM outbox_parked_messages WHERE event_id = in_event AND consumer_group = in_group)
        AND NOT EXISTS (
            SELECT FROM processed_events WHERE event_id = in_event AND consumer_group = in_group
                AND (handler = '*' OR handler = ANY (in_alternatives)))
        AND NOT EXISTS (
            SELECT FROM outbox_kept_messages k
            WHERE aggregate_id = in_id AND aggregate_type = in_type
                AND consumer_group || '' = in_group AND handler = in_handler AND route <> ALL (in_lacking)
                AND (SELECT id FROM outbox_parked_messages
                     WHERE event_id = k.event_id AND consumer_group = in_group) IS NULL)
        AND NOT EXISTS (
            SELECT FROM outbox_missing_events
            WHERE aggregate_id = in_id AND aggregate_type = in_type AND consumer_group || '' = in_group
                AND (SELECT delivering = 1 AND audit_expires_at > date_part('epoch', clock_timestamp()) * 1000000
                     FROM outbox_groups WHERE consumer_group = in_group))
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

-- The same checks for many events, with a row for each: whether it is done, its key's oldest parked message, its own
-- parked row, and whether its key waits. An event whose key is NULL has only those of the event itself.
CREATE OR REPLACE FUNCTION outbox_find_obstacles(
    in_group text, in_handler text, in_events uuid[], in_types text[], in_ids text[], in_afters bigint[],
    in_alternatives text[], in_lacking text[], in_may_wait boolean
) RETURNS TABLE (done bigint, head bigint, own bigint, waits bigint) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT
        (SELECT 1::bigint FROM processed_events WHERE event_id = e.event AND consumer_group = in_group
            AND (handler || '' = ANY (in_alternatives || in_handler || '*'::text)) LIMIT 1),
        CASE WHEN e.key IS NOT NULL AND e.any_parked THEN (
            SELECT CASE set_aside WHEN 0 THEN id END FROM outbox_parked_messages
            WHERE aggregate_id = e.key AND aggregate_type = e.type AND consumer_group = in_group AND id + 0 > e.after
            ORDER BY set_aside, id LIMIT 1) END,
        CASE WHEN e.any_parked THEN (SELECT id FROM outbox_parked_messages WHERE event_id = e.event AND consumer_group = in_group) END,
        CASE WHEN e.may_wait AND e.key IS NOT NULL THEN COALESCE(
            (SELECT 1::bigint FROM outbox_kept_messages k
             WHERE aggregate_id = e.key AND aggregate_type = e.type
                AND consumer_group || '' = in_group AND handler = in_handler AND route <> ALL (in_lacking)
                AND (SELECT id FROM outbox_parked_messages
                     WHERE event_id = k.event_id AND consumer_group = in_group) IS NULL LIMIT 1),
            (SELECT 1::bigint FROM outbox_missing_events
             WHERE aggregate_id = e.key AND aggregate_type = e.type AND consumer_group || '' = in_group
                AND (SELECT delivering = 1 AND audit_expires_at > date_part('epoch', clock_timestamp()) * 1000000
                     FROM outbox_groups WHERE consumer_group = in_group) LIMIT 1)) END
    -- These tables are mostly empty, and one look at each then saves one for each event.
    FROM (SELECT *, (SELECT MAX(id) FROM outbox_parked_messages) IS NOT NULL AS any_parked,
            in_may_wait AND ((SELECT MAX(id) FROM outbox_kept_messages) IS NOT NULL
                OR (SELECT delivering = 1 FROM outbox_groups WHERE consumer_group = in_group)) AS may_wait
        FROM unnest(in_events, in_types, in_ids, in_afters) WITH ORDINALITY AS u (event, type, key, after, place)) AS e
    ORDER BY e.place;
END
$$;

-- A parked message or an inbox row that a policy hid would let an event pass. The setting ends with the call.
ALTER FUNCTION outbox_enter_inbox SET row_security = off;
ALTER FUNCTION outbox_enter_inbox_2 SET row_security = off;
ALTER FUNCTION outbox_find_obstacles SET row_security = off;

-- What about the tables would lose or reorder events, with its cure, or NULL. Any role may ask.
CREATE OR REPLACE FUNCTION outbox_flaw(events regclass) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET jit = off AS $$
DECLARE
    ids text;
    flaw text;
    given bigint;
    newest record;
BEGIN
    IF events IS DISTINCT FROM to_regclass('outbox_events') THEN
        RETURN 'they have moved to another schema, where their ids are not checked: apply the SQL of `outbox migrate --print` there';
    END IF;
    ids := pg_get_serial_sequence('outbox_events', 'id');
    SELECT format('%s is UNLOGGED, so a crash resets it. As its owner, run: ALTER %s %I.%I SET LOGGED',
        relname, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, current_schema(), relname)
    INTO flaw FROM pg_class WHERE relpersistence = 'u' AND oid IN (
        events, ids::regclass, to_regclass('outbox_events_archive'), to_regclass('outbox_parked_messages'),
        to_regclass('outbox_kept_messages'), to_regclass('outbox_handlers'), to_regclass('outbox_deletions'),
        to_regclass('outbox_scheduled_events'), to_regclass('outbox_streams'), to_regclass('outbox_stream_events'),
        (SELECT attrelid FROM pg_attribute WHERE attrelid = to_regclass('processed_events') AND attname = 'outbox_marker'))
    ORDER BY relkind = 'S' LIMIT 1;
    IF flaw IS NOT NULL OR ids IS NULL THEN
        RETURN flaw;
    END IF;
    IF EXISTS (SELECT FROM pg_sequence WHERE seqrelid = ids::regclass AND (seqcache > 1 OR seqincrement < 0 OR seqcycle)) THEN
        RETURN format('the sequence %s does not give ids in order. As its owner, run: ALTER SEQUENCE %1$s CACHE 1 INCREMENT 1 NO CYCLE', ids);
    END IF;
    -- The rows are read first, so that the sequence has every id that a writer has committed.
    SELECT * INTO newest FROM (
        (SELECT id, created_at FROM outbox_events ORDER BY id DESC LIMIT 1) UNION ALL
        (SELECT id, created_at FROM outbox_events_archive ORDER BY id DESC LIMIT 1)) AS last ORDER BY id DESC LIMIT 1;
    EXECUTE format('SELECT last_value - (NOT is_called)::int FROM %s', ids) INTO given;
    IF newest.id IS NULL OR newest.id <= given THEN
        RETURN NULL;
    END IF;
    flaw := format('the sequence %s is behind the stored events, as after a move by logical replication, '
        'so new events would go before older ones. As its owner, run: ', ids);
    -- Among writers that ran side by side, the highest id need not have the latest time.
    SELECT GREATEST(newest.created_at, MAX(created_at)) INTO newest.created_at
    FROM (SELECT created_at FROM outbox_events WHERE id > given ORDER BY id DESC LIMIT 1000) AS last;
    -- Pending rows that got such ids move behind the others. No writer can add one meanwhile.
    RETURN flaw || format(
        'UPDATE %I.outbox_events SET id = id + %s WHERE id <= %s AND published_at IS NULL AND created_at > %L; '
        'SELECT setval(%L, GREATEST(%s, nextval(%5$L)))',
        current_schema(), newest.id, given, newest.created_at, ids, newest.id + given);
END
$$;

-- Refuses ids from a sequence that is behind the rows, whichever program inserts. Rows that bring their own pass.
CREATE OR REPLACE FUNCTION outbox_check_ids() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    ids regclass;
    later bigint;
BEGIN
    IF TG_RELID IS DISTINCT FROM to_regclass('outbox_events') THEN
        RETURN NULL;
    END IF;
    ids := pg_get_serial_sequence('outbox_events', 'id');
    IF current_setting('transaction_isolation') = 'serializable' THEN
        -- Reading where other writers insert would make any two of them conflict.
        SELECT id INTO later FROM (SELECT id FROM outbox_events WHERE published_at IS NOT NULL
            ORDER BY published_at DESC LIMIT 1) AS sent WHERE id > pg_sequence_last_value(ids);
    ELSE
        SELECT id INTO later FROM outbox_events WHERE id > (SELECT pg_sequence_last_value(ids)) ORDER BY id LIMIT 1;
    END IF;
    IF later IS NULL THEN
        SELECT id INTO later FROM outbox_events_archive WHERE id > (SELECT pg_sequence_last_value(ids)) ORDER BY id LIMIT 1;
    END IF;
    IF later IS NOT NULL THEN
        IF EXISTS (SELECT FROM inserted WHERE id <= pg_sequence_last_value(ids)) THEN
            -- To a consumer, an error of this class is no fault of the event in hand.
            RAISE system_error USING MESSAGE = COALESCE(outbox_flaw(TG_RELID), 'the sequence of outbox_events was behind: try again');
        END IF;
    END IF;
    RETURN NULL;
END
$$;

DO $$
DECLARE
    home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'outbox_events'::regclass);
BEGIN
    -- They run as their owner, so no table of the caller's may stand in for ours.
    EXECUTE format('ALTER FUNCTION outbox_flaw SET search_path = %s, pg_temp', home);
    EXECUTE format('ALTER FUNCTION outbox_check_ids SET search_path = %s, pg_temp', home);
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'outbox_events'::regclass AND tgfoid = 'outbox_check_ids'::regproc) THEN
        DROP TRIGGER IF EXISTS outbox_check_ids ON outbox_events;
        CREATE TRIGGER outbox_check_ids AFTER INSERT ON outbox_events REFERENCING NEW TABLE AS inserted
            FOR EACH STATEMENT EXECUTE FUNCTION outbox_check_ids();
    END IF;
END
$$;
GRANT EXECUTE ON FUNCTION outbox_flaw TO PUBLIC;

-- The statements that would build the indexes which operators' searches lack. Nothing else needs those.
-- A writer pays only for a correlation id or a cause, since an event enters the others when it is published.
-- A condition that always holds hides an index from other statements. Long ids are indexed by their start.
-- The statements name their schema, so whoever runs them needs no setting for the session.
CREATE OR REPLACE FUNCTION outbox_lacking_indexes() RETURNS TABLE (on_table regclass, statement text)
LANGUAGE sql STABLE AS $$
    WITH histories (name) AS (VALUES ('outbox_events_archive'), ('outbox_events_discarded'), ('outbox_stream_events')),
    wanted (name, purpose, definition) AS (
        VALUES
            ('outbox_events', 'id', '(event_id) WHERE published_at IS NOT NULL AND event_id IS NOT NULL'),
            ('outbox_events', 'key', '(aggregate_id, aggregate_type, (id + 0)) WHERE published_at IS NOT NULL AND aggregate_id IS NOT NULL'),
            ('outbox_events_discarded', 'key', '(aggregate_id, aggregate_type, id)'),
            ('outbox_discards', 'key', '(aggregate_id, aggregate_type, id)'),
            ('outbox_parked_messages', 'tried', '(id) WHERE state <> ''waiting'' AND attempts >= 0'),
            ('outbox_parked_messages', 'dead', '(id) WHERE state = ''dead'' AND attempts >= 0')
        UNION ALL SELECT name, 'id', '(event_id)' FROM histories
        UNION ALL SELECT name, link, format('(substr(%s_id, 1, 100)) WHERE %1$s_id IS NOT NULL', link)
        FROM (TABLE histories UNION ALL VALUES ('outbox_events')) AS events, (VALUES ('correlation'), ('causation')) AS links (link)
        UNION ALL SELECT name, 'correlation', format('(%s) WHERE %1$s <> %L',
            'substr(split_part(split_part(envelope, ''"correlationid":"'', 2), ''"'', 1), 1, 100)', '')
        FROM (VALUES ('outbox_parked_messages'), ('outbox_discards')) AS messages (name))
    SELECT to_regclass(name), step FROM wanted
    LEFT JOIN pg_index ON indexrelid = to_regclass(name || '_find_' || purpose),
    LATERAL (VALUES
        -- A build that was cut short leaves an index that is not valid.
        (1, 'DROP INDEX CONCURRENTLY ' || (pg_identify_object('pg_class'::regclass, indexrelid, 0)).identity),
        (2, format('CREATE INDEX CONCURRENTLY %s_find_%s ON %s %s', name, purpose,
            (pg_identify_object('pg_class'::regclass, to_regclass(name), 0)).identity, definition))) AS steps (place, step)
    WHERE indisvalid IS NOT TRUE AND step IS NOT NULL ORDER BY name, purpose, place
$$;
GRANT EXECUTE ON FUNCTION outbox_lacking_indexes TO PUBLIC;

-- Inside a transaction a build stops the table's writers, so only small tables get their indexes here.
DO $$
DECLARE
    step text;
BEGIN
    FOR step IN SELECT statement FROM outbox_lacking_indexes() WHERE pg_relation_size(on_table) < 1000000 LOOP
        EXECUTE replace(step, ' CONCURRENTLY', '');
    END LOOP;
END
$$;

-- A new database starts with the default: archive after 7 days, and delete after 90.
INSERT INTO outbox_retention (id, keep_published, keep_archived, archive, named)
SELECT 1, 604800000000, 7776000000000, 1, 0 FROM (SELECT 1) AS one
WHERE NOT EXISTS (SELECT 1 FROM outbox_schema)
ON CONFLICT DO NOTHING;

-- The revision itself is raised when all is done.
INSERT INTO outbox_revision (id, revision, database_id, upgraded, adopted_through)
SELECT 1, 1, gen_random_uuid(),
    (SELECT COUNT(*) FROM outbox_schema),
    CASE WHEN EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = 'outbox_events'::regclass AND conname = 'outbox_events_required_columns_not_null')
    THEN COALESCE((SELECT MAX(id) FROM outbox_events), (SELECT MAX(id) FROM outbox_events_archive), 0) END
ON CONFLICT DO NOTHING;
