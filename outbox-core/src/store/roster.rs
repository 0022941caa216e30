//! Reading the record of groups, and what follows from it for each handler.

use std::collections::BTreeSet;
use std::time::Duration;

use sea_orm::DbErr;

use super::groups::is_live;
use super::{Micros, Row, Sql, Store, Take};
use crate::Error;
use crate::handler::routes::Route;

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
}

/// What only the status needs, and costs more to count.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupCounts {
    pub kept: u64,
    /// `None` until an audit has found events for the group.
    pub missing: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct HandlerRow {
    pub take: Take,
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
    pub takes: BTreeSet<Take>,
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

/// One type of event that a group on `local:` takes.
#[derive(Clone, Debug)]
pub struct LocalTake {
    pub group: String,
    pub take: Take,
}

impl Roster {
    /// Those that are not retired.
    pub fn current(&self) -> impl Iterator<Item = &HandlerRow> {
        self.handlers.iter().filter(|row| row.retired_at.is_none())
    }

    pub fn is_live(&self, take: &Take) -> bool {
        (self.sets.iter()).any(|set| set.is_live && set.takes.contains(take))
    }

    /// Those that no running instance has.
    pub fn absent(&self) -> impl Iterator<Item = &HandlerRow> {
        self.current().filter(|row| !self.is_live(&row.take))
    }

    /// The other handlers of this one's event, each with the time until which the two had never been
    /// in one instance. Until then they were alternatives, as after a rename: one stands for the other.
    pub fn alternatives<'a>(
        &'a self,
        row: &'a HandlerRow,
    ) -> impl Iterator<Item = (&'a str, Micros)> {
        let others = self.handlers.iter().filter(|other| {
            let came_in_time = other.retired_at.is_none_or(|at| at >= row.recorded_at);
            other.take.route == row.take.route && other.take != row.take && came_in_time
        });
        others.filter_map(|other| {
            let has =
                |set: &HandlerSet, name: &str| set.takes.iter().any(|take| take.handler == name);
            let together = (self.sets.iter())
                .filter(|set| has(set, &row.take.handler) && has(set, &other.take.handler));
            let met_at = together.map(|set| set.recorded_at).min();
            let until = met_at.unwrap_or(Micros::MAX);
            let were_apart = until > row.recorded_at.max(other.recorded_at);
            were_apart.then_some((other.take.handler.as_str(), until))
        })
    }
}

impl Store {
    /// Only the number of the roster, which is all that a delivery needs while that is unchanged.
    pub async fn roster_number(&self, group: &str) -> Result<Option<i64>, Error> {
        let select = |sql: &Sql| {
            format!(
                "SELECT roster FROM outbox_groups WHERE {}",
                sql.is_group(group)
            )
        };
        Ok(self.query(select, Row::int).await?.pop())
    }

    pub async fn group(&self, group: &str) -> Result<Option<GroupRow>, Error> {
        let select = |sql: &Sql| select_groups(sql, "") + " WHERE " + &sql.is_group(group);
        Ok(self.query(select, read_group).await?.pop())
    }

    pub async fn groups(&self) -> Result<Vec<(GroupRow, GroupCounts)>, Error> {
        let select = |sql: &Sql| {
            let missing = sql.as_int("SUM(missing)");
            let counts = format!(
                ", (SELECT COUNT(*) FROM outbox_kept_messages WHERE {OF_GROUP}), \
                 (SELECT {missing} FROM outbox_audits WHERE {OF_GROUP} AND checked + missing > 0)"
            );
            select_groups(sql, &counts)
        };
        let read = |row: &mut Row| {
            let group = read_group(row)?;
            let counts = GroupCounts {
                kept: row.count()?,
                missing: row.opt_int()?.map(i64::unsigned_abs),
            };
            Ok((group, counts))
        };
        self.query(select, read).await
    }

    /// The number is read first, so a change that is half seen shows in the next number.
    pub async fn roster(&self, group: &str) -> Result<Option<Roster>, Error> {
        let Some(row) = self.group(group).await? else {
            return Ok(None);
        };
        let handlers = |sql: &Sql| {
            format!(
                "SELECT handler, route, aggregate_type, event_type, recorded_at, bound_at, absent_for, retired_at \
                 FROM outbox_handlers WHERE {} ORDER BY handler, route",
                sql.is_group(group)
            )
        };
        let handlers = self.query(handlers, |row| {
            Ok(HandlerRow {
                take: read_take(row)?,
                aggregate_type: row.text()?,
                event_type: row.text()?,
                recorded_at: row.micros()?,
                bound_at: row.opt_micros()?,
                absent_for: row.micros()?.duration(),
                retired_at: row.opt_micros()?,
            })
        });
        // A handler is recorded with its set, so the sets come second.
        let handlers = handlers.await?;
        let sets = |sql: &Sql| {
            format!(
                "SELECT handlers, recorded_at, (SELECT COUNT(*) FROM outbox_consumers \
                 WHERE {OF_GROUP} AND set_id = g.set_id AND {}) FROM outbox_handler_sets g WHERE {}",
                is_live(sql),
                sql.is_group(group)
            )
        };
        let sets = self.query(sets, |row| {
            let takes = serde_json::from_str(&row.text()?);
            Ok(HandlerSet {
                takes: takes.map_err(|error| DbErr::Json(error.to_string()))?,
                recorded_at: row.micros()?,
                is_live: row.count()? > 0,
            })
        });
        Ok(Some(Roster {
            group: row,
            handlers,
            sets: sets.await?,
        }))
    }

    pub async fn local_takes(&self) -> Result<Vec<LocalTake>, Error> {
        let select = "SELECT g.consumer_group, handler, route FROM outbox_groups g JOIN outbox_handlers h \
            ON h.consumer_group = g.consumer_group WHERE is_local = 1 AND retired_at IS NULL";
        let read = |row: &mut Row| {
            Ok(LocalTake {
                group: row.text()?,
                take: read_take(row)?,
            })
        };
        self.query(|_| select.into(), read).await
    }
}

const OF_GROUP: &str = "consumer_group = g.consumer_group";

/// `more` is further columns, each after a comma.
fn select_groups(sql: &Sql, more: &str) -> String {
    format!(
        "SELECT consumer_group, roster, inherited, keep_inbox, caught_up_at, unwanted, dead_letters, \
         (SELECT COUNT(*) FROM outbox_consumers WHERE {OF_GROUP} AND {}), \
         (SELECT MIN(recorded_at) FROM outbox_handlers WHERE {OF_GROUP} AND retired_at IS NULL), {}{more} \
         FROM outbox_groups g",
        is_live(sql),
        sql.clock()
    )
}

fn read_group(row: &mut Row) -> Result<GroupRow, DbErr> {
    Ok(GroupRow {
        name: row.text()?,
        roster: row.int()?,
        inherited: row.int()? != 0,
        keep_inbox: row.opt_micros()?.map(Micros::duration),
        caught_up_at: row.opt_micros()?,
        unwanted: row.count()?,
        dead_letters: row.count()?,
        instances: row.count()?,
        recorded_at: row.opt_micros()?,
        now: row.micros()?,
    })
}

pub(super) fn read_take(row: &mut Row) -> Result<Take, DbErr> {
    Ok(Take {
        handler: row.text()?,
        route: Route::stored(row.text()?),
    })
}
