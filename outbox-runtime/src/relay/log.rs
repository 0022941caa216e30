//! Following PostgreSQL's log, for the CDC mode.
//!
//! The log only says where new rows are, and the relay reads them from the table. So nothing
//! rests on the slot: it is temporary, and a position is acknowledged with no wait for the broker.

mod commits;
mod connection;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use outbox_core::__private::store::{DEADLINE, Publication, Xid, within};
use outbox_core::Outbox;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::database::Database;
use super::schedule::Logged;
use crate::monitor::metrics;
use crate::{Error, Part};
use commits::Commits;
use connection::Connection;

/// The most messages whose commits are passed on together.
const BATCH: usize = 1024;

/// How long a commit may be in the log and not yet in the table.
const UNSEEN: Duration = Duration::from_secs(2);

/// Making a slot waits for open transactions, and each attempt that is given up keeps its slot until they end.
const SLOT_DEADLINE: Duration = Duration::from_secs(600);

/// The least time between two acknowledgements.
const ACKNOWLEDGING: Duration = Duration::from_millis(500);

const FOLLOWING: &str = "following";

pub(super) struct Log {
    pub outbox: Outbox,
    pub database: Database,
    /// Each renewal of the lease moves the log, so a longer silence is a dead link.
    pub lease: Duration,
}

impl Log {
    /// Fails on a setting or a privilege that is missing.
    pub async fn check(&self) -> Result<(), Error> {
        self.connect().await.map(drop)
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let publication = self
            .database
            .store
            .publish_inserts(Publication::Relays)
            .await?;
        Connection::open(&self.outbox, &publication).await
    }

    /// The relay polls whenever it is not told that the log is followed.
    pub async fn keep(&self, news: &mpsc::Sender<Logged>) -> Infallible {
        let mut failures = 0u32;
        loop {
            let Err(error) = self.follow(news, &mut failures).await;
            self.database.troubles.begin(Part::Log, FOLLOWING, &error);
            let _ = news.send(Logged::Following(false)).await;
            failures = failures.saturating_add(1);
            sleep(self.database.backoff.after(failures)).await;
        }
    }

    async fn follow(
        &self,
        news: &mpsc::Sender<Logged>,
        failures: &mut u32,
    ) -> Result<Infallible, Error> {
        let service = self.database.store.service().await?;
        let mut connection = self.connect().await?;
        self.start(&mut connection).await?;
        self.database.troubles.end(Part::Log, FOLLOWING);
        tracing::info!("the relay follows the database's log");
        let _ = news.send(Logged::Following(true)).await;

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
                let _ = news.send(Logged::Committed(first)).await;
            }
            // The setting can change at any time, and an acknowledgement would then pass for a standby's.
            if acknowledged.elapsed() >= ACKNOWLEDGING {
                self.database.store.check_standby_names().await?;
                connection.acknowledge(commits.position);
                acknowledged = Instant::now();
            }
            *failures = 0;
        }
    }

    async fn start(&self, connection: &mut Connection) -> Result<(), Error> {
        let waits = || {
            hindered("its slot waits for an open transaction to end: find it in pg_stat_activity")
        };
        let report = async {
            sleep(DEADLINE).await;
            self.database.troubles.begin(Part::Log, FOLLOWING, &waits());
            sleep(SLOT_DEADLINE).await;
        };
        tokio::select! {
            started = connection.start() => started,
            () = report => Err(waits()),
        }
    }

    async fn await_visible(&self, transactions: &[Xid]) -> Result<(), Error> {
        let mut pause = Duration::from_micros(500);
        while !self.database.store.are_visible(transactions).await? {
            if pause > UNSEEN / 2 {
                return Err(hindered(
                    "a commit is in the log and not yet visible, as when a synchronous standby is down",
                ));
            }
            sleep(pause).await;
            pause *= 2;
        }
        Ok(())
    }
}

fn hindered(reason: &str) -> Error {
    outbox_core::Error::change_capture(reason).into()
}
