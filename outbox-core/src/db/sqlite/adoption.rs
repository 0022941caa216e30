//! Adopting a table on SQLite. Instances do not take turns: each statement can run twice.

use super::Sqlite;
use crate::db::catalog::{Adopting, Kind, NO_UUID, Table};

/// As in the script of version 1, which builds them.
pub(super) const INDEXES: [&str; 3] = [
    "outbox_events_pending",
    "outbox_events_pending_key",
    "outbox_events_published",
];

impl Adopting for Sqlite {
    fn try_turn(&self) -> &'static str {
        "SELECT 1"
    }

    fn columns(&self) -> &'static str {
        // A declared type counts only for its affinity.
        "SELECT lower(name), CASE WHEN hidden THEN 'generated' WHEN type LIKE '%INT%' THEN 'integer' \
           WHEN type LIKE '%CHAR%' OR type LIKE '%CLOB%' OR type LIKE '%TEXT%' THEN 'text' \
           WHEN type = '' OR type LIKE '%BLOB%' THEN 'blob' ELSE 'numeric' END, \
         NOT \"notnull\", hidden > 0 OR COALESCE(upper(dflt_value), 'NULL') <> 'NULL' \
         FROM pragma_table_xinfo('outbox_events')"
    }

    fn indexes(&self) -> &'static str {
        "SELECT lower(name), 1 FROM pragma_index_list('outbox_events')"
    }

    fn flaws(&self) -> &'static str {
        // A UNION compares by the collation of its first column.
        "SELECT 'id must be INTEGER PRIMARY KEY AUTOINCREMENT, so that it is never reused' WHERE NOT EXISTS ( \
           SELECT 1 FROM sqlite_schema s, pragma_table_info(s.name) c WHERE s.name LIKE 'outbox_events' \
           AND s.sql LIKE '%AUTOINCREMENT%' AND c.pk AND c.name LIKE 'id') \
         UNION ALL SELECT 'column created_at has no default' FROM pragma_table_info('outbox_events') \
           WHERE name LIKE 'created_at' AND dflt_value IS NULL \
         UNION ALL SELECT 'aggregate_type and aggregate_id must have no collation, since keys compare byte for byte' \
           WHERE 5 > (SELECT COUNT(*) FROM (SELECT aggregate_type, aggregate_id FROM outbox_events WHERE 0 \
           UNION SELECT 'a', 'a' UNION SELECT 'A', 'a' UNION SELECT 'a ', 'a' UNION SELECT 'a', 'A' UNION SELECT 'a', 'a ')) \
         UNION ALL SELECT DISTINCT 'a trigger on UPDATE would run for every row that gets its id: make it UPDATE OF published_at' \
           FROM sqlite_schema WHERE type = 'trigger' AND tbl_name LIKE 'outbox_events' \
           AND replace(replace(replace(replace(sql, ' ', ''), char(9), ''), char(10), ''), char(13), '') LIKE '%UPDATEON%outbox_events%BEGIN%' \
         UNION ALL SELECT DISTINCT 'a foreign key refers to it, and cleanup deletes its rows' \
           FROM sqlite_schema s, pragma_foreign_key_list(s.name) k WHERE k.\"table\" LIKE 'outbox_events'"
    }

    fn types(&self, kind: Kind) -> &'static [&'static str] {
        match kind {
            Kind::Id | Kind::EventVersion | Kind::Number => &["integer"],
            Kind::Name | Kind::Text | Kind::EventId => &["text"],
            Kind::Payload | Kind::Headers | Kind::Time => &["text", "numeric"],
        }
    }

    fn bad_rows(&self) -> &'static [(&'static str, &'static str)] {
        &[
            (
                "typeof(created_at) NOT IN ('text', 'null') OR typeof(published_at) NOT IN ('text', 'null') \
                 OR (created_at IS NOT NULL AND julianday(created_at) IS NULL) \
                 OR (published_at IS NOT NULL AND julianday(published_at) IS NULL)",
                "have a time that is not text such as 2026-01-31 12:00:00",
            ),
            (
                "'blob' IN (typeof(aggregate_type), typeof(aggregate_id), typeof(event_type))",
                "have a name that is a blob",
            ),
        ]
    }

    fn is_no_uuid(&self) -> &'static str {
        "typeof(event_id) <> 'text' OR event_id NOT GLOB '????????-????-????-????-????????????' \
         OR event_id GLOB '*[^0-9a-f-]*'"
    }

    fn widen(&self, table: &Table) -> Vec<String> {
        // An index cannot be renamed, and ours takes its place.
        let theirs = INDEXES.iter().filter(|name| table.has_own_index(name));
        let drops = theirs.map(|name| format!("DROP INDEX IF EXISTS {name}"));
        let columns = table.lacking().map(|(name, kind)| {
            let definition = match kind {
                Kind::EventId => "TEXT COLLATE NOCASE",
                Kind::EventVersion => "INTEGER NOT NULL DEFAULT 1",
                Kind::Number => "INTEGER",
                _ => "TEXT",
            };
            format!("ALTER TABLE outbox_events ADD {name} {definition}")
        });
        // An added column cannot have a default that varies.
        let default = format!(
            "CREATE TRIGGER IF NOT EXISTS outbox_events_event_id AFTER INSERT ON outbox_events \
             WHEN NEW.event_id IS NULL BEGIN UPDATE outbox_events SET event_id = {} WHERE id = NEW.id; END",
            self.new_event_id()
        );
        drops.chain(columns).chain([default]).collect()
    }

    fn new_event_id(&self) -> &'static str {
        "lower(printf('%s-%s-4%.3s-%x%.3s-%s', hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)), \
         8 + (random() & 3), hex(randomblob(2)), hex(randomblob(6))))"
    }

    fn finish(&self, table: &Table) -> Vec<String> {
        let mut bad = table.bad_rows(self);
        let no_uuid = format!("event_id IS NOT NULL AND ({})", self.is_no_uuid());
        bad.push((no_uuid, NO_UUID));
        bad.push((
            "typeof(event_version) <> 'integer' OR typeof(aggregate_version) NOT IN ('integer', 'null')".into(),
            "have a version that is not an integer",
        ));
        let refuse = |(condition, meaning)| {
            format!(
                "SELECT RAISE(ABORT, 'outbox_events takes no rows that {meaning}') \
                 FROM outbox_events WHERE id = NEW.id AND ({condition});\n"
            )
        };
        // In place of a new table's constraints, which cannot be added.
        let checks = String::from_iter(bad.into_iter().map(refuse));
        vec![
            format!(
                "CREATE TRIGGER IF NOT EXISTS outbox_events_check AFTER INSERT ON outbox_events BEGIN\n{checks}END"
            ),
            "ALTER TABLE outbox_events ADD exact_payload TEXT".into(),
        ]
    }
}
