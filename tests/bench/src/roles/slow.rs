//! A consumer whose handler takes its time, and records how long each event waited for it.

use std::future::pending;
use std::time::Duration;

use outbox_core::{HandlerError, Outbox, State, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::{Broker, Consumer};
use sea_orm::{ConnectionTrait, DatabaseConnection};

use super::CONCURRENCY;
use crate::event::{OrderChanged, now};
use crate::stage::GROUP;

/// The handler hangs for the keys from this one on.
pub const HANGING: u32 = 1_000_000;

#[event_handler]
async fn linger(
    event: OrderChanged,
    uow: &mut UnitOfWork,
    State(time): State<Duration>,
) -> Result<(), HandlerError> {
    if event.key >= HANGING {
        pending::<()>().await;
    }
    let waited = now().saturating_sub(event.at);
    tokio::time::sleep(time).await;
    uow.execute_unprepared(&format!("INSERT INTO waits VALUES ({waited})"))
        .await?;
    Ok(())
}

pub async fn consume(
    db: DatabaseConnection,
    broker: &str,
    millis: u64,
    shards: Option<usize>,
) -> anyhow::Result<()> {
    let (outbox, broker) = (Outbox::new(db), Broker::connect(broker).await?);
    let consumer = Consumer::builder(GROUP, &outbox, &broker)
        .handlers(handlers_in!(crate::roles::slow))
        .shards(shards.unwrap_or(1))
        .state(Duration::from_millis(millis))
        .handler_timeout(Duration::from_secs(3));
    let _consumer = consumer.concurrency(CONCURRENCY).start().await?;
    pending().await
}
