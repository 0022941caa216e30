CREATE TABLE outbox_events (
    id bigint NOT NULL,
    aggregate_type character varying(100) NOT NULL,
    aggregate_id text NOT NULL,
    event_type text NOT NULL,
    payload jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT now(),
    published_at timestamp with time zone,
    tries integer DEFAULT 0 NOT NULL,
    topic text,
    event_version bigint DEFAULT 1 NOT NULL,
    aggregate_version bigint,
    correlation_id text,
    causation_id text,
    traceparent text,
    tracestate text,
    headers json,
    event_id uuid DEFAULT gen_random_uuid(),
    exact_payload json
);
CREATE SEQUENCE outbox_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE outbox_events_id_seq OWNED BY outbox_events.id;
ALTER TABLE ONLY outbox_events ALTER COLUMN id SET DEFAULT nextval('outbox_events_id_seq'::regclass);
ALTER TABLE outbox_events
    ADD CONSTRAINT outbox_events_names_within_255_bytes_and_time_finite CHECK (((octet_length((aggregate_type)::text) <= 255) AND (octet_length(aggregate_id) <= 255) AND (octet_length(event_type) <= 255) AND isfinite(created_at))) NOT VALID;
ALTER TABLE ONLY outbox_events
    ADD CONSTRAINT outbox_events_pkey PRIMARY KEY (id);
ALTER TABLE outbox_events
    ADD CONSTRAINT outbox_events_required_columns_not_null CHECK (((event_id IS NOT NULL) AND (aggregate_type IS NOT NULL) AND (aggregate_id IS NOT NULL) AND (event_type IS NOT NULL) AND (payload IS NOT NULL) AND (created_at IS NOT NULL))) NOT VALID;
CREATE INDEX outbox_events_pending ON outbox_events USING btree (((id - 0))) WHERE (published_at IS NULL);
CREATE INDEX outbox_events_pending_hand_made ON outbox_events USING btree (created_at) WHERE (published_at IS NULL);
CREATE INDEX outbox_events_pending_key ON outbox_events USING btree (aggregate_id, aggregate_type, ((id + 0))) WHERE (published_at IS NULL);
CREATE INDEX outbox_events_published ON outbox_events USING btree (published_at) WHERE (published_at IS NOT NULL);
