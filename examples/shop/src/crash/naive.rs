//! The two ways without an outbox. **Do not copy these.**
//!
//! They do all else right: a durable queue, persistent messages, confirms, and an acknowledgement
//! only after the effect.

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection};
use sea_orm::{ActiveModelTrait, DatabaseConnection, IntoActiveModel, TransactionTrait};
use shop_events::OrderCreated;
use shop_orders::Order;
use tokio::task::JoinHandle;

use super::round::{Moment, Script};
use super::{LEDGER, ORDERS, ledger};
use crate::servers::Servers;

const QUEUE: &str = "shop.crash.naive";

pub async fn commit_then_publish(servers: &Servers, script: &Script) -> Result<()> {
    let (orders, bus) = (
        servers.outbox(ORDERS).await?,
        Bus::start(servers, script).await?,
    );
    for id in script.order_ids {
        let (order, event) = Order::place(id, &script.customer, script.lines.clone())?;
        let transaction = orders.db().begin().await?;
        order.into_active_model().insert(&transaction).await?;
        transaction.commit().await?;
        script.reach(Moment::BetweenSteps, id).await;
        bus.publish(&event, script).await?;
    }
    bus.finish().await
}

pub async fn publish_then_commit(servers: &Servers, script: &Script) -> Result<()> {
    let (orders, bus) = (
        servers.outbox(ORDERS).await?,
        Bus::start(servers, script).await?,
    );
    for id in script.order_ids {
        let (order, event) = Order::place(id, &script.customer, script.lines.clone())?;
        let transaction = orders.db().begin().await?;
        order.into_active_model().insert(&transaction).await?;
        bus.publish(&event, script).await?;
        script.reach(Moment::BetweenSteps, id).await;
        transaction.commit().await?;
    }
    bus.finish().await
}

enum Bus {
    /// With no broker, publishing calls the consumer. Nothing is ever delivered again.
    Direct(DatabaseConnection),
    RabbitMq {
        connection: Box<Connection>,
        channel: Channel,
        consumer: JoinHandle<Result<()>>,
    },
}

impl Bus {
    async fn start(servers: &Servers, script: &Script) -> Result<Self> {
        let ledger = servers.outbox(LEDGER).await?.db().clone();
        let Some(url) = servers.rabbitmq_url() else {
            return Ok(Self::Direct(ledger));
        };
        let connection = Connection::connect(url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        // A killed consumer's messages return to the head of the queue before the next one starts.
        let mut arguments = FieldTable::default();
        arguments.insert("x-single-active-consumer".into(), true.into());
        channel
            .queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), arguments)
            .await?;
        let consumer = tokio::spawn(consume(channel.clone(), ledger, script.clone()));
        Ok(Self::RabbitMq {
            connection: Box::new(connection),
            channel,
            consumer,
        })
    }

    async fn publish(&self, event: &OrderCreated, script: &Script) -> Result<()> {
        match self {
            Self::Direct(ledger) => apply(ledger, event, script).await,
            Self::RabbitMq { channel, .. } => {
                let body = serde_json::to_vec(event)?;
                let persistent = BasicProperties::default().with_delivery_mode(2);
                let sent = channel.basic_publish(
                    "".into(),
                    QUEUE.into(),
                    Default::default(),
                    &body,
                    persistent,
                );
                ensure!(sent.await?.await?.is_ack(), "RabbitMQ refused a message");
                Ok(())
            }
        }
    }

    /// Waits until the last order is booked, and with it everything that was ahead in the queue.
    async fn finish(self) -> Result<()> {
        if let Self::RabbitMq {
            connection,
            channel,
            consumer,
        } = self
        {
            consumer.await??;
            channel
                .queue_delete(QUEUE.into(), Default::default())
                .await?;
            connection.close(200, "done".into()).await?;
        }
        Ok(())
    }
}

async fn consume(channel: Channel, ledger: DatabaseConnection, script: Script) -> Result<()> {
    let options = BasicConsumeOptions::default();
    let mut deliveries = channel
        .basic_consume(QUEUE.into(), "".into(), options, Default::default())
        .await?;
    loop {
        let delivery = deliveries.next().await.context("the queue is gone")??;
        let event: OrderCreated = serde_json::from_slice(&delivery.data)?;
        apply(&ledger, &event, &script).await?;
        delivery.ack(Default::default()).await?;
        if script.is_last(event.order_id) {
            return Ok(());
        }
    }
}

async fn apply(ledger: &DatabaseConnection, event: &OrderCreated, script: &Script) -> Result<()> {
    ledger::book(ledger, event).await?;
    script.reach(Moment::BeforeAck, event.order_id).await;
    Ok(())
}
