//! Moving in on PostgreSQL, where one transaction makes the trigger and copies the unsent rows.

use outbox_macros::sql;

use super::Postgres;
use crate::db::migrating::SchemaName;
use crate::db::moving::{FAILURE, FILLED, Forwarding, Moving, OldTable, assignments};
use crate::db::sql::{Sql, Syntax};

/// PostgreSQL has its own only from version 16.
fn json_check(name: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION {name}(text) RETURNS boolean LANGUAGE plpgsql STRICT AS \
         'BEGIN RETURN $1::json IS NOT NULL; EXCEPTION WHEN data_exception OR program_limit_exceeded THEN RETURN false; END'"
    )
}

impl Moving for Postgres {
    fn tables(&self) -> &'static str {
        "SELECT nspname::text AS home, relname::text AS name, \
         EXISTS (SELECT FROM pg_attribute WHERE attrelid = t.oid AND attname = 'exact_payload')::int::int8 AS is_ours, \
         EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.oid AND starts_with(tgname, 'outbox_move_'))::int::int8 AS is_moving \
         FROM pg_class t JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'"
    }

    fn old_columns(&self, table: &OldTable) -> Sql {
        sql!(
            "SELECT attname::text, format_type(atttypid, atttypmod), 0::int8, atthasdef::int::int8 FROM pg_attribute
             WHERE attrelid = {table.quoted(self)}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
    }

    fn enter_move(&self, table: &OldTable) -> Option<String> {
        // The trigger runs as its owner, so no table of the writer's may stand in for ours.
        let path = sql!(
            "concat_ws(', ', quote_ident(current_schema()), quote_ident({table.schema}), 'pg_temp')"
        );
        Some(format!(
            "SELECT set_config('search_path', {}, false); SET row_security = off; SET jit = off; SET timezone = 'UTC'",
            path.literal(self)
        ))
    }

    fn has_schemas(&self) -> bool {
        true
    }

    fn find_name_clash(&self, table: &OldTable, schema: Option<SchemaName<'_>>) -> Option<Sql> {
        let home = schema.map_or(sql!("current_schema()::text"), |it| sql!("{it.0}::text"));
        // The default search path starts with the schema that has the role's name.
        Some(sql!(
            "SELECT 'ours need a schema of their own: add `--schema events`, or call `Migrations::schema`'
             WHERE {home} = {table.schema}
             UNION ALL SELECT format('the role %I would find ours first in a schema of its own name: choose another', rolname)
             FROM pg_roles WHERE rolname = {home} AND {home} <> {table.schema}"
        ))
    }

    fn strict_quote(&self) -> &'static str {
        "\""
    }

    fn to_text(&self, value: &str) -> String {
        format!("({value})::text")
    }

    fn to_time(&self, value: &str) -> String {
        format!("({value})::timestamptz")
    }

    fn uuid_digits(&self, value: &str) -> String {
        format!("lower(replace(({value})::text, '-', ''))")
    }

    fn is_uuid(&self, digits: &str) -> String {
        format!("{digits} ~ '^[0-9a-f]{{32}}$'")
    }

    fn to_uuid(&self, digits: &str) -> String {
        format!("{digits}::uuid")
    }

    fn is_json(&self, text: &str, function: &str) -> String {
        format!("{function}({text})")
    }

    fn json_check(&self) -> Option<(&'static str, String)> {
        let name = "pg_temp.outbox_move_json";
        Some((name, json_check(name)))
    }

    fn json_string(&self, first: &str, second: &str) -> String {
        format!("to_json({first} || {second})::text")
    }

    fn whole_row(&self, table: &OldTable) -> String {
        format!("row_to_json({}.*)::text", self.name(&table.name))
    }

    fn new_row(&self, _: &OldTable) -> String {
        "SELECT NEW.*".into()
    }

    fn find_trigger(&self, family: &str) -> String {
        format!("SELECT tgname::text FROM pg_trigger WHERE starts_with(tgname, '{family}') LIMIT 1")
    }

    fn find_leftovers(&self, family: &str, kept: Option<&str>) -> String {
        format!(
            "SELECT format('DROP FUNCTION %s CASCADE', oid::regprocedure) FROM pg_proc \
             WHERE starts_with(proname, '{family}') AND NOT starts_with(proname, '{}')",
            kept.unwrap_or("-")
        )
    }

    fn pause_writers(&self, table: &OldTable, _: &str) -> String {
        // The first lock stops no writer, and ends an autovacuum. Writers queue behind the second,
        // so that is soon given up. It also waits for a poller's `FOR UPDATE`.
        let table = table.quoted(self);
        format!(
            "BEGIN; LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE; SET LOCAL lock_timeout = 250; \
             LOCK TABLE {table} IN EXCLUSIVE MODE"
        )
    }

    fn switch_on(&self, forwarding: &Forwarding<'_>) -> Vec<String> {
        let Forwarding {
            name,
            target,
            new_row,
            is_unsent,
            mapped,
            held,
            held_without_key,
            ..
        } = forwarding;
        let table = forwarding.table.quoted(self);
        let mark = match assignments(&forwarding.marks).as_str() {
            "" => String::new(),
            marks => format!(
                "BEGIN
                     UPDATE {table} SET {marks} WHERE ctid = NEW.ctid AND tableoid = NEW.tableoid;
                 EXCEPTION WHEN OTHERS THEN
                     RAISE WARNING 'a row was copied to outbox_events, but mark_sent failed: %', SQLERRM;
                 END;"
            ),
        };
        // The INSERT is outside the handlers: if our table takes nothing, the writer must not commit.
        let body = format!(
            "#variable_conflict use_column
             DECLARE outbox_move_row record; {FAILURE} text;
             BEGIN
                 BEGIN
                     IF NOT (SELECT {is_unsent} FROM {new_row}) THEN RETURN NULL; END IF;
                     SELECT * INTO outbox_move_row FROM ({mapped}) AS mapped;
                 EXCEPTION WHEN OTHERS THEN
                     {FAILURE} := SQLERRM;
                     BEGIN
                         SELECT * INTO outbox_move_row FROM ({held}) AS held;
                     EXCEPTION WHEN OTHERS THEN
                         SELECT * INTO outbox_move_row FROM ({held_without_key}) AS held;
                     END;
                 END;
                 INSERT INTO {target} ({}) VALUES ({});
                 {mark}
                 RETURN NULL;
             END",
            FILLED.join(", "),
            FILLED.map(|it| format!("outbox_move_row.{it}")).join(", "),
        );
        vec![
            json_check(&format!("{name}_json")),
            format!(
                "CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER \
                 SET search_path FROM CURRENT SET timezone = 'UTC' SET row_security = off SET enable_seqscan = off SET jit = off AS {}",
                self.text(&body)
            ),
            // Otherwise anyone could put it on a table of their own, and so write events.
            format!("REVOKE ALL ON FUNCTION {name}() FROM PUBLIC"),
            format!(
                "CREATE TRIGGER {name} AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"
            ),
        ]
    }

    fn retire(&self, table: &OldTable, name: &str, _: Option<&str>) -> String {
        let (table, name) = (table.quoted(self), self.name(name));
        format!("ALTER TABLE {table} RENAME TO {name}")
    }
}
