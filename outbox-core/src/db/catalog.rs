//! A hand-made table as the catalog describes it, and how it differs from what the outbox needs.

use outbox_macros::sql;

use super::migrating::SchemaName;
use super::sql::{Name, Raw, Sql, Syntax};
use crate::text::printable;

/// What a column holds. Each database has its types for these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Id,
    Name,
    Payload,
    Time,
    EventId,
    Text,
    EventVersion,
    Number,
    Headers,
}

const TEXTBOOK: [(&str, Kind); 7] = [
    ("id", Kind::Id),
    ("aggregate_type", Kind::Name),
    ("aggregate_id", Kind::Name),
    ("event_type", Kind::Name),
    ("payload", Kind::Payload),
    ("created_at", Kind::Time),
    ("published_at", Kind::Time),
];

/// `event_id` is last, so a table that has it and lacks another had it from its makers.
const ADDED: [(&str, Kind); 9] = [
    ("topic", Kind::Text),
    ("event_version", Kind::EventVersion),
    ("aggregate_version", Kind::Number),
    ("correlation_id", Kind::Text),
    ("causation_id", Kind::Text),
    ("traceparent", Kind::Text),
    ("tracestate", Kind::Text),
    ("headers", Kind::Headers),
    ("event_id", Kind::EventId),
];

pub(super) const NO_UUID: &str = "have an event_id that is not a UUID in lower case";

pub(crate) struct Column {
    pub name: String,
    pub type_name: String,
    pub takes_null: bool,
    /// Whether an INSERT that leaves it out gets a value.
    pub is_filled: bool,
}

pub(crate) struct Table {
    pub columns: Vec<Column>,
    /// Each one's name, and whether it is complete.
    pub indexes: Vec<(String, bool)>,
}

impl Table {
    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn is_ours(&self) -> bool {
        self.column("exact_payload").is_some()
    }

    pub fn has_textbook_columns(&self) -> bool {
        TEXTBOOK.iter().all(|(name, _)| self.column(name).is_some())
    }

    /// The columns that the outbox has no use for.
    pub fn own_columns(&self) -> Vec<&Column> {
        let is_own = |column: &&Column| {
            TEXTBOOK
                .iter()
                .chain(&ADDED)
                .all(|(name, _)| *name != column.name)
        };
        self.columns.iter().filter(is_own).collect()
    }

    /// The columns to add.
    pub fn lacking(&self) -> impl Iterator<Item = (&'static str, Kind)> {
        (ADDED.into_iter()).filter(|(name, _)| self.column(name).is_none())
    }

    fn is_widened(&self) -> bool {
        self.lacking().next().is_none()
    }

    /// Whether the index is complete, if it exists.
    pub fn index(&self, name: &str) -> Option<bool> {
        let found = self.indexes.iter().find(|(found, _)| found == name);
        found.map(|(_, complete)| *complete)
    }

    /// Whether the name is taken by an index of theirs. Ours are built only after the last column.
    pub fn has_own_index(&self, name: &str) -> bool {
        !self.is_widened() && self.index(name).is_some()
    }

    pub fn fills(&self, name: &str) -> bool {
        self.column(name).is_some_and(|column| column.is_filled)
    }

    pub fn differences(&self, dialect: &dyn Adopting) -> Vec<String> {
        let missing = TEXTBOOK.iter().filter(|(n, _)| self.column(n).is_none());
        let missing = missing.map(|(name, _)| match *name {
            "published_at" => {
                "it has no column published_at, which must be set in every row that was sent".into()
            }
            _ => format!("it has no column {name}"),
        });
        let unfit = self.columns.iter().filter_map(|column| {
            let problem = column.problem(dialect)?;
            Some(printable(&format!("column {} {problem}", column.name)))
        });
        missing.chain(unfit).collect()
    }

    /// Conditions that no row may meet, each with its meaning.
    pub fn bad_rows(&self, dialect: &dyn Adopting) -> Vec<(String, &'static str)> {
        let any = |names: &[&'static str], condition: &dyn Fn(&'static str) -> String| {
            Vec::from_iter(names.iter().map(|name| condition(name))).join(" OR ")
        };
        let names = ["aggregate_type", "aggregate_id", "event_type"];
        let required = [names.as_slice(), &["payload", "created_at"]].concat();
        let mut bad = vec![
            ("id < 1".to_owned(), "have an id below 1"),
            (
                any(&required, &|name| format!("{name} IS NULL")),
                "have a NULL name, payload or created_at",
            ),
            (
                any(&names, &|name| {
                    sql!("@size({Raw(name)}) > 255").literal(dialect)
                }),
                "have a name over 255 bytes",
            ),
        ];
        if self.column("event_id").is_some() && !self.is_widened() {
            // Their writer would go on storing such values.
            bad.push((
                format!("event_id IS NULL OR {}", dialect.is_no_uuid()),
                NO_UUID,
            ));
            bad.push((
                "event_id IN (SELECT event_id FROM outbox_events GROUP BY event_id HAVING COUNT(*) > 1)".into(),
                "share an event_id, so consumers would take them for duplicates",
            ));
        }
        let own = dialect.bad_rows().iter();
        bad.extend(own.map(|(condition, meaning)| ((*condition).to_owned(), *meaning)));
        bad
    }
}

impl Column {
    fn problem(&self, dialect: &dyn Adopting) -> Option<String> {
        let mut known = TEXTBOOK.iter().chain(&ADDED);
        let kind = known.find(|(name, _)| *name == self.name).map(|(_, k)| *k);
        if let Some(types) = kind.map(|kind| dialect.types(kind))
            && !types.contains(&self.type_name.as_str())
        {
            let (found, wanted) = (&self.type_name, types.join(" or "));
            return Some(format!("is {found}, and must be {wanted}"));
        }
        let problem = match kind {
            None if !self.takes_null && !self.is_filled => {
                "is NOT NULL with no default, and the outbox has no value for it"
            }
            Some(Kind::Time)
                if self.name == "published_at" && (!self.takes_null || self.is_filled) =>
            {
                "must take NULL and have no default, since NULL means pending"
            }
            Some(Kind::EventVersion) if self.takes_null || !self.is_filled => {
                "must be NOT NULL with a default"
            }
            Some(Kind::Text | Kind::Number | Kind::Headers) if !self.takes_null => "must take NULL",
            _ => return None,
        };
        Some(problem.into())
    }
}

/// What a batch locks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lock {
    Rows,
    /// For pending rows. If they alone were locked, an old poller with `SKIP LOCKED` would pass
    /// them by and send later events first.
    Table,
}

/// Each database's steps of an adoption. All of it runs on one connection.
pub(crate) trait Adopting: Syntax {
    /// Sets the connection up.
    fn set_up(&self, _schema: Option<SchemaName<'_>>) -> Option<String> {
        None
    }

    /// A query that gives a row once no other instance is adopting, and from then on keeps them out.
    fn try_turn(&self) -> &'static str;

    /// The same for building indexes beside writers, and the settings of the connection that builds them.
    fn index_building(&self) -> (&'static str, Option<String>) {
        (self.try_turn(), self.set_up(None))
    }

    /// A query for each column's name and type, and for 1 or 0: whether it takes NULL, and whether
    /// the database fills it.
    fn columns(&self) -> &'static str;

    /// A query for each index's name, and for 1 if it is complete.
    fn indexes(&self) -> &'static str;

    /// A query for what is wrong beyond the columns' types, in words.
    fn flaws(&self) -> &'static str;

    /// A privilege that a later step needs, and a harmless statement that is denied without it.
    fn try_privilege(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The types that will do, as [`columns`](Self::columns) names them. The first is best.
    fn types(&self, kind: Kind) -> &'static [&'static str];

    /// Conditions that no row may meet, each with its meaning, beyond those of every database.
    fn bad_rows(&self) -> &'static [(&'static str, &'static str)];

    /// A condition for a row whose `event_id` the relay could not use.
    fn is_no_uuid(&self) -> &'static str;

    /// Any column's value as text in lower case.
    fn as_lower_text(&self, column: &Column) -> Sql {
        sql!("LOWER(CAST({Name(&column.name)} AS TEXT))")
    }

    /// Moves their indexes out of the way, and adds what new rows need.
    fn widen(&self, table: &Table) -> Vec<String>;

    /// An expression for a new UUID.
    fn new_event_id(&self) -> &'static str;

    /// Wraps a batch's UPDATE, so that it soon gives up waiting for a lock.
    fn batch(&self, update: String, _lock: Lock) -> String {
        update
    }

    /// More assignments for a batch, each after a comma, that keep their columns as they are.
    fn keeping(&self, _table: &Table) -> String {
        String::new()
    }

    /// Builds the indexes that the table lacks, and then marks it as ours.
    fn finish(&self, table: &Table) -> Vec<String>;
}
