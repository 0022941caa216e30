//! The indexes for operators' searches that format 2 adds to older tables.
//!
//! MySQL has no `ADD INDEX IF NOT EXISTS`, so a query writes the statements.

/// An index's purpose, its first column, and the others.
type Index = (&'static str, &'static str, &'static str);

const ID: Index = ("id", "event_id", "");
const KEY: Index = ("key", "aggregate_id", ", aggregate_type");
const CORRELATION: Index = ("correlation", "correlation_id", "");
const CAUSATION: Index = ("causation", "causation_id", "");

const TABLES: [(&str, &[Index]); 3] = [
    ("outbox_events", &[ID, KEY, CORRELATION, CAUSATION]),
    ("outbox_events_archive", &[ID, CORRELATION, CAUSATION]),
    ("outbox_discards", &[KEY]),
];

/// A query for the statement that adds what this table lacks, or for NULL. Long ids are indexed by their start.
fn lacking_in((table, indexes): (&str, &[Index])) -> String {
    let rows = indexes.iter().map(|(purpose, first, others)| {
        format!("SELECT '{table}_find_{purpose}' AS name, '{first}' AS head, '{others}' AS tail")
    });
    let here = format!("table_schema = DATABASE() AND table_name = '{table}'");
    format!(
        "SELECT CAST(CONCAT('ALTER TABLE {table} ', GROUP_CONCAT('ADD INDEX ', name, ' (', head,
        IF(head LIKE 'c%' AND character_maximum_length > 64, '(64)', ''), tail, ')' ORDER BY name), ', LOCK = NONE') AS CHAR)
    FROM ({}) AS wanted
    JOIN information_schema.columns ON {here} AND CAST(column_name AS BINARY) = CAST(head AS BINARY)
    WHERE CAST(name AS BINARY) NOT IN (SELECT CAST(index_name AS BINARY) FROM information_schema.statistics WHERE {here})",
        Vec::from_iter(rows).join("\n        UNION ALL ")
    )
}

pub(super) fn find_lacking() -> String {
    TABLES.map(lacking_in).join(" UNION ALL ")
}

/// The end of the printed script.
pub(super) fn script() -> String {
    let steps = TABLES.map(|table| {
        format!(
            "SET @outbox_step = COALESCE(({}), 'DO 0');
PREPARE outbox_step FROM @outbox_step;
EXECUTE outbox_step;
",
            lacking_in(table)
        )
    });
    format!(
        "
-- The indexes for operators' searches, built beside the writers. Those queue behind a build that waits
-- for an open transaction, so it gives up after a second. Then run this again.
SET @outbox_wait = @@lock_wait_timeout, SESSION lock_wait_timeout = 1;
{}DEALLOCATE PREPARE outbox_step;
SET SESSION lock_wait_timeout = @outbox_wait;
",
        steps.concat()
    )
}
