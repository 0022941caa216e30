//! What a consumer's tasks share, and how they wait out a database outage.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::membership::Membership;
use super::policy::Policy;
pub(super) use super::queue::Stopping;
use super::turns::Turns;
use crate::broker::seam::{Progress, Subscription};
use crate::db::{Db, Micros, RowId};
use crate::group::{ParkedMessages, Shard, Shards, Share};
use crate::inbox::Inbox;
use crate::task::{Backoff, HealthLog};

// The activities that can fail on the database.
pub(super) const STARTING: &str = "starting";
pub(super) const APPLYING: &str = "applying";
pub(super) const PARKING: &str = "parking";
pub(super) const STORING: &str = "storing one key's messages";
pub(super) const READING: &str = "reading";
pub(super) const RECORDING: &str = "recording";
pub(super) const RESTORING: &str = "restoring";
pub(super) const SHARING: &str = "sharing shards";

/// What a late handler's claim has beyond its time-out, for the steps before the call.
const CLAIM_MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Instance {
    pub inbox: Inbox,
    pub record: Membership,
    pub notes: Mutex<Notes>,
    /// When it last wrote a heartbeat or an effect.
    pub reached_at: Mutex<Instant>,
    /// The attempts at parked messages that are under way.
    pub attempts: Mutex<HashMap<RowId, Uuid>>,
    /// Held while a large message is stored, which takes several times its size.
    pub large_turn: tokio::sync::Mutex<()>,
    pub turns: Turns,
    /// The shards that it is to read.
    pub share: watch::Sender<Share>,
    pub policy: Policy,
    pub health: HealthLog,
    /// Cancelled when the shutdown begins.
    pub stop: tokio_util::sync::CancellationToken,
}

/// What the consumer's other tasks have for the next heartbeat.
#[derive(Default)]
pub(super) struct Notes {
    /// While the instance is subscribed: to what, and how far it has come.
    pub member: Option<(Subscription, watch::Receiver<Progress>)>,
    pub unwanted: u64,
    pub dead_letters: Option<u64>,
    pub first_delivery: Option<Instant>,
    /// The shards that it may have deliveries of, and how far it has come in each.
    pub reading: Share,
    pub shard_progress: Vec<(Shard, watch::Receiver<Progress>)>,
    /// Its last subscription failed or broke.
    pub has_lost_broker: bool,
    /// How far all of the group's shards have come.
    pub shards_caught_up: Option<(Shards, Micros)>,
    /// When a message last came through the wrong shard.
    pub stray_at: Option<Instant>,
}

impl Instance {
    pub fn name(&self) -> &str {
        &self.inbox.group
    }

    pub fn db(&self) -> &Db {
        self.inbox.outbox.database()
    }

    pub fn parked(&self) -> ParkedMessages<'_> {
        ParkedMessages(self.db(), self.name())
    }

    /// How long other instances must leave a message alone, if a handler is late and there are this many calls.
    pub fn late_lease(&self, calls: usize) -> Duration {
        let calls = calls.try_into().unwrap_or(u32::MAX);
        (self.inbox.handler_timeout.saturating_mul(calls)).saturating_add(CLAIM_MARGIN)
    }

    /// No parked message is due later than this.
    pub fn longest_wait(&self) -> Duration {
        let lease = self.late_lease(self.record.routes().most_calls());
        self.policy.longest_wait().max(lease)
    }

    /// Waits for a permit, unless the shutdown begins first.
    pub async fn turn(&self, turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Stopping> {
        tokio::select! {
            biased;
            turn = turns.clone().acquire_owned() => turn.map_err(|_| Stopping),
            () = self.stop.cancelled() => Err(Stopping),
        }
    }

    pub fn note_reached(&self) {
        *self.reached_at.lock() = Instant::now();
    }

    /// Ends once it has written nothing for this long.
    pub async fn until_cut_off(&self, patience: Duration) {
        let deadline = || *self.reached_at.lock() + patience;
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
    }

    /// Ends once that is no longer so.
    pub async fn until_reached(&self, patience: Duration) {
        while self.reached_at.lock().elapsed() >= patience {
            sleep(Backoff::RECONNECT.first).await;
        }
    }

    /// Repeats database work until it succeeds.
    pub async fn persist<T, F: Future<Output = Result<T, outbox_core::Error>>>(
        &self,
        activity: &'static str,
        mut work: impl FnMut() -> F,
    ) -> Result<T, Stopping> {
        // The shutdown ends the wait between two attempts, and never an attempt.
        let gate = &tokio::sync::Mutex::new(());
        let attempt = |number| {
            let observed = self.health.observe(self.db(), (activity, number), work());
            async move { (gate.lock().await, observed.await).1 }
        };
        tokio::select! {
            biased;
            done = Backoff::RECONNECT.retry(attempt) => Ok(done),
            _ = async { (self.stop.cancelled().await, gate.lock().await) } => Err(Stopping),
        }
    }
}
