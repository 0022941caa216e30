//! What the user says about a hand-made table.

use std::collections::BTreeMap;

use serde::Deserialize;

/// How the rows of a hand-made outbox table become events, for [`Migrations::move_in`](crate::Migrations::move_in).
///
/// Each part is an SQL expression over one row of that table. It is run as written, with the
/// rights of the role that moves in, so never build one from a user's input. A mapping can also be
/// deserialized, with the table as `table` and the other parts under their names here.
///
/// ```
/// let mapping = outbox_core::Mapping::new("outbox_message")
///     .aggregate_type("'Order'")
///     .aggregate_id("order_id")
///     .event_type("kind")
///     .payload("body")
///     .order_by("id")
///     .sent("status = 'SENT'")
///     .mark_sent("status", "'SENT'");
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Mapping {
    pub(super) table: String,
    pub(super) aggregate_type: Option<String>,
    pub(super) aggregate_id: Option<String>,
    pub(super) event_type: Option<String>,
    pub(super) payload: Option<String>,
    pub(super) order_by: Option<String>,
    pub(super) sent: Option<String>,
    pub(super) mark_sent: Option<BTreeMap<String, String>>,
    pub(super) event_id: Option<String>,
    pub(super) created_at: Option<String>,
    pub(super) topic: Option<String>,
    pub(super) correlation_id: Option<String>,
    pub(super) headers: Option<String>,
}

macro_rules! parts {
    ($($(#[$doc:meta])+ $part:ident,)+) => {
        $($(#[$doc])+
        pub fn $part(mut self, sql: impl Into<String>) -> Self {
            self.$part = Some(sql.into());
            self
        })+

        /// The parts that are given, each with its name.
        pub(super) fn parts(&self) -> Vec<(&'static str, &str)> {
            let all = [$((stringify!($part), &self.$part)),+];
            let given = all.into_iter().filter_map(|(name, sql)| Some((name, sql.as_deref()?.trim())));
            given.collect()
        }
    };
}

impl Mapping {
    /// For the table with this name, written without quotes. On PostgreSQL it can be `schema.name`.
    pub fn new(table: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            ..Self::default()
        }
    }

    parts! {
        /// The first half of the key. Required: a table that has none can give a constant, such as `'Order'`.
        aggregate_type,
        /// The second half. Required: a constant keeps all rows in one order, and the row's id keeps none.
        aggregate_id,
        /// The event's name. Required.
        event_type,
        /// The JSON to send. Required.
        payload,
        /// The order of the rows that are unsent at the start, as after `ORDER BY`. Required unless `sent` is `true`.
        order_by,
        /// The condition that a row was sent. Required.
        sent,
        /// The event's UUID. By default it is the column `id` where that holds a UUID, and otherwise a new one.
        event_id,
        /// The time of a row that is unsent at the start. By default it is the time of the move.
        created_at,
        /// A topic in place of the one that the names give.
        topic,
        /// The request that the event belongs to.
        correlation_id,
        /// Extra headers, as a JSON object of strings.
        headers,
    }

    /// Sets this column in each row that is copied, so that `sent` holds and an old poller passes it by.
    /// Call it for each such column, or call [`no_mark`](Self::no_mark).
    pub fn mark_sent(mut self, column: impl Into<String>, sql: impl Into<String>) -> Self {
        let marks = self.mark_sent.get_or_insert_default();
        marks.insert(column.into(), sql.into());
        self
    }

    /// Says that the table has no mark for a sent row. `sent` then only chooses among the rows that
    /// it has at the start, and every later row is copied.
    pub fn no_mark(mut self) -> Self {
        self.mark_sent = Some(BTreeMap::new());
        self
    }

    /// The old table's name.
    #[must_use]
    pub fn table(&self) -> &str {
        self.table.trim()
    }

    pub(super) fn part(&self, name: &str) -> Option<&str> {
        let found = self.parts().into_iter().find(|(part, _)| *part == name);
        found.map(|(_, sql)| sql)
    }

    pub(super) fn marks(&self) -> impl Iterator<Item = (&str, &str)> {
        let marks = self.mark_sent.iter().flatten();
        marks.map(|(column, sql)| (column.trim(), sql.trim()))
    }

    pub(super) fn has_mark(&self) -> bool {
        self.marks().next().is_some()
    }

    /// Whether `sent` says so of every row.
    pub(super) fn all_are_sent(&self) -> bool {
        (self.part("sent")).is_some_and(|sent| sent.eq_ignore_ascii_case("true"))
    }

    /// What is wrong, as far as that shows without the database.
    pub(super) fn problem(&self) -> Option<String> {
        let required = [
            ("aggregate_type", "a column, or a constant such as 'Order'"),
            (
                "aggregate_id",
                "what keeps events in order, or a constant for one order among all",
            ),
            ("event_type", "the event's name"),
            ("payload", "the JSON to send"),
            ("sent", "the condition that a row was sent already"),
            ("order_by", "the order of the unsent rows"),
        ];
        let mut missing = required.into_iter().filter(|(name, _)| {
            self.part(name).is_none() && (*name != "order_by" || !self.all_are_sent())
        });
        let mut given = self.parts().into_iter().chain(self.marks());
        if self.table().is_empty() {
            Some("it names no table".into())
        } else if let Some((name, meaning)) = missing.next() {
            Some(format!("it has no {name}: give {meaning}"))
        } else if self.mark_sent.is_none() {
            Some("it has no mark_sent: give the columns and values that mark a row as sent, or {} (`no_mark`) if the table has none".into())
        } else {
            let (name, _) = given.find(|(_, sql)| sql.is_empty() || sql.contains('\0'))?;
            Some(format!("{name} is empty, or holds a NUL"))
        }
    }
}
