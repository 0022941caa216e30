//! Moving in on SQLite, where one transaction makes the trigger and copies the unsent rows.
//!
//! The trigger runs in the old writers' own copy of SQLite, so it uses no recent function.

use outbox_macros::sql;

use super::Sqlite;
use super::adoption::INDEXES;
use crate::db::moving::{
    FILLED, Forwarding, IS_DISCARDED, KEEPING, MARKING, Marking, Moving, OldTable, assignments,
};
use crate::db::sql::{Sql, Syntax};

impl Moving for Sqlite {
    fn tables(&self) -> &'static str {
        "SELECT '' AS home, t.name AS name, \
         t.name = 'outbox_events' AND EXISTS (SELECT 1 FROM pragma_table_info('outbox_events') WHERE name = 'exact_payload') AS is_ours, \
         EXISTS (SELECT 1 FROM sqlite_schema s WHERE s.tbl_name = t.name AND s.type = 'trigger' AND s.name GLOB 'outbox_move_*') AS is_moving \
         FROM sqlite_schema t WHERE t.type = 'table'"
    }

    fn old_columns(&self, table: &OldTable) -> Sql {
        sql!(
            "SELECT name, CASE WHEN type LIKE '%INT%' THEN 'integer' ELSE '' END, pk > 0,
             COALESCE(upper(dflt_value), 'NULL') <> 'NULL' FROM pragma_table_xinfo({table.name})"
        )
    }

    fn catches_errors(&self) -> bool {
        false
    }

    fn to_text(&self, value: &str) -> String {
        format!("CAST({value} AS TEXT) COLLATE BINARY")
    }

    fn byte_length(&self, text: &str) -> String {
        format!("length(CAST({text} AS BLOB))")
    }

    fn to_time(&self, value: &str) -> String {
        // SQLite would take a count of seconds for one of days.
        format!("CASE WHEN {value} LIKE '____-%' THEN strftime('%Y-%m-%d %H:%M:%f', {value}) END")
    }

    fn uuid_digits(&self, value: &str) -> String {
        format!(
            "lower(CASE WHEN typeof({value}) = 'blob' AND length({value}) = 16 THEN hex({value}) ELSE replace({value}, '-', '') END)"
        )
    }

    fn is_uuid(&self, digits: &str) -> String {
        let length = self.byte_length(digits);
        format!("({length} = 32 AND length({digits}) = 32 AND {digits} NOT GLOB '*[^0-9a-f]*')")
    }

    fn to_uuid(&self, digits: &str) -> String {
        let parts = ["1, 8", "9, 4", "13, 4", "17, 4", "21"];
        (parts.map(|part| format!("substr({digits}, {part})"))).join(" || '-' || ")
    }

    fn json_string(&self, first: &str, second: &str) -> String {
        format!("json_quote({first} || {second})")
    }

    fn whole_row(&self, table: &OldTable) -> String {
        let pairs = table.columns.iter().map(|column| {
            let (key, name) = (self.text(&column.name), self.name(&column.name));
            format!("{key}, CASE typeof({name}) WHEN 'blob' THEN hex({name}) ELSE {name} END")
        });
        format!("json_object({})", Vec::from_iter(pairs).join(", "))
    }

    fn find_trigger(&self, family: &str) -> String {
        format!("SELECT name FROM sqlite_schema WHERE type = 'trigger' AND name GLOB '{family}*'")
    }

    fn find_leftovers(&self, family: &str, kept: Option<&str>) -> String {
        format!(
            "SELECT printf('DROP TRIGGER \"%w\"', name) FROM ({}) WHERE name <> '{}'",
            self.find_trigger(family),
            kept.unwrap_or("-")
        )
    }

    fn pause_writers(&self, _: &OldTable, _: &str) -> String {
        "BEGIN IMMEDIATE".into()
    }

    fn switch_on(&self, forwarding: &Forwarding<'_>) -> Vec<String> {
        let Forwarding {
            name,
            target,
            new_row,
            is_unsent,
            mapped,
            ..
        } = forwarding;
        let table = forwarding.table.quoted(self);
        let keys = (forwarding.table.columns.iter()).filter(|column| column.is_key);
        let mut keys = Vec::from_iter(keys.map(|column| self.name(&column.name)));
        if keys.is_empty() {
            keys.push("rowid".into());
        }
        let is_new = Vec::from_iter(keys.iter().map(|key| format!("{key} IS NEW.{key}")));
        let mark = match assignments(&forwarding.marks).as_str() {
            "" => String::new(),
            marks => format!("UPDATE {table} SET {marks} WHERE {};", is_new.join(" AND ")),
        };
        vec![
            format!(
                "CREATE TRIGGER {name} AFTER INSERT ON {table} WHEN (SELECT {is_unsent} FROM {new_row})
                 BEGIN INSERT INTO {target} ({}) {mapped}; {mark} END",
                FILLED.join(", ")
            ),
            // A trigger's names are looked up only when a statement that fires it is compiled.
            format!("EXPLAIN INSERT INTO {table} DEFAULT VALUES"),
        ]
    }

    fn find_unique_index(&self, table: &OldTable) -> Option<Sql> {
        Some(sql!(
            "SELECT name FROM pragma_index_list({table.name}) WHERE [unique] AND origin <> 'pk'"
        ))
    }

    fn guard_after_rename(&self, marking: Option<&Marking>) -> Vec<String> {
        let keep = format!(
            "CREATE TRIGGER {KEEPING} BEFORE DELETE ON outbox_events
             WHEN OLD.published_at IS NULL AND NOT {IS_DISCARDED} BEGIN SELECT RAISE(IGNORE); END"
        );
        let mark = marking.map(|Marking { new_row, is_sent, marks }| {
            let (marks, now) = (assignments(marks), sql!("@now").literal(self));
            let is_sent = format!("(SELECT {is_sent} FROM {new_row})");
            format!(
                "UPDATE outbox_events SET {marks};
                 CREATE TRIGGER {MARKING} AFTER INSERT ON outbox_events BEGIN
                     UPDATE outbox_events SET published_at = COALESCE(published_at, {now}) WHERE id = NEW.id AND {is_sent};
                     UPDATE outbox_events SET {marks} WHERE id = NEW.id AND NOT {is_sent};
                 END"
            )
        });
        [keep].into_iter().chain(mark).collect()
    }

    fn retire(&self, table: &OldTable, name: &str, heir: Option<&str>) -> String {
        let (table, name) = (table.quoted(self), self.name(name));
        let inherit = heir.map_or(String::new(), |heir| {
            let drops = INDEXES.map(|index| format!("DROP INDEX IF EXISTS {index}; "));
            format!("ALTER TABLE {heir} RENAME TO {table}; {}", drops.concat())
        });
        // Without the pragma, triggers of theirs that write events would follow the old table.
        format!(
            "PRAGMA legacy_alter_table = ON; ALTER TABLE {table} RENAME TO {name}; {inherit}PRAGMA legacy_alter_table = OFF"
        )
    }

    fn roll_back(&self) -> &'static str {
        "PRAGMA legacy_alter_table = OFF; ROLLBACK"
    }
}
