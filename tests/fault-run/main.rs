//! The fault run. See `docs/promises.md`.
//!
//! [`run`] does the faults of a [`schedule`] to a [`stage`] of servers and processes, and [`checker`]
//! judges the [`tables`] afterwards. The writers and consumers are this program, started again.

mod account;
mod audit;
mod broker;
mod checker;
mod consumer;
mod run;
mod schedule;
mod stage;
mod tables;
mod textbook;
mod writer;

use anyhow::bail;
use clap::{Args, Parser, Subcommand, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

/// Runs writers, three relays and two consumers on private servers, harms them all, and compares
/// what was committed with what was applied
///
/// What the broker was made to lose must be what `outbox audit` finds, which then delivers it.
/// The faults and the counts go to standard output, and the processes' logs to standard error.
/// It exits with 1 if a count is above 0, a process ends by itself or the events stop flowing.
#[derive(Parser)]
#[command(name = "fault-run", disable_help_subcommand = true)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Args, Clone, Copy, Debug)]
struct Settings {
    /// The least number of events to commit. Writing goes on until the last fault is over
    #[arg(long, default_value_t = 3000)]
    events: u32,
    /// The number of faults
    #[arg(long, default_value_t = 11)]
    faults: u32,
    /// Decides the faults, their order and their lengths
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The database
    #[arg(long, default_value = "postgres")]
    engine: Engine,
    /// The broker
    #[arg(long, default_value = "rabbitmq")]
    broker: broker::Kind,
    /// Lets the relays follow PostgreSQL's log
    #[arg(long, conflicts_with = "engine")]
    cdc: bool,
    /// Gives the broker three nodes. Faults then harm one node at a time
    #[arg(long)]
    cluster: bool,
    /// Gives PostgreSQL a synchronous standby, and fails over to it among the faults
    #[arg(long, conflicts_with = "engine")]
    fail_over: bool,
    /// The number of further keys whose handlers hang until the last fault is over
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(i64).range(0..=50))]
    hanging: i64,
    /// Gives the group a batch handler, a late one, three instances and this many shards. The second
    /// instance names one more, so the number changes as they restart
    #[arg(long, value_parser = clap::value_parser!(u8).range(2..32))]
    shards: Option<u8>,
    /// Takes a guard away, to show that the run notices
    #[arg(long)]
    without: Option<Guard>,
}

impl Settings {
    /// How many events the writers may be ahead of the consumers.
    fn lead(self) -> i64 {
        (self.events / 4)
            .clamp(100, 2000)
            .max(self.events / 100)
            .into()
    }

    /// A consumer's pool. A long run has more, so that its commits share their waits for the disk.
    fn connections(self) -> u32 {
        (self.events / 4000).clamp(16, 64)
    }

    /// One transaction in this many goes to a hot key. Those go one commit at a time, and would
    /// otherwise set the pace of a long run.
    fn hot_every(self) -> u32 {
        (self.events / 10_000).max(4)
    }

    /// Only the audit mends a loss, and only with every guard in place. While the number of shards changes, a
    /// lost event could still come from the other queues, and so after later ones.
    fn has_losses(self) -> bool {
        !matches!(self.broker, broker::Kind::Kafka)
            && self.without.is_none()
            && self.shards.is_none()
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Engine {
    Postgres,
    Mysql,
}

impl From<Engine> for outbox_tests::Engine {
    fn from(engine: Engine) -> Self {
        match engine {
            Engine::Postgres => Self::Postgres,
            Engine::Mysql => Self::Mysql,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Guard {
    /// The relays are textbook `SKIP LOCKED` pollers
    Ordering,
    /// A trigger makes the consumers' inbox forget every event
    Inbox,
}

#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Writer(writer::Flags),
    #[command(hide = true)]
    Consumer(consumer::Flags),
    #[command(hide = true)]
    TextbookRelay(textbook::Flags),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let Arguments { settings, child } = Arguments::parse();
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false);
    log.with_env_filter("warn,lapin=off,async_nats=off").init();
    match child {
        Some(Child::Writer(flags)) => writer::run(flags).await,
        Some(Child::Consumer(flags)) => consumer::run(flags).await,
        Some(Child::TextbookRelay(flags)) => textbook::run(flags).await,
        None => {
            // Dropping the run removes its processes and servers.
            let mut terminate = signal(SignalKind::terminate())?;
            tokio::select! {
                ended = run::run(settings) => ended,
                _ = terminate.recv() => bail!("terminated"),
                _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            }
        }
    }
}
