//! Values inside SQL text. No value reaches a statement except through here.

use std::cell::RefCell;
use std::fmt::Write;
use std::ops::Deref;

use sea_orm::{DbBackend, Statement, Value};
use uuid::Uuid;

use super::{Dialect, Key, Micros};

/// Surrounds the number of a bound value until the statement is finished. Our SQL has no other use for it.
const MARK: char = '\u{1}';

/// Renders values for one statement. Each method gives a piece of SQL that can be used anywhere
/// in it, any number of times.
pub(super) struct Sql {
    dialect: &'static dyn Dialect,
    bound: Option<RefCell<Vec<Value>>>,
}

impl Sql {
    /// For a statement on the pool: values become escaped literals.
    pub fn literal(dialect: &'static dyn Dialect) -> Self {
        Self {
            dialect,
            bound: None,
        }
    }

    /// For a statement in a transaction: values are bound by [`statement`](Self::statement).
    pub fn bound(dialect: &'static dyn Dialect) -> Self {
        Self {
            dialect,
            bound: Some(RefCell::default()),
        }
    }

    pub fn text<'a>(&self, text: impl Into<Option<&'a str>>) -> String {
        // Names are refused earlier if they hold a NUL. In a reason or a filter it must do no harm.
        let text = text.into().map(|text| text.replace('\0', "\u{fffd}"));
        self.value(text, |text| self.dialect.text_literal(text))
    }

    /// A condition for [`all`], if there is a text to compare the column with.
    pub fn is_text(&self, column: &str, text: &Option<String>) -> Option<String> {
        Some(self.same_text(column, &self.text(text.as_deref()?)))
    }

    pub fn int(&self, number: impl Into<Option<i64>>) -> String {
        self.value(number.into(), |number| format!("({number})"))
    }

    pub fn uuid(&self, id: Uuid) -> String {
        self.dialect
            .cast(&self.text(id.to_string().as_str()), "uuid")
    }

    /// JSON that keeps its exact text.
    pub fn json(&self, json: impl Into<Option<String>>) -> String {
        let text = self.value(json.into(), |json| self.dialect.text_literal(json));
        self.dialect.cast(&text, "json")
    }

    /// The database's clock, as [`Micros`].
    pub fn clock(&self) -> String {
        self.micros(self.now())
    }

    /// A time for comparing with a column of times, rounded down to a millisecond.
    pub fn time(&self, time: Micros) -> String {
        let zone = match self.backend() {
            DbBackend::Postgres => "+00",
            _ => "",
        };
        let time = time.max(Micros(0)).time().naive_utc();
        let (second, millis) = (
            chrono::SubsecRound::trunc_subsecs(time, 0),
            time.and_utc().timestamp_subsec_millis(),
        );
        format!("'{second}.{millis:03}{zone}'")
    }

    /// After [`on_conflict`](Dialect::on_conflict), the assignment that keeps the higher number.
    pub fn raise(&self, table: &str, column: &str) -> String {
        let new = self.inserted(column);
        format!(
            "{column} = CASE WHEN {new} > {table}.{column} THEN {new} ELSE {table}.{column} END"
        )
    }

    /// The condition that a row of a consumer's table is of this group and key.
    pub fn is_key(&self, group: &str, key: &Key) -> String {
        format!(
            "aggregate_id = {} AND aggregate_type = {} AND consumer_group = {}",
            self.text(key.aggregate_id.as_str()),
            self.text(key.aggregate_type.as_str()),
            self.text(group)
        )
    }

    pub fn is_group(&self, group: &str) -> String {
        format!("consumer_group = {}", self.text(group))
    }

    /// A list of texts. With none, it holds a name that no handler or route has.
    pub fn names(&self, names: impl IntoIterator<Item: AsRef<str>>) -> String {
        let names = names.into_iter().map(|name| self.text(name.as_ref()));
        Some(list(names))
            .filter(|names| !names.is_empty())
            .unwrap_or("''".into())
    }

    pub fn bytes(&self, bytes: &[u8]) -> String {
        self.value(Some(bytes.to_vec()), |bytes| {
            self.dialect.bytes_literal(&hex::encode(bytes))
        })
    }

    fn value<T>(&self, value: Option<T>, literal: impl Fn(&T) -> String) -> String
    where
        Option<T>: Into<Value>,
    {
        let Some(bound) = &self.bound else {
            return value.as_ref().map_or_else(|| "NULL".into(), literal);
        };
        let mut bound = bound.borrow_mut();
        bound.push(value.into());
        format!("{MARK}{}{MARK}", bound.len() - 1)
    }

    /// Replaces the marks with the database's placeholders, and lists the values in their order.
    pub fn statement(self, text: String) -> Statement {
        let backend = self.dialect.backend();
        let bound = self.bound.unwrap_or_default().into_inner();
        let mut sql = String::with_capacity(text.len());
        let mut values = Vec::with_capacity(bound.len());
        for (index, piece) in text.split(MARK).enumerate() {
            match piece.parse::<usize>() {
                Ok(number) if index % 2 == 1 && backend == DbBackend::Postgres => {
                    let _ = write!(sql, "${}", number + 1);
                }
                Ok(number) if index % 2 == 1 => {
                    sql.push('?');
                    values.extend(bound.get(number).cloned());
                }
                _ => sql.push_str(piece),
            }
        }
        let values = if backend == DbBackend::Postgres {
            bound
        } else {
            values
        };
        Statement::from_sql_and_values(backend, sql, values)
    }
}

impl Deref for Sql {
    type Target = dyn Dialect;

    fn deref(&self) -> &Self::Target {
        self.dialect
    }
}

/// Pieces of SQL with commas between them.
pub(super) fn list(pieces: impl IntoIterator<Item = impl ToString>) -> String {
    pieces
        .into_iter()
        .map(|piece| piece.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// A condition that holds if all of those that are given do.
pub(super) fn all(conditions: impl IntoIterator<Item = Option<String>>) -> String {
    let given = conditions.into_iter().flatten();
    given.fold("1 = 1".into(), |all, next| format!("{all} AND {next}"))
}
