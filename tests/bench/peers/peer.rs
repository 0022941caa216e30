//! The commands of a contender, around what a peer must supply.

#[path = "../src/amqp.rs"]
pub mod amqp;
#[path = "../src/event.rs"]
#[expect(dead_code, reason = "only the benchmark passes a shape on")]
pub mod event;

use std::time::Duration;

use clap::Parser;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use event::{OrderChanged, Shape};

pub trait Peer: Sized {
    async fn migrate(pool: &PgPool) -> anyhow::Result<()>;
    async fn open(pool: PgPool) -> anyhow::Result<Self>;
    /// In one transaction.
    async fn commit(&self, events: Vec<OrderChanged>) -> anyhow::Result<()>;
    async fn relay(&self, broker: lapin::Connection) -> anyhow::Result<()>;
}

#[derive(Parser)]
enum Role {
    Load(Shape),
    Write(Shape),
    Both(Shape),
    Relay,
}

pub async fn play<P: Peer>() -> anyhow::Result<()> {
    let (role, url) = (Role::parse(), std::env::var("DATABASE_URL")?);
    let pool = PgPoolOptions::new().max_connections(20);
    let pool = pool.test_before_acquire(false).connect(&url).await?;
    if let Role::Load(_) = role {
        P::migrate(&pool).await?;
    }
    let peer = P::open(pool.clone()).await?;
    let relay = async {
        let url = std::env::var("BROKER_URL")?;
        peer.relay(lapin::Connection::connect(&url, Default::default()).await?)
            .await
    };
    let write = async |shape: Shape| {
        let mut ticks = tokio::time::interval(Duration::from_millis(5));
        for (key, n) in shape.order() {
            ticks.tick().await;
            peer.commit(vec![OrderChanged::new(key, n, shape.bytes)])
                .await?;
        }
        // A wake-up may still be on its way.
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(())
    };
    match role {
        Role::Load(shape) => {
            let mut events = shape.events().peekable();
            while events.peek().is_some() {
                peer.commit(events.by_ref().take(1000).collect()).await?;
            }
            sqlx::raw_sql("ANALYZE").execute(&pool).await?;
            Ok(())
        }
        Role::Write(shape) => write(shape).await,
        Role::Both(shape) => tokio::try_join!(write(shape), relay).map(drop),
        Role::Relay => relay.await,
    }
}
