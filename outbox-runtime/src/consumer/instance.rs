//! What a consumer's tasks share, and how they wait out a database outage.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::membership::Membership;
use super::policy::Policy;
use crate::broker::seam::{Progress, Subscription};
use crate::db::{Db, RowId};
use crate::group::ParkedMessages;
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
}

/// The shutdown began while something waited for the database.
pub(super) struct Stopping;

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
