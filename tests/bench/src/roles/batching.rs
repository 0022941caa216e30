//! One INSERT for each batch: through a batch handler, and by hand.

use std::future::pending;

use anyhow::Context;
use futures_util::StreamExt;
use lapin::Connection;
use lapin::options::BasicAckOptions;
use outbox_core::{Batch, HandlerError, Outbox, UnitOfWork, event_handler, handlers_in};
use outbox_runtime::{Broker, Consumer};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, Statement, TransactionTrait};

use crate::event::OrderChanged;
use crate::stage::GROUP;

fn array(items: impl Iterator<Item = impl ToString>) -> sea_orm::Value {
    format!(
        "{{{}}}",
        Vec::from_iter(items.map(|item| item.to_string())).join(",")
    )
    .into()
}

fn effects<'a>(events: impl Iterator<Item = &'a OrderChanged> + Clone) -> Statement {
    let values = [
        array(events.clone().map(|it| it.key)),
        array(events.map(|it| it.n)),
    ];
    let insert =
        "INSERT INTO effects (key, n) SELECT * FROM unnest($1::text::int8[], $2::text::int8[])";
    Statement::from_sql_and_values(DbBackend::Postgres, insert, values)
}

#[event_handler(batch = 500)]
async fn apply(events: Batch<OrderChanged>, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    uow.execute_raw(effects(events.iter().map(|(event, _)| event)))
        .await?;
    Ok(())
}

pub async fn consume(db: DatabaseConnection, broker: &str) -> anyhow::Result<()> {
    let (outbox, broker) = (Outbox::new(db), Broker::connect(broker).await?);
    let consumer = Consumer::builder(GROUP, &outbox, &broker).handlers(handlers_in!(self));
    let _consumer = consumer.start().await?;
    pending().await
}

/// With our prefetch. It takes no lock, and looks for no parked message.
pub async fn by_hand(db: DatabaseConnection, url: &str) -> anyhow::Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(1756, Default::default()).await?;
    let deliveries = channel.basic_consume(
        GROUP.into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    let inbox = "INSERT INTO processed_events (consumer_group, handler, event_id) \
                 SELECT 'bench', 'apply', unnest($1::text::uuid[]) ON CONFLICT DO NOTHING";
    let mut batches = deliveries.await?.ready_chunks(500);
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let ids = array(batch.iter().flat_map(|it| it.properties.message_id()));
        let events = batch.iter().map(|it| serde_json::from_slice(&it.data));
        let events: Vec<OrderChanged> = events.collect::<Result<_, _>>()?;
        let transaction = db.begin().await?;
        transaction
            .execute_raw(Statement::from_sql_and_values(
                DbBackend::Postgres,
                inbox,
                [ids],
            ))
            .await?;
        transaction.execute_raw(effects(events.iter())).await?;
        transaction.commit().await?;
        batch
            .last()
            .context("an empty batch")?
            .ack(BasicAckOptions { multiple: true })
            .await?;
    }
    Ok(())
}
