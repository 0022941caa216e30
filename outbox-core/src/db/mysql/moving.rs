//! Moving in on MySQL and MariaDB, where no transaction can make a trigger.
//!
//! So the triggers are made first, and do nothing until a table of one row names them. Each writer
//! locks that row for reading. The transaction that changes it therefore waits for the open writers,
//! keeps new ones waiting, and copies the unsent rows in between.

use outbox_macros::sql;

use super::Mysql;
use crate::db::moving::{
    FAILURE, FILLED, Forwarding, IS_DISCARDED, KEEPING, MARKING, Marking, Moving, OldColumn,
    OldTable,
};
use crate::db::sql::{Sql, Syntax};

/// Asked by `trigger_schema`, MariaDB would read the triggers of every database on the server.
const TRIGGERS: &str = "information_schema.triggers WHERE event_object_schema = DATABASE()";

fn set_marks(marks: &[(String, String)], new_row: &str) -> String {
    let set = |(column, value): &(String, String)| {
        format!("SET NEW.{column} = (SELECT {value} FROM {new_row});")
    };
    marks.iter().map(set).collect()
}

impl Moving for Mysql {
    fn tables(&self) -> &'static str {
        "SELECT '' AS home, table_name AS name, \
         CAST(CAST(table_name AS BINARY) IN (SELECT CAST(table_name AS BINARY) FROM information_schema.columns \
           WHERE table_schema = DATABASE() AND table_name = 'outbox_events' AND column_name = 'exact_payload') AS SIGNED) AS is_ours, \
         CAST(CAST(table_name AS BINARY) IN (SELECT CAST(event_object_table AS BINARY) FROM information_schema.triggers \
           WHERE event_object_schema = DATABASE() AND LEFT(trigger_name, 12) = 'outbox_move_') AS SIGNED) AS is_moving \
         FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type <> 'VIEW'"
    }

    fn old_columns(&self, table: &OldTable) -> Sql {
        // MariaDB writes a default of NULL as text.
        sql!(
            "SELECT column_name, column_type, @int(extra LIKE '%auto_increment%'), @int(COALESCE(column_default, 'NULL') <> 'NULL')
             FROM information_schema.columns WHERE table_schema = DATABASE() AND @bytes(table_name) = @bytes({table.name})
             ORDER BY ordinal_position"
        )
    }

    fn to_text(&self, value: &str) -> String {
        format!("CAST({value} AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin")
    }

    fn to_time(&self, value: &str) -> String {
        // MySQL would take a count of seconds for the digits of a date.
        let text = self.to_text(value);
        format!("CASE WHEN {text} LIKE '____-%' THEN CAST({value} AS DATETIME(6)) END")
    }

    fn uuid_digits(&self, value: &str) -> String {
        format!(
            "LOWER(IF(LENGTH({value}) = 16 AND CHARSET({value}) = 'binary', {}, REPLACE({}, '-', '')))",
            self.to_text(&format!("HEX(CAST({value} AS BINARY))")),
            self.to_text(value)
        )
    }

    fn is_uuid(&self, digits: &str) -> String {
        format!("(LENGTH({digits}) = 32 AND {digits} REGEXP '^[0-9a-f]{{32}}')")
    }

    fn to_uuid(&self, digits: &str) -> String {
        self.to_text(&format!(
            "INSERT(INSERT(INSERT(INSERT({digits}, 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')"
        ))
    }

    fn json_string(&self, first: &str, second: &str) -> String {
        self.to_text(&format!("JSON_QUOTE(CONCAT({first}, {second}))"))
    }

    fn whole_row(&self, table: &OldTable) -> String {
        let pairs = table.columns.iter().map(|column| {
            let (key, name) = (self.text(&column.name), self.name(&column.name));
            let kind = column.type_name.split('(').next().unwrap_or_default();
            match ["binary", "blob", "bit"]
                .iter()
                .any(|it| kind.ends_with(it))
            {
                true => format!("{key}, HEX({name})"),
                // As a text of its own, which MariaDB cannot take for JSON and leave unquoted.
                false => format!("{key}, CONCAT({}, '')", self.to_text(&name)),
            }
        });
        let pairs = Vec::from_iter(pairs).join(", ");
        self.to_text(&format!("JSON_OBJECT({pairs})"))
    }

    fn new_value(&self, column: &OldColumn) -> String {
        // Before the insert the counter is 0, which `sent` could take for that of an old row.
        match (self.name(&column.name), column.is_key) {
            (name, true) => format!("NULLIF(NEW.{name}, 0)"),
            (name, false) => format!("NEW.{name}"),
        }
    }

    fn find_trigger(&self, family: &str) -> String {
        format!(
            "SELECT active FROM {family} WHERE active IN (SELECT CAST(trigger_name AS BINARY) FROM {TRIGGERS})"
        )
    }

    fn find_leftovers(&self, family: &str, kept: Option<&str>) -> String {
        // The trigger that copies goes before the one that tells it to, and their table last.
        format!(
            "SELECT statement FROM (\
               SELECT CONCAT('DROP TRIGGER `', trigger_name, '`') AS statement, LENGTH(trigger_name) AS place \
               FROM {TRIGGERS} AND LOCATE('{family}', trigger_name) = 1 AND LOCATE('{}', trigger_name) = 0 \
               UNION ALL SELECT 'DROP TABLE IF EXISTS {family}', 100 FROM DUAL WHERE {}\
             ) AS leftovers ORDER BY place",
            kept.unwrap_or("-"),
            kept.is_none()
        )
    }

    fn prepare(&self, forwarding: &Forwarding<'_>) -> Vec<String> {
        let Forwarding {
            family,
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
        let marks = set_marks(&forwarding.marks, new_row);
        // Only a trigger before the insert can mark the row, and only one after it knows that the
        // row was stored. The first tells the second: 0 to skip it, 1 to copy it, 2 if `sent` failed.
        let before = format!(
            "CREATE TRIGGER {name}_mark BEFORE INSERT ON {table} FOR EACH ROW BEGIN
                 DECLARE outbox_move_is_on INT;
                 SELECT active = '{name}' INTO outbox_move_is_on FROM {family} WHERE id = 1 LOCK IN SHARE MODE;
                 SET @{name} = 2 * outbox_move_is_on;
                 IF outbox_move_is_on THEN BEGIN
                     DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
                     SELECT {is_unsent} INTO @{name} FROM {new_row};
                     IF @{name} THEN BEGIN {marks} END; END IF;
                 END; END IF;
             END"
        );
        // An INSERT with a SELECT would take the lock on our table's counter.
        let values = FILLED.map(|it| format!("outbox_move_{it}")).join(", ");
        let after = format!(
            "CREATE TRIGGER {name} AFTER INSERT ON {table} FOR EACH ROW BEGIN
                 DECLARE {values}, {FAILURE} LONGTEXT CHARACTER SET utf8mb4;
                 IF @{name} THEN
                     BEGIN
                         DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
                             GET DIAGNOSTICS CONDITION 1 {FAILURE} = MESSAGE_TEXT;
                             BEGIN
                                 DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT * INTO {values} FROM ({held_without_key}) AS held;
                                 SELECT * INTO {values} FROM ({held}) AS held;
                             END;
                         END;
                         IF @{name} = 2 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'in sent'; END IF;
                         SELECT * INTO {values} FROM ({mapped}) AS mapped;
                     END;
                     INSERT INTO {target} ({}) VALUES ({values});
                 END IF;
             END",
            FILLED.join(", ")
        );
        vec![
            format!(
                "CREATE TABLE IF NOT EXISTS {family} (id INT PRIMARY KEY, active VARBINARY(64) NOT NULL) ENGINE = InnoDB"
            ),
            format!("INSERT IGNORE INTO {family} VALUES (1, '')"),
            before,
            after,
        ]
    }

    fn pause_writers(&self, _: &OldTable, family: &str) -> String {
        format!("START TRANSACTION; SELECT id FROM {family} WHERE id = 1 FOR UPDATE")
    }

    fn switch_on(&self, Forwarding { family, name, .. }: &Forwarding<'_>) -> Vec<String> {
        vec![format!(
            "UPDATE {family} SET active = '{name}' WHERE id = 1"
        )]
    }

    fn await_poller(&self, table: &OldTable, is_unsent: &str) -> Option<String> {
        let table = table.quoted(self);
        Some(format!(
            "SELECT COUNT(*) FROM {table} WHERE {is_unsent} FOR UPDATE"
        ))
    }

    fn find_unique_index(&self, table: &OldTable) -> Option<Sql> {
        Some(sql!(
            "SELECT index_name FROM information_schema.statistics WHERE table_schema = DATABASE()
             AND @bytes(table_name) = @bytes({table.name}) AND non_unique = 0 AND index_name <> 'PRIMARY'"
        ))
    }

    fn guard_before_rename(&self, heir: &str, marking: Option<&Marking>) -> Vec<String> {
        let keep = format!(
            "CREATE TRIGGER {KEEPING} BEFORE DELETE ON {heir} FOR EACH ROW
             IF OLD.published_at IS NULL THEN IF NOT {IS_DISCARDED} THEN
                 SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'outbox: this event has no published_at, so it is not sent yet and must stay';
             END IF; END IF"
        );
        let mark = marking.map(|Marking { new_row, is_sent, marks }| {
            let (marks, now) = (set_marks(marks, new_row), sql!("@now").literal(self));
            format!(
                "CREATE TRIGGER {MARKING} BEFORE INSERT ON {heir} FOR EACH ROW BEGIN
                     DECLARE outbox_move_is_sent INT;
                     DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
                     SELECT {is_sent} INTO outbox_move_is_sent FROM {new_row};
                     IF outbox_move_is_sent THEN SET NEW.published_at = COALESCE(NEW.published_at, {now});
                     ELSE {marks} END IF;
                 END"
            )
        });
        let drops = [KEEPING, MARKING].map(|name| format!("DROP TRIGGER IF EXISTS {name}"));
        drops.into_iter().chain([keep]).chain(mark).collect()
    }

    fn retire(&self, table: &OldTable, name: &str, heir: Option<&str>) -> String {
        let table = table.quoted(self);
        let heir = heir.map_or(String::new(), |heir| format!(", {heir} TO {table}"));
        format!("RENAME TABLE {table} TO {}{heir}", self.name(name))
    }
}
