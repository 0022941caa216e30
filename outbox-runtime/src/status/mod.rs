//! The state of an outbox in one look, and the gauges that follow it.

mod backlog;
mod gauges;
mod metrics;

use std::collections::BTreeMap;
use std::time::Duration;

use backlog::{Backlog, Counts, ParkedCount};
pub(crate) use gauges::{Gauges, INTERVAL};
use serde::{Serialize, Serializer};

use crate::cleanup::StoredPolicy;
use crate::db::{Db, Schema};
use crate::group::Groups;
use crate::{Error, Keep, Retention, Slots};

/// What waits in one service's database. Its JSON form is that of `outbox status --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The service's name.
    pub service: String,
    /// The events that the broker has yet to confirm, held ones included.
    pub pending: u64,
    /// Whether `pending` and `avg_lag` come from a sample, as they do above 50,000 events.
    pub estimated: bool,
    /// The age of the oldest pending event. Zero if there is none.
    #[serde(rename = "max_lag_seconds", serialize_with = "seconds")]
    pub max_lag: Duration,
    /// The mean age of the pending events.
    #[serde(rename = "avg_lag_seconds", serialize_with = "seconds")]
    pub avg_lag: Duration,
    /// The events that were published in the last 5 seconds, and not deleted at once.
    #[serde(skip)]
    pub(crate) published_in_5_seconds: u64,
    /// All held keys: `relay_held_keys` and each group's.
    pub held_keys: u64,
    /// The keys whose oldest pending event the broker did not take. [`Admin::held`](crate::Admin::held) lists them.
    pub relay_held_keys: u64,
    /// The parked messages of all groups, dead ones included.
    pub parked: u64,
    /// The parked messages that wait for an operator.
    pub dead: u64,
    /// The events that wait for their time. They are neither pending nor lag.
    pub scheduled: u64,
    /// Whether `scheduled` comes from a sample, as it does above about 50,000 events.
    pub scheduled_estimated: bool,
    /// How long ago the earliest of them should have gone. Zero if none is late.
    #[serde(rename = "scheduled_overdue_seconds", serialize_with = "seconds")]
    pub scheduled_overdue: Duration,
    /// How many relays are live.
    pub relays: u64,
    /// What becomes of published events. A migrated database has no policy until a relay starts.
    pub retention: Option<Retention>,
    /// The groups that are recorded here or have parked messages, by name.
    pub groups: Vec<GroupStatus>,
    /// Set while the outbox has a replication slot, or Debezium owns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<Slots>,
}

/// The state of one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The group's name.
    pub group: String,
    /// Its parked messages, dead ones included.
    pub parked: u64,
    /// Those that wait for an operator.
    pub dead: u64,
    /// The keys that they hold.
    pub held_keys: u64,
    /// Its running instances.
    pub instances: u64,
    /// How many shards it has on RabbitMQ. Any other group has 1.
    pub shards: u64,
    /// Of several shards, those that no instance has. Their events wait in the broker.
    pub unread_shards: u64,
    /// The number of shards that it is changing to.
    pub next_shards: Option<u64>,
    /// The copies that it keeps for handlers which no running instance has.
    pub kept: u64,
    /// The events that it was sent, in all, and that none of its handlers wanted.
    pub unwanted: u64,
    /// The messages in its queue of dead letters on RabbitMQ, as a consumer last saw it.
    pub dead_letters: u64,
    /// The events that its last audits found missing, if it has been audited.
    pub missing: Option<u64>,
    /// The time since all that the broker then had for it was applied or stored.
    #[serde(rename = "behind_seconds", serialize_with = "optional_seconds")]
    pub behind: Option<Duration>,
    /// How long its inbox rows stay.
    pub keep_inbox: Option<Keep>,
}

impl Status {
    pub(crate) async fn read(db: &Db) -> Result<Self, Error> {
        let totals = Counts::read(db, Duration::from_secs(5)).await;
        if let Err(outbox_core::Error::SchemaMissing) = totals {
            // The tables may be of an older format.
            Schema::of(db).format().await?;
        }
        let totals = totals?;
        Schema::of(db).check_safety().await?;
        let backlog = match totals.any_pending {
            true => Backlog::read(db).await?,
            false => Default::default(),
        };
        let (retention, recorded) = (StoredPolicy(db).read().await?, Groups(db).all().await?);
        let mut groups = BTreeMap::new();
        for (row, counts) in recorded {
            let Some(recorded_at) = row.recorded_at else {
                continue;
            };
            let shards = u64::from(row.shards.unwrap_or_default().count());
            let status = GroupStatus {
                group: row.name.clone(),
                instances: row.instances,
                shards,
                unread_shards: if shards > 1 {
                    shards.saturating_sub(counts.leased_shards)
                } else {
                    0
                },
                next_shards: row.next_shards().map(|next| next.count().into()),
                kept: counts.kept,
                unwanted: row.unwanted,
                dead_letters: row.dead_letters,
                missing: counts.missing,
                behind: Some((row.now - row.caught_up_at.unwrap_or(recorded_at)).duration()),
                keep_inbox: row.keep_inbox.map(Keep::from),
                ..GroupStatus::default()
            };
            groups.insert(row.name, status);
        }
        if totals.any_parked {
            for count in ParkedCount::read(db).await? {
                let status: &mut GroupStatus = groups.entry(count.group.clone()).or_default();
                (status.group, status.parked) = (count.group, count.parked);
                status.shards = status.shards.max(1);
                (status.dead, status.held_keys) = (count.dead, count.held_keys);
            }
        }
        let groups = Vec::from_iter(groups.into_values());
        let sum = |count: fn(&GroupStatus) -> u64| groups.iter().map(count).sum::<u64>();
        Ok(Self {
            service: totals.service,
            pending: backlog.pending,
            estimated: backlog.estimated,
            max_lag: backlog.max_lag,
            avg_lag: backlog.avg_lag,
            held_keys: totals.held_keys + sum(|group| group.held_keys),
            relay_held_keys: totals.held_keys,
            published_in_5_seconds: totals.published,
            parked: sum(|group| group.parked),
            dead: sum(|group| group.dead),
            scheduled: totals.scheduled,
            scheduled_estimated: totals.scheduled_is_estimated,
            scheduled_overdue: totals.overdue,
            relays: totals.relays,
            retention: retention.map(|it| it.retention),
            groups,
            slots: match totals.any_slot {
                true => Some(Slots::read(db).await?),
                false => None,
            },
        })
    }
}

fn optional_seconds<S: Serializer>(
    time: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => seconds(time, serializer),
        None => serializer.serialize_none(),
    }
}

pub(crate) fn seconds<S: Serializer>(lag: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(lag.as_millis() as f64 / 1000.0)
}
