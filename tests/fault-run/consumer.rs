//! A consumer process, with handlers that sometimes fail after they have written.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::{HandlerError, Metadata, Outbox, State, UnitOfWork, event_handler, handlers_in};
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

#[event_handler]
async fn audit(
    event: AccountDebited,
    uow: &UnitOfWork,
    meta: &Metadata,
    State(clerk): State<Clerk>,
) -> Result<(), HandlerError> {
    clerk.enter(uow, "audits", (event.0, meta)).await
}

pub async fn builder(
    database_url: &str,
    broker_url: &str,
    connections: u32,
    old: bool,
) -> anyhow::Result<ConsumerBuilder> {
    let outbox = Outbox::new(tables::pool(database_url, connections).await?);
    let broker = Broker::connect(broker_url).await?;
    Ok(Consumer::builder(GROUP, &outbox, &broker)
        .handlers(if old {
            handlers_in!(self::always)
        } else {
            handlers_in!(crate)
        })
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
        flags.old,
    )
    .await?;
    let consumer = builder.state(clerk).start().await?;
    stop.recv().await;
    Ok(consumer.shutdown().await?)
}
