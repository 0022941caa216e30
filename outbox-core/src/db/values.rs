//! The ids and times that statements take, and conditions on them.

use std::ops::{Add, Sub};
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use outbox_macros::sql;
use uuid::Uuid;

use super::sql::{Raw, Sql, ToSql};
use crate::message::{Key, Route};

/// The `id` of a row in one of our tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub i64);

/// One stored event. It takes both ids, because a row id can recur after a database failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventRef {
    pub row: RowId,
    pub event_id: Uuid,
}

/// Microseconds: a time since 1970, or the difference of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub i64);

impl Micros {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn of(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }

    pub fn at(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_micros())
    }

    /// Zero if it is negative.
    pub fn duration(self) -> Duration {
        Duration::from_micros(self.0.max(0).unsigned_abs())
    }

    /// For comparing with a column of times, rounded down to a millisecond.
    pub fn as_sql_time(self) -> Sql {
        let time = self.max(Self(0)).time();
        let (second, millis) = (
            time.naive_utc().trunc_subsecs(0),
            time.timestamp_subsec_millis(),
        );
        let written = Sql::raw(format!("{second}.{millis:03}"));
        sql!("@time({written})")
    }

    pub fn time(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default()
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ToSql for Micros {
    fn to_sql(&self) -> Sql {
        self.0.to_sql()
    }
}

impl ToSql for RowId {
    fn to_sql(&self) -> Sql {
        self.0.to_sql()
    }
}

impl ToSql for Route {
    fn to_sql(&self) -> Sql {
        self.as_str().to_sql()
    }
}

/// The condition that a row of a group's table is of this group and key.
pub fn is_key(group: &str, key: &Key) -> Sql {
    sql!(
        "aggregate_id = {key.aggregate_id} AND aggregate_type = {key.aggregate_type} AND consumer_group = {group}"
    )
}

/// The condition that a row of a group's table is of this group and event.
pub fn is_event(group: &str, event_id: Uuid) -> Sql {
    sql!("event_id = {event_id} AND consumer_group = {group}")
}

/// Follows a column that must be one of these ids, of which there must be some.
pub fn one_of(ids: impl IntoIterator<Item = Uuid>) -> Sql {
    Sql::one_of(
        Vec::from_iter(ids.into_iter().map(String::from)).join(","),
        true,
    )
}

/// The condition that a row is one of these events, of which there must be some.
pub fn among(row_column: &'static str, events: &[EventRef]) -> Sql {
    let rows = Vec::from_iter(events.iter().map(|event| event.row.0.to_string()));
    let (rows, ids) = (
        Sql::one_of(rows.join(","), false),
        events.iter().map(|event| event.event_id),
    );
    sql!("{Raw(row_column)} {rows} AND event_id {one_of(ids)}")
}
