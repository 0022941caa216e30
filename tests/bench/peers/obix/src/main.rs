//! obix has no broker. This bridges its ordered stream to lapin, and stores how far it got.

#[path = "../../peer.rs"]
mod peer;

use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use obix::{EventSequence, MailboxConfig, Outbox};
use sqlx::PgPool;
use tokio::sync::{mpsc, watch};

use peer::amqp::{confirming, send};
use peer::event::OrderChanged;

struct Obix(Outbox<OrderChanged>, PgPool);

impl peer::Peer for Obix {
    async fn migrate(pool: &PgPool) -> anyhow::Result<()> {
        let position = "CREATE TABLE position AS SELECT 0::bigint AS sequence";
        for sql in [include_str!(env!("OBIX_MIGRATION")), position] {
            sqlx::raw_sql(sql).execute(pool).await?;
        }
        Ok(())
    }

    async fn open(pool: PgPool) -> anyhow::Result<Self> {
        let config = MailboxConfig::builder()
            .event_buffer_size(2000)
            .event_cache_size(10_000)
            .backfill_page_size(1000)
            .notify_debounce(Duration::from_millis(1));
        Ok(Self(Outbox::init(&pool, config.build()).await?, pool))
    }

    async fn commit(&self, events: Vec<OrderChanged>) -> anyhow::Result<()> {
        let mut op = self.0.begin_op().await?;
        self.0.publish_all_persisted(&mut op, events).await?;
        Ok(op.commit().await?)
    }

    /// Reading, sending, confirming and storing overlap, with the ceiling's 2,000 in flight.
    async fn relay(&self, broker: lapin::Connection) -> anyhow::Result<()> {
        let channel = confirming(&broker).await?;
        let (sent, mut unconfirmed) = mpsc::channel(7);
        let (confirmed, mut unstored) = watch::channel(0);
        let sending = async {
            let stream = self.0.listen_persisted(EventSequence::BEGIN);
            let mut batches = stream.ready_chunks(250);
            while let Some(batch) = batches.next().await {
                let batch: Result<Vec<_>, _> = batch.into_iter().collect();
                let batch = batch.map_err(|_| anyhow!("an undecodable event"))?;
                let events = batch.iter().filter_map(|event| event.payload.as_ref());
                let sends = events.map(|event| send(&channel, event.key.to_string(), event.json()));
                let last = batch.last().map_or(0, |event| u64::from(event.sequence));
                sent.send((try_join_all(sends).await?, last)).await?;
            }
            anyhow::Ok(())
        };
        let confirming = async {
            while let Some((confirms, last)) = unconfirmed.recv().await {
                for confirm in confirms {
                    ensure!(confirm.await?.is_ack(), "refused");
                }
                confirmed.send(last as i64)?;
            }
            Ok(())
        };
        let storing = async {
            while unstored.changed().await.is_ok() {
                let last = *unstored.borrow_and_update();
                let update = sqlx::query("UPDATE position SET sequence = $1");
                update.bind(last).execute(&self.1).await?;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        };
        tokio::try_join!(sending, confirming, storing).map(drop)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    peer::play::<Obix>().await
}
