//! The state of an outbox in one look, and its live relays.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::{Admin, Slots};
use crate::Error;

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
    /// The keys whose oldest pending event the broker did not take. [`Admin::held`] lists them.
    pub relay_held_keys: u64,
    /// The parked messages of all groups, dead ones included.
    pub parked: u64,
    /// The parked messages that wait for an operator.
    pub dead: u64,
    /// How many relays are live.
    pub relays: u64,
    /// The groups that have parked messages, by name.
    pub groups: Vec<GroupStatus>,
    /// Set while the outbox has a replication slot, or Debezium owns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<Slots>,
}

/// What one group has parked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
}

/// A relay whose lease has not expired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LiveRelay {
    /// New at each start.
    pub id: Uuid,
    /// How it finds events, such as `poll`.
    pub mode: String,
    /// Where it sends them, in words.
    pub destination: String,
    /// Whether it can reach the broker.
    pub ready: bool,
    /// When it started.
    pub started_at: DateTime<Utc>,
    /// Its share of the 32 partitions that keys hash into.
    pub partitions: usize,
}

impl Admin {
    /// Counts what waits. It reads about 60,000 pending events at most, however many there are.
    pub async fn status(&self) -> Result<Status, Error> {
        let store = self.outbox.store();
        let tally = store.tally(Duration::from_secs(5)).await?;
        let backlog = match tally.any_pending {
            true => store.backlog().await?,
            false => Default::default(),
        };
        let groups = match tally.any_parked {
            true => store.count_parked().await?,
            false => Vec::new(),
        };
        let groups = groups.into_iter().map(|count| GroupStatus {
            group: count.group,
            parked: count.parked,
            dead: count.dead,
            held_keys: count.held_keys,
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by(|a, b| a.group.cmp(&b.group));
        let sum = |count: fn(&GroupStatus) -> u64| groups.iter().map(count).sum::<u64>();
        Ok(Status {
            service: tally.service,
            pending: backlog.pending,
            estimated: backlog.estimated,
            max_lag: backlog.max_lag,
            avg_lag: backlog.avg_lag,
            held_keys: tally.held_keys + sum(|group| group.held_keys),
            relay_held_keys: tally.held_keys,
            published_in_5_seconds: tally.published,
            parked: sum(|group| group.parked),
            dead: sum(|group| group.dead),
            relays: tally.relays,
            groups,
            slots: match tally.any_slot {
                true => Some(Slots::read(store).await?),
                false => None,
            },
        })
    }

    /// The live relays, oldest first.
    pub async fn relays(&self) -> Result<Vec<LiveRelay>, Error> {
        let leases = self.outbox.store().leases().await?;
        let live = leases.relays.iter().filter(|relay| relay.live);
        let mut live: Vec<_> = live
            .map(|relay| LiveRelay {
                id: relay.id.0,
                mode: relay.route.mode.clone(),
                destination: relay.route.destination.clone(),
                ready: relay.ready,
                started_at: relay.started_at,
                partitions: leases.owned_by(Some(relay.id)).iter().count(),
            })
            .collect();
        live.sort_by_key(|relay| (relay.started_at, relay.id));
        Ok(live)
    }
}

fn seconds<S: Serializer>(lag: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(lag.as_millis() as f64 / 1000.0)
}
