//! Following PostgreSQL's log, for the CDC mode.
//!
//! The log only says where new rows are, and the relay reads them from the table. So nothing
//! rests on the slot: it is temporary, and a position is acknowledged with no wait for the broker.

mod commits;
mod connection;
mod socket;

use std::convert::Infallible;
use std::time::Duration;

use commits::Commits;
use connection::Connection;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::LogEvent;
use super::replication::{Publication, Replication, Xid};
use crate::db::{DEADLINE, Db, Schema, within};
use crate::task::{Backoff, HealthLog};
use crate::telemetry::metrics;
use crate::{Error, Part};

/// The most messages whose commits are passed on together.
const BATCH: usize = 1024;

/// How long a commit may be in the log and not yet in the table.
const UNSEEN: Duration = Duration::from_secs(2);

/// Making a slot waits for open transactions, and each attempt that is given up keeps its slot until they end.
const SLOT_DEADLINE: Duration = Duration::from_secs(600);

/// The least time between two acknowledgements.
const ACKNOWLEDGING: Duration = Duration::from_millis(500);

const FOLLOWING: &str = "following";

pub(crate) struct Log {
    pub db: Db,
    pub health: HealthLog,
    pub backoff: Backoff,
    /// Each renewal of the lease moves the log, so a longer silence is a dead link.
    pub lease: Duration,
}

impl Log {
    /// Fails on a setting or a privilege that is missing.
    pub async fn check(&self) -> Result<(), Error> {
        self.connect().await.map(drop)
    }

    async fn connect(&self) -> Result<(Connection, String), Error> {
        let publication = Replication(&self.db)
            .publish_inserts(Publication::Relays)
            .await?;
        Ok((Connection::open(&self.db).await?, publication))
    }

    /// The relay polls whenever it is not told that the log is followed.
    pub async fn keep(&self, events: &mpsc::Sender<LogEvent>) -> Infallible {
        let follow = |_| async {
            let mut has_worked = false;
            let Err(error) = self.follow(events, &mut has_worked).await;
            self.health.begin(Part::Log, FOLLOWING, &error);
            let _ = events.send(LogEvent::Following(false)).await;
            has_worked.then_some(self.backoff.first).ok_or(error)
        };
        self.backoff.repeat(follow).await
    }

    async fn follow(
        &self,
        events: &mpsc::Sender<LogEvent>,
        has_worked: &mut bool,
    ) -> Result<Infallible, Error> {
        let service = Schema::of(&self.db).service().await?;
        let (mut connection, publication) = self.connect().await?;
        self.start(&mut connection, &publication).await?;
        self.health.end(Part::Log, FOLLOWING);
        tracing::info!("the relay follows the database's log");
        let _ = events.send(LogEvent::Following(true)).await;

        let (mut commits, silence) = (Commits::default(), self.lease.max(DEADLINE));
        let mut acknowledged = Instant::now();
        loop {
            commits.read(within(silence, connection.next().map(Ok)).await??);
            for ready in std::iter::from_fn(|| connection.next().now_or_never()).take(BATCH) {
                commits.read(ready?);
            }
            metrics::log_lag(&service, commits.lag);
            if let Some((first, transactions)) = commits.take() {
                self.await_visible(&transactions).await?;
                let _ = events.send(LogEvent::Committed(first)).await;
            }
            // The setting can change at any time, and an acknowledgement would then pass for a standby's.
            if acknowledged.elapsed() >= ACKNOWLEDGING {
                Replication(&self.db).check_standby_names().await?;
                connection.acknowledge(commits.position).await?;
                acknowledged = Instant::now();
            }
            *has_worked = true;
        }
    }

    async fn start(&self, connection: &mut Connection, publication: &str) -> Result<(), Error> {
        let waits = || {
            cannot_follow(
                "its slot waits for an open transaction to end: find it in pg_stat_activity",
            )
        };
        let report = async {
            sleep(DEADLINE).await;
            self.health.begin(Part::Log, FOLLOWING, &waits());
            sleep(SLOT_DEADLINE).await;
        };
        tokio::select! {
            started = connection.start(publication) => started,
            () = report => Err(waits()),
        }
    }

    async fn await_visible(&self, transactions: &[Xid]) -> Result<(), Error> {
        let mut pause = Duration::from_micros(500);
        while !Replication(&self.db).are_visible(transactions).await? {
            if pause > UNSEEN / 2 {
                return Err(cannot_follow(
                    "a commit is in the log and not yet visible, as when a synchronous standby is down",
                ));
            }
            sleep(pause).await;
            pause *= 2;
        }
        Ok(())
    }
}

fn cannot_follow(reason: &str) -> Error {
    outbox_core::Error::change_capture(reason).into()
}
