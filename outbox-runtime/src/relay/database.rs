//! The relay's database work, tried again until it succeeds.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbox_core::Error;
use tokio::time::Instant;

use super::plan::{Outcomes, PARTLY_REFUSED_FACTOR, Partitions};
use super::tables::{HeldKeys, PendingEvents};
use crate::cleanup::{EventCleaner, PublishedEvents};
use crate::db::{DEADLINE, Db, EventRef, Schema};
use crate::task::{Backoff, HealthLog};

const LONGEST_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Database {
    pub db: Db,
    pub health: HealthLog,
    pub backoff: Backoff,
    pub payload_limit: usize,
    pub cleaner: Arc<EventCleaner>,
}

impl Database {
    /// No hold is due later than this, unless the database's clock has stepped back.
    pub fn longest_hold(&self) -> Duration {
        self.backoff.longest * PARTLY_REFUSED_FACTOR
    }

    pub async fn mark(&self, events: &[EventRef]) -> Result<(), Error> {
        // Fewer are deleted if the stored policy has changed.
        let is_done = events.is_empty()
            || self.cleaner.deletes_on_publish()
                && PublishedEvents(&self.db).delete_on_publish(events).await?
                    >= events.len() as u64;
        match is_done {
            true => Ok(()),
            false => PendingEvents(&self.db).mark_published(events).await,
        }
    }

    /// Safe to repeat. Marks go first, so a stored hold always names its key's oldest pending event.
    pub async fn save(&self, outcomes: &Outcomes, partitions: Partitions) -> Result<(), Error> {
        let refs =
            |events: &[(_, EventRef)]| Vec::from_iter(events.iter().map(|(_, event)| *event));
        let held = HeldKeys(&self.db);
        self.mark(&refs(&outcomes.confirmed)).await?;
        held.release(&outcomes.released).await?;
        for (hold, events) in &outcomes.holds {
            held.hold(&refs(events), hold).await?;
        }
        for topic in &outcomes.routed_topics {
            held.release_topic(topic, partitions).await?;
        }
        Ok(())
    }

    /// Gives the result, and how long the successful attempt took. `work` gets the deadline for
    /// statements whose cost grows with the table.
    pub async fn persist<T, F>(
        &self,
        activity: &'static str,
        work: impl Fn(Duration) -> F,
    ) -> (T, Duration)
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (work, doublings) = (&work, &AtomicU32::new(0));
        let attempt = |number| async move {
            let deadline =
                LONGEST_DEADLINE.min(DEADLINE * 2_u32.pow(doublings.load(Relaxed).min(16)));
            let began = Instant::now();
            let error = match self
                .health
                .observe(&self.db, (activity, number), work(deadline))
                .await
            {
                Ok(done) => return Ok((done, began.elapsed())),
                Err(error) => error,
            };
            // If the database answers something small, the statement was only slow.
            if matches!(error, Error::Timeout { .. })
                && Schema::of(&self.db).service().await.is_ok()
            {
                doublings.fetch_add(1, Relaxed);
            }
            Err(error)
        };
        self.backoff.retry(attempt).await
    }
}
