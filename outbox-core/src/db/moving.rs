//! What each database brings to a move from a hand-made table: its catalog, its triggers and its casts.

use super::migrating::SchemaName;
use super::sql::{Sql, Syntax};

/// Every trigger, function and table that a move makes has a name that starts so.
pub(crate) const PREFIX: &str = "outbox_move_";

/// The columns of ours that a trigger fills.
pub(crate) const FILLED: [&str; 8] = [
    "event_id",
    "aggregate_type",
    "aggregate_id",
    "event_type",
    "payload",
    "topic",
    "correlation_id",
    "headers",
];

/// Inside a trigger, the variable that has the message of an expression which failed.
pub(crate) const FAILURE: &str = "outbox_move_failure";

/// A row that cannot become an event has the reason in `headers`, as a JSON string that starts so.
pub(crate) const FLAW: &str = "moving in: ";

pub(crate) struct OldTable {
    /// Empty where the database has none.
    pub schema: String,
    pub name: String,
    pub columns: Vec<OldColumn>,
}

pub(crate) struct OldColumn {
    pub name: String,
    /// As a column's definition has it.
    pub type_name: String,
    /// Whether it finds its row: a part of the primary key, or on MySQL the counter.
    pub is_key: bool,
    pub has_default: bool,
}

impl OldTable {
    pub fn quoted(&self, syntax: &dyn Syntax) -> String {
        match self.schema.as_str() {
            "" => syntax.name(&self.name),
            schema => format!("{}.{}", syntax.name(schema), syntax.name(&self.name)),
        }
    }
}

/// What the triggers on an old table do with each new row.
pub(crate) struct Forwarding<'a> {
    pub table: &'a OldTable,
    /// What the names of this table's objects start with.
    pub family: &'a str,
    /// The trigger's name, which differs for each mapping.
    pub name: &'a str,
    /// The table that gets the copies.
    pub target: &'a str,
    /// A table of one row, the new one.
    pub new_row: String,
    /// A condition on that row.
    pub is_unsent: String,
    /// A query for the values of [`FILLED`].
    pub mapped: String,
    /// If that fails, a query for a row that holds its key.
    pub held: String,
    /// If the key's own expressions fail, a query that uses none of the mapping.
    pub held_without_key: String,
    /// Quoted columns, each with the expression that marks its row as sent.
    pub marks: Vec<(String, String)>,
}

/// The triggers on our own table while old writers insert into that: one for their marks, and one
/// that keeps an old job from deleting what is marked and not yet sent.
pub(crate) const MARKING: &str = "outbox_move_marks";
pub(crate) const KEEPING: &str = "outbox_move_keeps";

/// Inside the second, the condition that we are giving the row up ourselves.
pub(crate) const IS_DISCARDED: &str = "EXISTS (SELECT 1 FROM outbox_discards WHERE event_id = OLD.event_id AND consumer_group IS NULL)";

/// What the first does with each new row. One that comes marked is stored as published, and any other gets the marks.
pub(crate) struct Marking {
    /// A table of one row, the new one.
    pub new_row: String,
    /// A condition on that row.
    pub is_sent: String,
    /// As in [`Forwarding`].
    pub marks: Vec<(String, String)>,
}

/// `column = value, ...`
pub(crate) fn assignments(marks: &[(String, String)]) -> String {
    let assign = |(column, value): &(String, String)| format!("{column} = {value}");
    Vec::from_iter(marks.iter().map(assign)).join(", ")
}

/// Each database's part of a move. All of it runs on one connection.
pub(crate) trait Moving: Syntax {
    /// A query for every table's `home` (its schema) and `name`, and for 1 or 0 in `is_ours`, if it
    /// has our column `exact_payload`, and in `is_moving`, if it has a move's trigger.
    fn tables(&self) -> &'static str;

    /// A query for the fields of each [`OldColumn`].
    fn old_columns(&self, table: &OldTable) -> Sql;

    /// Sets the connection up to read a mapping as its trigger will.
    fn enter_move(&self, _table: &OldTable) -> Option<String> {
        None
    }

    /// Whether our `outbox_events` can be in another schema than one of theirs.
    fn has_schemas(&self) -> bool {
        false
    }

    /// If so, a query for why the schema that ours would go in does not keep the two apart, in words.
    fn find_name_clash(&self, _table: &OldTable, _schema: Option<SchemaName<'_>>) -> Option<Sql> {
        None
    }

    /// Whether a trigger can go on after an expression has failed.
    fn catches_errors(&self) -> bool {
        true
    }

    /// A quote that always makes a name. On MySQL and SQLite, `"` can make a text.
    fn strict_quote(&self) -> &'static str {
        "`"
    }

    /// Any value as text.
    fn to_text(&self, value: &str) -> String;

    /// A text's length in bytes.
    fn byte_length(&self, text: &str) -> String {
        format!("OCTET_LENGTH({text})")
    }

    /// A time as `created_at` takes it.
    fn to_time(&self, value: &str) -> String;

    /// The digits of a UUID in lower case, from its text or its 16 bytes.
    fn uuid_digits(&self, value: &str) -> String;

    /// The condition that these are the 32 digits of a UUID.
    fn is_uuid(&self, digits: &str) -> String;

    /// Those digits as `event_id` takes them.
    fn to_uuid(&self, digits: &str) -> String;

    /// The condition that a text is JSON. It may call [`json_check`](Self::json_check) by this name.
    fn is_json(&self, text: &str, _function: &str) -> String {
        format!("JSON_VALID({text})")
    }

    /// For a database with no such check: the name of one that lasts for this connection, and its definition.
    fn json_check(&self) -> Option<(&'static str, String)> {
        None
    }

    /// Two texts together, as a JSON string.
    fn json_string(&self, first: &str, second: &str) -> String;

    /// All of an old row as the text of a JSON object.
    fn whole_row(&self, table: &OldTable) -> String;

    /// Inside a trigger, a column of the new row.
    fn new_value(&self, column: &OldColumn) -> String {
        format!("NEW.{}", self.name(&column.name))
    }

    /// Inside a trigger, a query for the new row.
    fn new_row(&self, table: &OldTable) -> String {
        let named = |it: &OldColumn| format!("{} AS {}", self.new_value(it), self.name(&it.name));
        let values = Vec::from_iter(table.columns.iter().map(named));
        format!("SELECT {}", values.join(", "))
    }

    /// A query for the name of the trigger that forwards rows now.
    fn find_trigger(&self, family: &str) -> String;

    /// A query for statements that drop a table's objects, except those of the trigger `kept`.
    fn find_leftovers(&self, family: &str, kept: Option<&str>) -> String;

    /// What no transaction can make. It has no effect until [`switch_on`](Self::switch_on).
    fn prepare(&self, _forwarding: &Forwarding<'_>) -> Vec<String> {
        Vec::new()
    }

    /// Begins a transaction that waits for the old writers' open ones, and keeps new ones waiting.
    fn pause_writers(&self, table: &OldTable, family: &str) -> String;

    /// In that transaction, makes the triggers work from its commit on.
    fn switch_on(&self, forwarding: &Forwarding<'_>) -> Vec<String>;

    /// Waits for a poller that has locked unsent rows, if the pause does not.
    fn await_poller(&self, _table: &OldTable, _is_unsent: &str) -> Option<String> {
        None
    }

    /// A query for the name of a unique index apart from the primary key, where our table can take this one's place.
    fn find_unique_index(&self, _table: &OldTable) -> Option<Sql> {
        None
    }

    /// Makes [`KEEPING`] and [`MARKING`] on `heir` before any row is copied there, if a trigger outlasts a rename.
    fn guard_before_rename(&self, _heir: &str, _marking: Option<&Marking>) -> Vec<String> {
        Vec::new()
    }

    /// Otherwise makes them in the transaction of the rename, and marks the rows that were copied.
    fn guard_after_rename(&self, _marking: Option<&Marking>) -> Vec<String> {
        Vec::new()
    }

    /// While the writers are paused, renames the old table, and at once gives its name to `heir`.
    fn retire(&self, table: &OldTable, name: &str, heir: Option<&str>) -> String;

    /// Ends a transaction that failed.
    fn roll_back(&self) -> &'static str {
        "ROLLBACK"
    }
}
