//! hexeract's workers poll, and give each event to a handler, which here publishes it.

#[path = "../../peer.rs"]
mod peer;

use std::time::Duration;

use hexeract::core::HandlerContext;
use hexeract::outbox::{Event, Handler, OutboxError, OutboxPublisher};
use hexeract::outbox_sql::{PgOutboxPublisher, PgOutboxWorkerBuilder, postgres::ensure_schema};
use sqlx::PgPool;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use peer::amqp::{confirming, send};
use peer::event::OrderChanged;

const TABLE: &str = "hexeract_outbox";

impl Event for OrderChanged {
    const EVENT_TYPE: &'static str = "order.changed";
}

struct Publish(lapin::Channel);

impl Handler<OrderChanged> for Publish {
    type Error = OutboxError;

    async fn handle(&self, event: OrderChanged, _: &HandlerContext) -> Result<(), OutboxError> {
        let confirm = async { send(&self.0, event.key.to_string(), event.json()).await?.await };
        match confirm.await {
            Ok(confirm) if confirm.is_ack() => Ok(()),
            other => Err(OutboxError::Internal(format!("{other:?}"))),
        }
    }
}

struct Hexeract(PgOutboxPublisher);

impl peer::Peer for Hexeract {
    async fn migrate(pool: &PgPool) -> anyhow::Result<()> {
        Ok(ensure_schema(pool, TABLE).await?)
    }

    async fn open(pool: PgPool) -> anyhow::Result<Self> {
        Ok(Self(PgOutboxPublisher::new(pool, TABLE)?))
    }

    async fn commit(&self, events: Vec<OrderChanged>) -> anyhow::Result<()> {
        let mut transaction = self.0.pool().begin().await?;
        for event in &events {
            let subject = Uuid::from_u128(event.key.into());
            self.0
                .publish_in_tx_with_subject(&mut transaction, subject, event)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn relay(&self, broker: lapin::Connection) -> anyhow::Result<()> {
        let mut workers = JoinSet::new();
        for _ in 0..16 {
            let worker = PgOutboxWorkerBuilder::new(self.0.pool().clone())
                .table_name(TABLE)
                .register_handler::<OrderChanged, _>(Publish(confirming(&broker).await?))
                .poll_interval(Duration::from_millis(10))
                .batch_size(100);
            workers.spawn(worker.build()?.run(CancellationToken::new()));
        }
        Ok(workers.join_all().await.into_iter().collect::<Result<_, _>>()?)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    peer::play::<Hexeract>().await
}
