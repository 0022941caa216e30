//! Adopting a table on PostgreSQL.

use super::Postgres;
use super::migrating::home;
use crate::db::catalog::{Adopting, Kind, Lock, Table};
use crate::db::migrating::SchemaName;

/// As in the script of version 1.
const INDEXES: [(&str, &str); 3] = [
    (
        "outbox_events_pending",
        "((id - 0)) WHERE published_at IS NULL",
    ),
    (
        "outbox_events_pending_key",
        "(aggregate_id, aggregate_type, (id + 0)) WHERE published_at IS NULL",
    ),
    (
        "outbox_events_published",
        "(published_at) WHERE published_at IS NOT NULL",
    ),
];

/// Goes before a lock on the whole table. This one stops no writer, and ends an autovacuum. Writers
/// queue behind the next, so that is soon given up.
const GENTLY: &str =
    "LOCK TABLE outbox_events IN SHARE UPDATE EXCLUSIVE MODE; SET LOCAL lock_timeout = 250";

impl Adopting for Postgres {
    fn set_up(&self, schema: Option<SchemaName<'_>>) -> Option<String> {
        let home = home(schema);
        Some(format!(
            "SELECT set_config('search_path', {home}, false); SET lock_timeout = 0; SET statement_timeout = 0; \
             SET default_transaction_isolation = 'read committed'"
        ))
    }

    fn try_turn(&self) -> &'static str {
        "SELECT 1 WHERE pg_try_advisory_lock(122550255775610)"
    }

    /// A service may migrate through a pooler, where nothing must stay in the session.
    fn index_building(&self) -> (&'static str, Option<String>) {
        let turn = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT 1 WHERE pg_try_advisory_xact_lock(122550255775610)";
        (turn, None)
    }

    fn columns(&self) -> &'static str {
        "SELECT attname::text, format_type(atttypid, NULL) \
         || COALESCE((SELECT ' with the collation ' || collname FROM pg_collation \
                      WHERE oid = attcollation AND collname NOT IN ('default', 'C')), '') \
         || CASE attgenerated WHEN '' THEN '' ELSE ' and generated' END, \
         (NOT attnotnull)::int::int8, (atthasdef OR attidentity <> '')::int::int8 \
         FROM pg_attribute WHERE attrelid = 'outbox_events'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    }

    fn indexes(&self) -> &'static str {
        "SELECT relname::text, indisvalid::int::int8 FROM pg_index JOIN pg_class ON oid = indexrelid \
         WHERE indrelid = 'outbox_events'::regclass"
    }

    fn flaws(&self) -> &'static str {
        "SELECT flaw FROM pg_class t, LATERAL (VALUES \
         (relkind <> 'r' OR relhassubclass, 'it is not a plain table, but a view or one with partitions'), \
         (relpersistence <> 'p', 'it is UNLOGGED, so a crash empties it: run ALTER TABLE outbox_events SET LOGGED'), \
         (relpersistence = 'p' AND EXISTS (SELECT FROM pg_class WHERE relpersistence <> 'p' \
                                           AND oid = pg_get_serial_sequence('outbox_events', 'id')::regclass), \
          'the sequence of its ids is UNLOGGED, so a crash resets it: run ALTER SEQUENCE with SET LOGGED'), \
         (relrowsecurity, 'it has row-level security, which could hide an event from the relay'), \
         (NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND contype = 'p' \
                      AND pg_get_constraintdef(oid) = 'PRIMARY KEY (id)'), 'its primary key is not id alone'), \
         (NOT EXISTS (SELECT FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence('outbox_events', 'id')::regclass \
                      AND seqcache = 1 AND seqincrement > 0 AND NOT seqcycle), \
          'id must come from its own ascending sequence with CACHE 1 and NO CYCLE, since it orders the events'), \
         (NOT has_schema_privilege(relnamespace, 'CREATE'), 'this role needs CREATE on its schema'), \
         (EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND NOT tgisinternal AND tgenabled IN ('O', 'A') \
                  AND tgtype & 16 <> 0 AND cardinality(tgattr::int2[]) = 0), \
          'a trigger on UPDATE would run for every old row: disable it for the adoption'), \
         (EXISTS (SELECT FROM pg_constraint WHERE confrelid = t.oid), \
          'a foreign key refers to it, and cleanup deletes its rows') \
         ) AS checks (found, flaw) WHERE t.oid = 'outbox_events'::regclass AND found"
    }

    fn types(&self, kind: Kind) -> &'static [&'static str] {
        match kind {
            Kind::Id | Kind::EventVersion | Kind::Number => &["bigint"],
            Kind::Name | Kind::Text => &["text", "character varying"],
            Kind::Payload | Kind::Headers => &["json", "jsonb"],
            Kind::Time => &["timestamp with time zone", "timestamp without time zone"],
            Kind::EventId => &["uuid"],
        }
    }

    fn bad_rows(&self) -> &'static [(&'static str, &'static str)] {
        &[(
            "NOT isfinite(created_at) OR NOT isfinite(published_at)",
            "have an infinite time",
        )]
    }

    fn is_no_uuid(&self) -> &'static str {
        "false"
    }

    fn widen(&self, table: &Table) -> Vec<String> {
        let add = |(name, kind)| match kind {
            Kind::EventVersion => format!("ADD {name} bigint NOT NULL DEFAULT 1"),
            _ => format!("ADD {name} {}", self.types(kind)[0]),
        };
        let mut changes = Vec::from_iter(table.lacking().map(add));
        // Given with the column, this default would rewrite every row.
        if !table.fills("event_id") {
            changes.push("ALTER event_id SET DEFAULT gen_random_uuid()".into());
        }
        if !table.fills("created_at") {
            changes.push("ALTER created_at SET DEFAULT clock_timestamp()".into());
        }
        if changes.is_empty() {
            return Vec::new();
        }
        let theirs = INDEXES.iter().filter(|(name, _)| table.has_own_index(name));
        let renames =
            theirs.map(|(name, _)| format!("; ALTER INDEX {name} RENAME TO {name}_hand_made"));
        vec![format!(
            "{GENTLY}; ALTER TABLE outbox_events {}{}",
            changes.join(", "),
            String::from_iter(renames)
        )]
    }

    fn new_event_id(&self) -> &'static str {
        "gen_random_uuid()"
    }

    fn batch(&self, update: String, lock: Lock) -> String {
        let locking = match lock {
            Lock::Rows => "SET LOCAL lock_timeout = 250".into(),
            Lock::Table => format!("{GENTLY}; LOCK TABLE outbox_events IN EXCLUSIVE MODE"),
        };
        format!("{locking}; SET LOCAL enable_seqscan = off; {update}")
    }

    fn finish(&self, table: &Table) -> Vec<String> {
        let mut steps = Vec::new();
        for (name, definition) in INDEXES {
            match table.index(name) {
                Some(true) => continue,
                Some(false) => steps.push(format!("DROP INDEX CONCURRENTLY {name}")),
                None => {}
            }
            steps.push(format!(
                "CREATE INDEX CONCURRENTLY {name} ON outbox_events {definition}"
            ));
        }
        // The old rows have been checked already.
        steps.push(format!(
            "{GENTLY}; ALTER TABLE outbox_events ADD exact_payload json, \
             ADD CONSTRAINT outbox_events_names_within_255_bytes_and_time_finite CHECK ( \
                 octet_length(aggregate_type) <= 255 AND octet_length(aggregate_id) <= 255 \
                 AND octet_length(event_type) <= 255 AND isfinite(created_at)) NOT VALID, \
             ADD CONSTRAINT outbox_events_required_columns_not_null CHECK ( \
                 event_id IS NOT NULL AND aggregate_type IS NOT NULL AND aggregate_id IS NOT NULL \
                 AND event_type IS NOT NULL AND payload IS NOT NULL AND created_at IS NOT NULL) NOT VALID"
        ));
        steps
    }
}
