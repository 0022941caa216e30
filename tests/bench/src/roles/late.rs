//! A group with a late handler that calls a slow service, and a quick one that records its waits.

use std::future::pending;
use std::time::Duration;

use outbox_core::{DomainEvent, HandlerError, Outbox, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::{Broker, Consumer};
use schemars::JsonSchema;
use sea_orm::{ConnectionTrait, DatabaseConnection};
use serde::{Deserialize, Serialize};

use super::effect;
use crate::event::{OrderChanged, now};
use crate::stage::GROUP;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[serde(transparent)]
struct InvoiceChanged(OrderChanged);

#[event_handler(transaction = "late", concurrency = 200)]
async fn charge(event: InvoiceChanged, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    tokio::time::sleep(Duration::from_millis(200)).await;
    uow.execute_raw(effect(&event.0)).await?;
    Ok(())
}

#[event_handler]
async fn answer(event: OrderChanged, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    let waited = now().saturating_sub(event.at);
    uow.execute_unprepared(&format!("INSERT INTO waits VALUES ({waited})"))
        .await?;
    Ok(())
}

pub async fn consume(db: DatabaseConnection, broker: &str) -> anyhow::Result<()> {
    let (outbox, broker) = (Outbox::new(db), Broker::connect(broker).await?);
    let consumer = Consumer::builder(GROUP, &outbox, &broker).handlers(handlers_in!(self));
    let _consumer = consumer.start().await?;
    pending().await
}
