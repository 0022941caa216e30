//! A replay's row. Inbox rows up to its start do not stop it, and later ones are its own progress.

use std::collections::BTreeMap;
use std::time::Duration;

use outbox_core::Error;

use crate::db::{Db, list, sql};
use crate::group::InboxRows;

/// More than one tick of the coarsest database clock.
const TICK: Duration = Duration::from_millis(5);

/// A group's rows of `outbox_replays`.
#[derive(Clone, Copy)]
pub struct Replays<'a>(pub &'a Db, pub &'a str);

impl Replays<'_> {
    /// Starts a replay of these handlers afresh. They share one start.
    pub async fn begin(self, handlers: &[&str]) -> Result<(), Error> {
        InboxRows(self.0, self.1)
            .restore_discarded(handlers)
            .await?;
        let rows = list(
            handlers
                .iter()
                .map(|name| sql!("({self.1}, {name}, @now, 0)")),
        );
        let insert = sql!(
            "INSERT INTO outbox_replays (consumer_group, handler, started_at, finished) VALUES {rows}
             @on_conflict(consumer_group, handler) finished = 0, started_at = @now"
        );
        self.0.run(insert).await?;
        tokio::time::sleep(TICK).await;
        Ok(())
    }

    /// The handlers whose replay has not ended, each with its start in microseconds.
    pub async fn unfinished(self) -> Result<BTreeMap<String, i64>, Error> {
        let select = sql!(
            "SELECT handler, @micros(started_at) FROM outbox_replays WHERE consumer_group = {self.1} AND finished = 0"
        );
        let starts = self.0.query(select, |row| Ok((row.text()?, row.int()?)));
        Ok(starts.await?.into_iter().collect())
    }

    pub async fn finish(self, handlers: &[&str]) -> Result<(), Error> {
        self.0.run(sql!("UPDATE outbox_replays SET finished = 1 WHERE consumer_group = {self.1} AND handler IN ({list(handlers)})")).await
    }
}
