//! What people write by hand, on lapin and SeaORM alone.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use lapin::Connection;
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, Statement, TransactionTrait};
use uuid::Uuid;

use super::{CONCURRENCY, effect};
use crate::amqp::{confirming, send};
use crate::event::Shape;
use crate::stage::GROUP;

/// One channel, so that the queue has the events in order.
pub async fn publish(
    url: &str,
    shape: Shape,
    together: usize,
    batches: usize,
) -> anyhow::Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = confirming(&connection).await?;
    let mut events = shape.events().peekable();
    let mut unconfirmed = std::collections::VecDeque::new();
    while events.peek().is_some() || !unconfirmed.is_empty() {
        if unconfirmed.len() < batches && events.peek().is_some() {
            let batch = events.by_ref().take(together);
            let sent = try_join_all(
                batch.map(|event| send(&channel, event.key.to_string(), event.json())),
            );
            unconfirmed.push_back(sent.await?);
            continue;
        }
        for confirm in unconfirmed.pop_front().unwrap_or_default() {
            ensure!(confirm.await?.is_ack(), "refused");
        }
    }
    Ok(())
}

pub async fn write(db: &DatabaseConnection, shape: Shape) -> anyhow::Result<()> {
    let insert = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
                  VALUES ('Order', $1, 'OrderChanged', $2::json)";
    let (mut ticks, mut events) = (
        tokio::time::interval(Duration::from_millis(5)),
        shape.events(),
    );
    loop {
        ticks.tick().await;
        let Some(event) = events.next() else {
            return Ok(());
        };
        let values = [event.key.to_string().into(), event.json().into()];
        db.execute_raw(Statement::from_sql_and_values(
            DbBackend::Postgres,
            insert,
            values,
        ))
        .await?;
    }
}

pub async fn poll(db: DatabaseConnection, url: &str) -> anyhow::Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = confirming(&connection).await?;
    // The index that the textbook has.
    db.execute_unprepared(
        "CREATE INDEX ON outbox_events (id) WHERE published_at IS NULL; ANALYZE outbox_events",
    )
    .await?;
    let select = "SELECT id, aggregate_id, payload::text FROM outbox_events WHERE published_at IS NULL \
                  ORDER BY id LIMIT 100 FOR UPDATE SKIP LOCKED";
    let update = "UPDATE outbox_events SET published_at = now() WHERE id = $1";
    loop {
        let transaction = db.begin().await?;
        let rows = transaction
            .query_all_raw(Statement::from_string(DbBackend::Postgres, select))
            .await?;
        for row in &rows {
            let sent = send(&channel, row.try_get_by_index(1)?, row.try_get_by_index(2)?).await?;
            ensure!(sent.await?.is_ack(), "refused");
            let id = [row.try_get_by_index::<i64>(0)?.into()];
            transaction
                .execute_raw(Statement::from_sql_and_values(
                    DbBackend::Postgres,
                    update,
                    id,
                ))
                .await?;
        }
        transaction.commit().await?;
        if rows.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

pub async fn consume(db: DatabaseConnection, url: &str) -> anyhow::Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(256, Default::default()).await?;
    let deliveries = channel.basic_consume(
        GROUP.into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    let inbox = "INSERT INTO processed_events (consumer_group, handler, event_id) VALUES ('bench', 'apply', $1) \
                 ON CONFLICT DO NOTHING";
    let db = &db;
    stream::TryStreamExt::err_into(deliveries.await?)
        .try_for_each_concurrent(CONCURRENCY, |delivery| async move {
            let id = delivery.properties.message_id().as_ref().context("no id")?;
            let id = [id.as_str().parse::<Uuid>()?.into()];
            let transaction = db.begin().await?;
            transaction
                .execute_raw(Statement::from_sql_and_values(
                    DbBackend::Postgres,
                    inbox,
                    id,
                ))
                .await?;
            transaction
                .execute_raw(effect(&serde_json::from_slice(&delivery.data)?))
                .await?;
            transaction.commit().await?;
            delivery.ack(Default::default()).await?;
            Ok(())
        })
        .await
}
