//! `outbox_groups`, with each group's handlers, the sets that they come in, and its instances.

mod leasing;
mod writing;

use std::time::Duration;

pub use leasing::Renewal;
use outbox_core::Error;
use sea_orm::DbErr;
use uuid::Uuid;
pub use writing::{CaughtUp, Heartbeat, Registration};

use super::roster::{GroupRow, HandlerRoute, HandlerRow, HandlerSet, Roster};
use super::shards::{Resharding, Shards};
use crate::db::{Db, Micros, Row, Schema, Sql, sql};

/// An instance whose heartbeat is older counts as stopped.
pub const INSTANCE_LEASE: Duration = Duration::from_secs(15);

/// An instance that has not said for this long that it can read shards loses them.
const SHARD_LEASE: Duration = Duration::from_secs(5);

/// One group's record.
#[derive(Clone, Copy)]
pub struct GroupRecord<'a>(pub &'a Db, pub &'a str);

/// The records of all groups.
#[derive(Clone, Copy)]
pub struct Groups<'a>(pub &'a Db);

/// What only the status needs, and costs more to count.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupCounts {
    pub kept: u64,
    /// `None` until an audit has found events for the group.
    pub missing: Option<u64>,
    /// The shards that an instance has a lease for.
    pub leased_shards: u64,
}

impl GroupRecord<'_> {
    /// Only the number of the roster, which is all that a delivery needs while that is unchanged.
    pub async fn roster_number(self) -> Result<Option<i64>, Error> {
        let select = sql!("SELECT roster FROM outbox_groups WHERE consumer_group = {self.1}");
        self.0.query_one(select, Row::int).await
    }

    /// The last heartbeat of each other instance that has not left, and its age.
    pub async fn heartbeats(self, own: Uuid) -> Result<Vec<((Uuid, Micros), Duration)>, Error> {
        let select = sql!(
            "SELECT @text(id), seen_at, @micros(@now) - seen_at FROM outbox_consumers
             WHERE consumer_group = {self.1} AND id <> {own}"
        );
        let read = |row: &mut Row| Ok(((row.uuid()?, row.micros()?), row.micros()?.duration()));
        self.0.query(select, read).await
    }

    pub async fn row(self) -> Result<Option<GroupRow>, Error> {
        let select =
            sql!("SELECT {group_columns()} FROM outbox_groups g WHERE consumer_group = {self.1}");
        self.0.query_one(select, read_group).await
    }

    /// The number is read first, so a change that is half seen shows in the next number. A handler is
    /// recorded with its set, so the sets come last.
    pub async fn roster(self) -> Result<Option<Roster>, Error> {
        let Self(db, name) = self;
        let Some(group) = self.row().await? else {
            return Ok(None);
        };
        let select = sql!(
            "SELECT handler, route, aggregate_type, event_type, recorded_at, bound_at, absent_for, retired_at
             FROM outbox_handlers WHERE consumer_group = {name} ORDER BY handler, route"
        );
        let read = |row: &mut Row| {
            Ok(HandlerRow {
                entry: HandlerRoute::read(row)?,
                aggregate_type: row.text()?,
                event_type: row.text()?,
                recorded_at: row.micros()?,
                bound_at: row.opt_micros()?,
                absent_for: row.micros()?.duration(),
                retired_at: row.opt_micros()?,
            })
        };
        let handlers = db.query(select, read).await?;
        let select = sql!(
            "SELECT handlers, recorded_at, (SELECT COUNT(*) FROM outbox_consumers
                 WHERE consumer_group = g.consumer_group AND set_id = g.set_id AND {is_live()})
             FROM outbox_handler_sets g WHERE consumer_group = {name}"
        );
        let read = |row: &mut Row| {
            let entries = serde_json::from_str(&row.text()?);
            Ok(HandlerSet {
                entries: entries.map_err(|error| DbErr::Json(error.to_string()))?,
                recorded_at: row.micros()?,
                is_live: row.flag()?,
            })
        };
        Ok(Some(Roster {
            group,
            handlers,
            sets: db.query(select, read).await?,
        }))
    }

    /// Fails for a group that has no handler on record.
    pub async fn known_roster(self) -> Result<Roster, crate::Error> {
        Schema::of(self.0).format().await?;
        if let Some(roster) = self
            .roster()
            .await?
            .filter(|it| it.current().next().is_some())
        {
            return Ok(roster);
        }
        let rows = Groups(self.0).all().await?.into_iter();
        let known = Vec::from_iter(rows.filter_map(|(row, _)| row.recorded_at.map(|_| row.name)));
        let reason = format!(
            "is not recorded in this database, which has the groups {known:?}. A consumer records its group when it starts"
        );
        Err(crate::Error::group(self.1, reason))
    }
}

impl Groups<'_> {
    pub async fn all(self) -> Result<Vec<(GroupRow, GroupCounts)>, Error> {
        let select = sql!(
            "SELECT {group_columns()},
                 (SELECT COUNT(*) FROM outbox_kept_messages WHERE consumer_group = g.consumer_group),
                 (SELECT @int(SUM(missing)) FROM outbox_audits
                     WHERE consumer_group = g.consumer_group AND checked + missing > 0),
                 (SELECT COUNT(*) FROM outbox_shards s JOIN outbox_consumers c ON c.id = s.instance
                     WHERE s.consumer_group = g.consumer_group AND s.shards = g.shards AND {is_serving()})
             FROM outbox_groups g"
        );
        let read = |row: &mut Row| {
            let (group, kept) = (read_group(row)?, row.count()?);
            Ok((
                group,
                GroupCounts {
                    kept,
                    missing: row.opt_int()?.map(i64::unsigned_abs),
                    leased_shards: row.count()?,
                },
            ))
        };
        self.0.query(select, read).await
    }

    /// Each handler of the groups on `local:`, after its group's name.
    pub async fn local_handlers(self) -> Result<Vec<(String, HandlerRoute)>, Error> {
        let select = sql!(
            "SELECT g.consumer_group, handler, route FROM outbox_groups g
             JOIN outbox_handlers h ON h.consumer_group = g.consumer_group WHERE is_local = 1 AND retired_at IS NULL"
        );
        self.0
            .query(select, |row| Ok((row.text()?, HandlerRoute::read(row)?)))
            .await
    }
}

/// A condition for `outbox_consumers`. A heartbeat in the future is from before the clock stepped back.
fn is_live() -> Sql {
    sql!("(ABS(seen_at - @micros(@now)) < {INSTANCE_LEASE})")
}

/// Another such condition.
fn is_serving() -> Sql {
    sql!("(ABS(serving_at - @micros(@now)) < {SHARD_LEASE})")
}

/// Of the group with the alias `g`.
fn group_columns() -> Sql {
    sql!(
        "consumer_group, roster, inherited, keep_inbox, caught_up_at, unwanted, dead_letters,
         (SELECT COUNT(*) FROM outbox_consumers WHERE consumer_group = g.consumer_group AND {is_live()}),
         (SELECT MIN(recorded_at) FROM outbox_handlers WHERE consumer_group = g.consumer_group AND retired_at IS NULL),
         @micros(@now), prefetch, shards, wanted_shards, next_shards, former_shards, resharded_at"
    )
}

fn read_group(row: &mut Row) -> Result<GroupRow, DbErr> {
    Ok(GroupRow {
        name: row.text()?,
        roster: row.int()?,
        inherited: row.flag()?,
        keep_inbox: row.opt_micros()?.map(Micros::duration),
        caught_up_at: row.opt_micros()?,
        unwanted: row.count()?,
        dead_letters: row.count()?,
        instances: row.count()?,
        recorded_at: row.opt_micros()?,
        now: row.micros()?,
        prefetch: row.count()?.try_into().unwrap_or(u16::MAX),
        shards: read_shards(row)?,
        wanted_shards: read_shards(row)?,
        resharding: match (read_shards(row)?, read_shards(row)?, row.opt_micros()?) {
            (Some(next), _, None) => Resharding::Declaring(next),
            (Some(next), _, Some(since)) => Resharding::Filling(next, since),
            (_, Some(former), Some(since)) => Resharding::Deleting(former, since),
            (.., Some(since)) => Resharding::Resting(since),
            _ => Resharding::None,
        },
    })
}

fn read_shards(row: &mut Row) -> Result<Option<Shards>, DbErr> {
    Ok(row.opt_int()?.and_then(Shards::new))
}
