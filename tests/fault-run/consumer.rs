//! A consumer process, with handlers that sometimes fail after they have written.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::{
    Batch, HandlerError, Metadata, Outbox, State, UnitOfWork, event_handler, handlers_in,
};
use outbox_runtime::{Broker, Consumer, ConsumerBuilder};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::account::{AccountCredited, AccountDebited, KEYS, Line};
use crate::tables;

pub const GROUP: &str = "bookkeeping";
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Flags {
    database_url: String,
    broker_url: String,
    seed: u64,
    member: i64,
    connections: u32,
    /// Runs the version that lacks the handler `audit`.
    #[arg(long)]
    old: bool,
    /// Runs the batch and the late handler, and names this number.
    #[arg(long)]
    shards: Option<u8>,
}

#[derive(Clone)]
struct Clerk {
    member: i64,
    luck: Arc<Mutex<StdRng>>,
}

impl Clerk {
    async fn enter(
        &self,
        uow: &UnitOfWork,
        table: &'static str,
        (line, meta): (Line, &Metadata),
    ) -> Result<(), HandlerError> {
        if line.account >= KEYS && tables::is_hanging(uow).await? {
            std::future::pending::<()>().await;
        }
        let waited = chrono::Utc::now() - meta.time();
        tables::add_effect(uow, table, line, self.member, waited).await?;
        let luck = self.luck.lock().unwrap().random_range(0..10_000);
        match luck {
            0 => sleep(TIMEOUT * 2).await,
            1..4 => sleep(TIMEOUT / 2).await,
            4..10 => panic!("a planned panic"),
            10..60 => return Err("a planned failure".into()),
            _ => {}
        }
        Ok(())
    }
}

/// The handlers of both versions.
mod always {
    use super::*;

    #[event_handler]
    async fn credit(
        event: AccountCredited,
        uow: &UnitOfWork,
        meta: &Metadata,
        State(clerk): State<Clerk>,
    ) -> Result<(), HandlerError> {
        clerk.enter(uow, "effects", (event.0, meta)).await
    }

    #[event_handler]
    async fn debit(
        event: AccountDebited,
        uow: &UnitOfWork,
        meta: &Metadata,
        State(clerk): State<Clerk>,
    ) -> Result<(), HandlerError> {
        clerk.enter(uow, "effects", (event.0, meta)).await
    }
}

/// The same two, for a run with shards.
mod faster {
    use super::*;

    #[event_handler(batch = 50)]
    async fn credit(
        events: Batch<AccountCredited>,
        uow: &UnitOfWork,
        State(clerk): State<Clerk>,
    ) -> Result<(), HandlerError> {
        for (event, meta) in events {
            clerk.enter(uow, "effects", (event.0, &meta)).await?;
        }
        Ok(())
    }

    #[event_handler(transaction = "late", concurrency = 20)]
    async fn debit(
        event: AccountDebited,
        uow: &UnitOfWork,
        meta: &Metadata,
        State(clerk): State<Clerk>,
    ) -> Result<(), HandlerError> {
        sleep(Duration::from_millis(10)).await;
        clerk.enter(uow, "effects", (event.0, meta)).await
    }
}

/// The handler that the old version lacks.
mod newer {
    use super::*;

    #[event_handler]
    async fn audit(
        event: AccountDebited,
        uow: &UnitOfWork,
        meta: &Metadata,
        State(clerk): State<Clerk>,
    ) -> Result<(), HandlerError> {
        clerk.enter(uow, "audits", (event.0, meta)).await
    }
}

pub async fn builder(
    database_url: &str,
    broker_url: &str,
    connections: u32,
    (old, shards): (bool, Option<u8>),
) -> anyhow::Result<ConsumerBuilder> {
    let outbox = Outbox::new(tables::pool(database_url, connections).await?);
    let broker = Broker::connect(broker_url).await?;
    let mut group = Consumer::builder(GROUP, &outbox, &broker);
    if !old {
        group = group.handlers(handlers_in!(self::newer));
    }
    let group = match shards {
        Some(count) => group
            .handlers(handlers_in!(self::faster))
            .shards(count.into()),
        None => group.handlers(handlers_in!(self::always)),
    };
    Ok(group
        .handler_timeout(TIMEOUT)
        // A key that hangs is to recover in the end.
        .max_attempts(u32::MAX)
        .retry_backoff(Duration::from_millis(100), Duration::from_secs(2))
        .shutdown_grace(Duration::from_secs(1)))
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let mut stop = signal(SignalKind::terminate())?;
    let clerk = Clerk {
        member: flags.member,
        luck: Arc::new(Mutex::new(StdRng::seed_from_u64(flags.seed))),
    };
    let builder = builder(
        &flags.database_url,
        &flags.broker_url,
        flags.connections,
        (flags.old, flags.shards),
    )
    .await?;
    let consumer = builder.state(clerk).start().await?;
    stop.recv().await;
    Ok(consumer.shutdown().await?)
}
