//! The outbox, with default settings.

use std::future::pending;
use std::time::Duration;

use outbox_core::{HandlerError, Outbox, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::{Broker, Consumer, Relay};
use sea_orm::{ConnectionTrait, DatabaseConnection};

use super::{CONCURRENCY, effect};
use crate::event::{OrderChanged, Shape};
use crate::stage::GROUP;

pub async fn load(db: DatabaseConnection, shape: Shape) -> anyhow::Result<()> {
    Outbox::new(db.clone()).migrate().await?;
    insert_backlog(&db, "Order", shape).await
}

pub async fn insert_backlog(
    db: &impl ConnectionTrait,
    aggregate: &str,
    shape: Shape,
) -> anyhow::Result<()> {
    let row = |event: OrderChanged| {
        format!(
            "('{aggregate}', '{}', '{aggregate}Changed', '{}')",
            event.key,
            event.json()
        )
    };
    let mut rows = shape.events().map(row).peekable();
    while rows.peek().is_some() {
        let chunk: Vec<_> = rows.by_ref().take(1 + 1_000_000 / shape.bytes).collect();
        let columns = "aggregate_type, aggregate_id, event_type, payload";
        db.execute_unprepared(&format!(
            "INSERT INTO outbox_events ({columns}) VALUES {}",
            chunk.join(", ")
        ))
        .await?;
    }
    Ok(())
}

pub async fn write(outbox: &Outbox, shape: Shape) -> anyhow::Result<()> {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    for (key, n) in shape.order() {
        ticks.tick().await;
        let event = OrderChanged::new(key, n, shape.bytes);
        let mut uow = outbox.begin().await?;
        uow.emit(event)?;
        uow.commit().await?;
    }
    // A wake-up follows its commit, so ending at once would leave the last event to the next poll.
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok(())
}

pub async fn both(db: DatabaseConnection, broker: &str, shape: Shape) -> anyhow::Result<()> {
    let (outbox, broker) = (Outbox::new(db), Broker::connect(broker).await?);
    let _relay = Relay::builder(&outbox, &broker).start().await?;
    write(&outbox, shape).await?;
    pending().await
}

#[event_handler(name = "apply")]
async fn apply(event: OrderChanged, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    uow.execute_raw(effect(&event)).await?;
    Ok(())
}

pub async fn consume(db: DatabaseConnection, broker: &str) -> anyhow::Result<()> {
    let (outbox, broker) = (Outbox::new(db), Broker::connect(broker).await?);
    let consumer =
        Consumer::builder(GROUP, &outbox, &broker).handlers(handlers_in!(crate::roles::ours));
    let _consumer = consumer.concurrency(CONCURRENCY).start().await?;
    pending().await
}
