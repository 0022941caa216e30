//! What this program does as a child of itself.

mod bare;
mod batching;
mod late;
mod ours;
mod slow;

use clap::Subcommand;
pub use ours::insert_backlog;
pub use slow::HANGING;

use crate::event::Shape;

/// The keys that a consumer works on at once.
const CONCURRENCY: usize = 8;

#[derive(Subcommand)]
pub enum Role {
    /// Makes the tables, commits a backlog, and ends.
    #[command(hide = true)]
    Load(Shape),
    /// Commits 200 events a second, one in each transaction, and ends.
    #[command(hide = true)]
    Write(Shape),
    /// The same in plain SQL, which wakes no relay.
    #[command(hide = true)]
    WriteSql(Shape),
    /// Writes with a relay in the same process, and goes on relaying.
    #[command(hide = true)]
    Both(Shape),
    /// Applies the group's events.
    #[command(hide = true)]
    Consume,
    /// The same with a handler that takes this long, and hangs for some keys.
    #[command(hide = true)]
    ConsumeSlowly { millis: u64, shards: Option<usize> },
    /// The same in batches of up to 500.
    #[command(hide = true)]
    ConsumeBatches,
    /// A late handler of invoices that takes 200 ms, beside a quick one of orders, on a pool of 10.
    #[command(hide = true)]
    ConsumeLate,
    /// lapin alone, with 2,000 in flight.
    #[command(hide = true)]
    Ceiling(Shape),
    /// rdkafka alone.
    #[command(hide = true)]
    KafkaCeiling(Shape),
    /// async-nats alone.
    #[command(hide = true)]
    NatsCeiling(Shape),
    /// lapin alone, awaiting each confirm.
    #[command(hide = true)]
    OneByOne(Shape),
    /// `FOR UPDATE SKIP LOCKED`, publish, await, update.
    #[command(hide = true)]
    Textbook,
    /// lapin and two INSERTs, in no order.
    #[command(hide = true)]
    BareConsume,
    /// The same with two INSERTs for each batch.
    #[command(hide = true)]
    BareBatches,
}

impl Role {
    pub async fn play(self) -> anyhow::Result<()> {
        let mut options = sea_orm::ConnectOptions::new(std::env::var("DATABASE_URL")?);
        let pool = if matches!(self, Self::ConsumeLate) {
            10
        } else {
            2 * CONCURRENCY as u32
        };
        options
            .max_connections(pool)
            // As in the peers' pools.
            .test_before_acquire(false)
            .sqlx_logging(false);
        let (db, broker) = (
            sea_orm::Database::connect(options).await?,
            std::env::var("BROKER_URL")?,
        );
        match self {
            Self::Load(shape) => ours::load(db, shape).await,
            Self::Write(shape) => ours::write(&outbox_core::Outbox::new(db), shape).await,
            Self::WriteSql(shape) => bare::write(&db, shape).await,
            Self::KafkaCeiling(shape) => crate::kafka::produce(&broker, shape),
            Self::NatsCeiling(shape) => crate::nats::publish(&broker, shape).await,
            Self::Both(shape) => ours::both(db, &broker, shape).await,
            Self::Consume => ours::consume(db, &broker).await,
            Self::ConsumeSlowly { millis, shards } => {
                slow::consume(db, &broker, millis, shards).await
            }
            Self::ConsumeBatches => batching::consume(db, &broker).await,
            Self::ConsumeLate => late::consume(db, &broker).await,
            Self::BareBatches => batching::by_hand(db, &broker).await,
            Self::Ceiling(shape) => bare::publish(&broker, shape, 250, 8).await,
            Self::OneByOne(shape) => bare::publish(&broker, shape, 1, 1).await,
            Self::Textbook => bare::poll(db, &broker).await,
            Self::BareConsume => bare::consume(db, &broker).await,
        }
    }
}

fn effect(event: &crate::event::OrderChanged) -> sea_orm::Statement {
    let values = [i64::from(event.key).into(), i64::from(event.n).into()];
    let insert = "INSERT INTO effects (key, n) VALUES ($1, $2)";
    sea_orm::Statement::from_sql_and_values(sea_orm::DbBackend::Postgres, insert, values)
}
