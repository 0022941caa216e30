//! What a consumer's tasks share, and how they wait out a database outage.

use parking_lot::Mutex;
use tokio::sync::watch;

use super::membership::Membership;
use super::policy::Policy;
use crate::broker::seam::{Progress, Subscription};
use crate::db::Db;
use crate::group::ParkedMessages;
use crate::inbox::Inbox;
use crate::task::{Backoff, HealthLog};

// The activities that can fail on the database.
pub(super) const STARTING: &str = "starting";
pub(super) const APPLYING: &str = "applying";
pub(super) const PARKING: &str = "parking";
pub(super) const READING: &str = "reading";
pub(super) const RECORDING: &str = "recording";
pub(super) const RESTORING: &str = "restoring";

pub(super) struct Instance {
    pub inbox: Inbox,
    pub record: Membership,
    pub notes: Mutex<Notes>,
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
