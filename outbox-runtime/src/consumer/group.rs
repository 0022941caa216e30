//! What a consumer's tasks share, and how they wait out a database outage.

use outbox_core::__private::Inbox;
use outbox_core::__private::store::Store;

use super::heartbeat::News;
use super::policy::Policy;
use super::record::Record;
use crate::Part;
use crate::backoff::Backoff;
use crate::troubles::Troubles;

// The activities that can fail on the database.
pub(super) const STARTING: &str = "starting";
pub(super) const APPLYING: &str = "applying";
pub(super) const PARKING: &str = "parking";
pub(super) const READING: &str = "reading";
pub(super) const RECORDING: &str = "recording";
pub(super) const RESTORING: &str = "restoring";

pub(super) struct Group {
    pub inbox: Inbox,
    pub record: Record,
    pub news: News,
    pub policy: Policy,
    pub troubles: Troubles,
    /// Cancelled when the shutdown begins.
    pub stop: tokio_util::sync::CancellationToken,
}

/// The shutdown began while something waited for the database.
pub(super) struct Stopping;

impl Group {
    pub fn name(&self) -> &str {
        &self.inbox.group
    }

    pub fn store(&self) -> &Store {
        self.inbox.outbox.store()
    }

    /// Repeats database work until it succeeds.
    pub async fn persist<T, F: Future<Output = Result<T, outbox_core::Error>>>(
        &self,
        activity: &'static str,
        mut work: impl FnMut() -> F,
    ) -> Result<T, Stopping> {
        let mut failures = 0u32;
        loop {
            let began = tokio::time::Instant::now();
            let error = match work().await {
                Ok(value) => {
                    self.troubles.end(Part::Database, activity);
                    return Ok(value);
                }
                Err(error) => error,
            };
            failures = failures.saturating_add(1);
            let streak = (self.store().trouble_in(&error), failures);
            self.troubles
                .statement_failed(activity, &error, streak, began);
            let pause = tokio::time::sleep(Backoff::RECONNECT.after(failures));
            self.stop.run_until_cancelled(pause).await.ok_or(Stopping)?;
        }
    }
}
