//! Counting a group's runs that did not end in a shutdown.

use outbox_core::Error;

use crate::db::{Db, Row, sql};

/// A group's row of `outbox_consumer_runs`.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a>(pub &'a Db, pub &'a str);

impl Runs<'_> {
    /// Counts a run as unfinished, and gives the count with it.
    pub async fn begin(self) -> Result<u64, Error> {
        let script = sql!(
            "INSERT INTO outbox_consumer_runs (consumer_group, unfinished) VALUES ({self.1}, 1)
             @on_conflict(consumer_group) unfinished = outbox_consumer_runs.unfinished + 1;
             SELECT unfinished FROM outbox_consumer_runs WHERE consumer_group = {self.1}"
        );
        Ok(self.0.query_one(script, Row::count).await?.unwrap_or(1))
    }

    pub async fn set_unfinished(self, count: u32) -> Result<(), Error> {
        self.0.run(sql!("UPDATE outbox_consumer_runs SET unfinished = {count} WHERE consumer_group = {self.1}")).await
    }
}
