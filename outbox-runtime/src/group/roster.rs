//! A group's record as it was read, and what follows from it for each handler.

use std::collections::BTreeSet;
use std::time::Duration;

use sea_orm::DbErr;

use super::shards::{Resharding, Shards};
use crate::db::{Micros, Row, Sql, join, sql};
use crate::message::Route;

/// A handler, with one type of event that it takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct HandlerRoute {
    pub handler: String,
    pub route: Route,
}

impl HandlerRoute {
    pub(super) fn read(row: &mut Row) -> Result<Self, DbErr> {
        Ok(Self {
            handler: row.text()?,
            route: Route::stored(row.text()?),
        })
    }

    /// The condition that a row of the handlers or of the kept messages is for one of these.
    pub(super) fn any_of(group: &str, entries: &[&Self]) -> Sql {
        let each = entries
            .iter()
            .map(|it| sql!("(handler = {it.handler} AND route = {it.route})"));
        let any = join(" OR ", [sql!("1 = 0")].into_iter().chain(each));
        sql!("consumer_group = {group} AND ({any})")
    }
}

/// A group's row.
#[derive(Clone, Debug, Default)]
pub struct GroupRow {
    pub name: String,
    /// Rises with each change of the group's handlers or instances.
    pub roster: i64,
    /// It may have run, and cleaned its inbox, before it was recorded.
    pub inherited: bool,
    pub keep_inbox: Option<Duration>,
    pub caught_up_at: Option<Micros>,
    pub unwanted: u64,
    pub dead_letters: u64,
    pub instances: u64,
    /// When its oldest handler that is not retired was recorded.
    pub recorded_at: Option<Micros>,
    /// The database's time at this reading.
    pub now: Micros,
    /// The highest that an instance has needed.
    pub prefetch: u16,
    /// The number that it reads, the one that an instance named last, and the way between them.
    /// The first is missing until a broker that has shards has been asked.
    pub shards: Option<Shards>,
    pub wanted_shards: Option<Shards>,
    pub resharding: Resharding,
}

impl GroupRow {
    /// The number that it should change to.
    pub fn next_shards(&self) -> Option<Shards> {
        let (wanted, shards) = self.wanted_shards.zip(self.shards)?;
        (wanted != shards).then_some(wanted)
    }
}

#[derive(Clone, Debug)]
pub struct HandlerRow {
    pub entry: HandlerRoute,
    pub aggregate_type: String,
    pub event_type: String,
    pub recorded_at: Micros,
    pub bound_at: Option<Micros>,
    pub absent_for: Duration,
    pub retired_at: Option<Micros>,
}

/// The handlers that some instance has had.
#[derive(Clone, Debug)]
pub struct HandlerSet {
    pub entries: BTreeSet<HandlerRoute>,
    pub recorded_at: Micros,
    /// A running instance has them.
    pub is_live: bool,
}

/// One group's handlers, and the instances that have them.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub group: GroupRow,
    pub handlers: Vec<HandlerRow>,
    pub sets: Vec<HandlerSet>,
}

impl Roster {
    /// Those that are not retired.
    pub fn current(&self) -> impl Iterator<Item = &HandlerRow> {
        self.handlers.iter().filter(|row| row.retired_at.is_none())
    }

    pub fn is_live(&self, entry: &HandlerRoute) -> bool {
        (self.sets.iter()).any(|set| set.is_live && set.entries.contains(entry))
    }

    /// Those that no running instance has.
    pub fn absent(&self) -> impl Iterator<Item = &HandlerRow> {
        self.current().filter(|row| !self.is_live(&row.entry))
    }

    /// The other handlers of this one's event that have never been in one instance with it. They
    /// are its alternatives, as after a rename: one stands for the other.
    pub fn alternatives<'a>(&'a self, row: &'a HandlerRow) -> impl Iterator<Item = &'a str> {
        let has = |set: &HandlerSet, row: &HandlerRow| {
            set.entries
                .iter()
                .any(|entry| entry.handler == row.entry.handler)
        };
        let others = self.handlers.iter().filter(move |other| {
            other.entry.route == row.entry.route
                && other.entry != row.entry
                && other.retired_at.is_none_or(|at| at >= row.recorded_at)
                && !self.sets.iter().any(|set| has(set, row) && has(set, other))
        });
        others.map(|other| other.entry.handler.as_str())
    }
}
