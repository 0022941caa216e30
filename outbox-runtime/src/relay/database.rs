//! The relay's database work, tried again until it succeeds.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::__private::store::{DEADLINE, EventRef, Store};
use outbox_core::Error;
use tokio::time::{Instant, sleep};

use crate::Part;
use crate::backoff::Backoff;
use crate::cleanup::EventCleaner;
use crate::troubles::Troubles;

const LONGEST_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Database {
    pub store: Store,
    pub troubles: Troubles,
    pub backoff: Backoff,
    pub cleaner: Arc<EventCleaner>,
}

impl Database {
    pub async fn mark(&self, events: &[EventRef]) -> Result<(), Error> {
        match self.cleaner.deletes_on_publish() {
            true => self.store.delete_published(events).await,
            false => self.store.mark_published(events).await,
        }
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
        let (mut failures, mut deadline) = (0u32, DEADLINE);
        loop {
            let began = Instant::now();
            let error = match work(deadline).await {
                Ok(done) => {
                    self.troubles.end(Part::Database, activity);
                    return (done, began.elapsed());
                }
                Err(error) => error,
            };
            failures = failures.saturating_add(1);
            let streak = (self.store.trouble_in(&error), failures);
            self.troubles
                .statement_failed(activity, &error, streak, began);
            // If the database answers something small, the statement was only slow.
            if matches!(error, Error::Timeout { .. }) && self.store.service().await.is_ok() {
                deadline = LONGEST_DEADLINE.min(deadline * 2);
            }
            sleep(self.backoff.after(failures)).await;
        }
    }
}
