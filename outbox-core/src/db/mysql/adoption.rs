//! Adopting a table on MySQL and MariaDB. New columns are invisible, so that an `INSERT` which
//! names no columns keeps working on MariaDB.

use outbox_macros::sql;

use super::Mysql;
use crate::db::catalog::{Adopting, Column, Kind, Lock, Table};
use crate::db::migrating::SchemaName;
use crate::db::sql::{Name, Sql};

/// As in the script of version 1.
const INDEXES: [(&str, &str); 2] = [
    ("outbox_events_pending", "(published_at, id)"),
    (
        "outbox_events_pending_key",
        "(published_at, aggregate_id, aggregate_type, id)",
    ),
];

const SHORT_TEXT: &str = "varchar of up to 255 in utf8mb4";

/// The server refuses rather than copy the table.
fn alter_instantly(changes: &str) -> String {
    format!("ALTER TABLE outbox_events {changes}, ALGORITHM = INSTANT")
}

impl Adopting for Mysql {
    fn set_up(&self, _schema: Option<SchemaName<'_>>) -> Option<String> {
        // Writers queue behind an ALTER that waits for their table, so it soon gives up.
        Some(
            "SET SESSION lock_wait_timeout = 1, SESSION innodb_lock_wait_timeout = 1; \
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
                .into(),
        )
    }

    fn try_turn(&self) -> &'static str {
        "SELECT 1 FROM DUAL WHERE GET_LOCK(CONCAT('outbox_adoption_', CRC32(DATABASE())), 0) = 1"
    }

    fn columns(&self) -> &'static str {
        // MariaDB writes a default of NULL as text.
        "SELECT LOWER(column_name), CONCAT(data_type, \
           CASE WHEN data_type NOT IN ('varchar', 'varbinary') THEN '' \
                WHEN character_maximum_length <= 255 THEN ' of up to 255' ELSE ' of over 255' END, \
           COALESCE(CONCAT(' in ', character_set_name), ''), \
           CASE WHEN extra LIKE '%on update%' THEN ' with ON UPDATE' \
                WHEN extra LIKE '%virtual%' OR extra LIKE '%stored%' THEN ' and generated' ELSE '' END), \
         CAST(is_nullable = 'YES' AS SIGNED), \
         CAST(COALESCE(column_default, 'NULL') <> 'NULL' OR extra LIKE '%auto_increment%' OR extra LIKE '%generated%' AS SIGNED) \
         FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'outbox_events' \
         ORDER BY ordinal_position"
    }

    fn indexes(&self) -> &'static str {
        "SELECT DISTINCT LOWER(index_name), CAST(1 AS SIGNED) FROM information_schema.statistics \
         WHERE table_schema = DATABASE() AND table_name = 'outbox_events'"
    }

    fn flaws(&self) -> &'static str {
        "SELECT 'it is not a plain InnoDB table' FROM information_schema.tables \
           WHERE table_schema = DATABASE() AND table_name = 'outbox_events' \
           AND (NOT engine <=> 'InnoDB' OR create_options LIKE '%partitioned%') \
         UNION ALL SELECT 'its primary key is not id alone' FROM DUAL WHERE NOT 'id' <=> \
           (SELECT LOWER(GROUP_CONCAT(column_name)) FROM information_schema.statistics \
            WHERE table_schema = DATABASE() AND table_name = 'outbox_events' AND index_name = 'PRIMARY') \
         UNION ALL SELECT 'id must be AUTO_INCREMENT, since it orders the events' FROM information_schema.columns \
           WHERE table_schema = DATABASE() AND table_name = 'outbox_events' AND column_name = 'id' \
           AND extra NOT LIKE '%auto_increment%' \
         UNION ALL SELECT 'it is compressed or has a FULLTEXT index, so a new column would rewrite it' \
           FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'outbox_events' \
           AND (row_format = 'Compressed' OR EXISTS (SELECT 1 FROM information_schema.statistics \
             WHERE table_schema = DATABASE() AND table_name = 'outbox_events' AND index_type = 'FULLTEXT')) \
         UNION ALL SELECT DISTINCT 'aggregate_type, aggregate_id, event_type and payload must be NOT NULL' \
           FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'outbox_events' \
           AND column_name IN ('aggregate_type', 'aggregate_id', 'event_type', 'payload') AND is_nullable = 'YES' \
         UNION ALL SELECT DISTINCT 'a trigger on UPDATE would run for every old row: drop it for the adoption' \
           FROM information_schema.triggers WHERE event_object_schema = DATABASE() \
           AND event_object_table = 'outbox_events' AND event_manipulation = 'UPDATE' \
         UNION ALL SELECT DISTINCT 'a foreign key refers to it, and cleanup deletes its rows' \
           FROM information_schema.referential_constraints \
           WHERE constraint_schema = DATABASE() AND referenced_table_name = 'outbox_events'"
    }

    fn try_privilege(&self) -> Option<(&'static str, &'static str)> {
        Some((
            "LOCK TABLES",
            "LOCK TABLES outbox_events READ; UNLOCK TABLES",
        ))
    }

    fn types(&self, kind: Kind) -> &'static [&'static str] {
        match kind {
            Kind::Id | Kind::EventVersion | Kind::Number => &["bigint"],
            Kind::Name => &[SHORT_TEXT, "varbinary of up to 255"],
            Kind::Text => &["text in utf8mb4", SHORT_TEXT],
            Kind::Payload | Kind::Headers => &[
                "longtext in utf8mb4",
                "mediumtext in utf8mb4",
                "text in utf8mb4",
                "json",
            ],
            Kind::Time => &["datetime", "timestamp"],
            Kind::EventId => &["char in ascii", "char in utf8mb4", SHORT_TEXT],
        }
    }

    fn bad_rows(&self) -> &'static [(&'static str, &'static str)] {
        &[(
            "YEAR(created_at) = 0 OR YEAR(published_at) = 0",
            "have a zero date",
        )]
    }

    fn is_no_uuid(&self) -> &'static str {
        "event_id NOT REGEXP '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'"
    }

    fn as_lower_text(&self, column: &Column) -> Sql {
        match column.type_name.starts_with("bit") {
            true => sql!("LOWER(CAST({Name(&column.name)} + 0 AS CHAR))"),
            false => sql!("LOWER(CAST({Name(&column.name)} AS CHAR))"),
        }
    }

    fn widen(&self, table: &Table) -> Vec<String> {
        let theirs = INDEXES.iter().filter(|(name, _)| table.has_own_index(name));
        let rename = |(name, _): &(&str, _)| {
            format!(
                "ALTER TABLE outbox_events RENAME INDEX {name} TO {name}_hand_made, LOCK = NONE"
            )
        };
        let mut steps = Vec::from_iter(theirs.map(rename));
        let add = |(name, kind)| {
            let definition = match kind {
                // For such an INSERT, MySQL would skip an invisible column's default and store NULL.
                Kind::EventId => {
                    return format!("ADD {name} CHAR(36) CHARACTER SET ascii /*M! INVISIBLE */");
                }
                Kind::EventVersion => "BIGINT NOT NULL DEFAULT 1",
                Kind::Number => "BIGINT",
                Kind::Headers => "MEDIUMTEXT CHARACTER SET utf8mb4",
                _ => "TEXT CHARACTER SET utf8mb4",
            };
            format!("ADD {name} {definition} INVISIBLE")
        };
        let columns = Vec::from_iter(table.lacking().map(add)).join(", ");
        steps.extend((!columns.is_empty()).then(|| alter_instantly(&columns)));
        // Given with the column, this default would rewrite every row.
        for (name, default) in [("event_id", "UUID()"), ("created_at", "UTC_TIMESTAMP(6)")] {
            let change = format!("ALTER {name} SET DEFAULT ({default})");
            steps.extend((!table.fills(name)).then(|| alter_instantly(&change)));
        }
        steps
    }

    fn new_event_id(&self) -> &'static str {
        "UUID()"
    }

    fn batch(&self, update: String, lock: Lock) -> String {
        match lock {
            Lock::Rows => update,
            Lock::Table => format!("LOCK TABLES outbox_events WRITE; {update}; UNLOCK TABLES"),
        }
    }

    fn keeping(&self, table: &Table) -> String {
        let stamped = (table.columns.iter()).filter(|it| it.type_name.ends_with("ON UPDATE"));
        let keep = |name: String| format!(", `{name}` = `{name}`");
        stamped.map(|it| keep(it.name.replace('`', "``"))).collect()
    }

    fn finish(&self, table: &Table) -> Vec<String> {
        let lacking = INDEXES
            .iter()
            .filter(|(name, _)| table.index(name).is_none());
        let build = lacking.map(|(name, columns)| {
            format!("ALTER TABLE outbox_events ADD INDEX {name} {columns}, LOCK = NONE")
        });
        let mark = "ADD exact_payload LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin INVISIBLE";
        build.chain([alter_instantly(mark)]).collect()
    }
}
