//! `outbox relay`.

use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use outbox_core::Error::{SchemaMissing, SchemaVersion};
use outbox_core::Outbox;
use outbox_runtime::db::Schema;
use outbox_runtime::{Monitor, Part, Relay, RelayBuilder};

use crate::cleanup::RetentionFlags;
use crate::connect::{BrokerFlags, DatabaseFlags};
use crate::optional::Builder;
use crate::serve::{Server, TokenFlag};
use crate::signals::stop_signal;

/// Sends pending events to the broker and cleans up, until SIGTERM or Ctrl-C
///
/// An event counts as published once the broker has confirmed it, and each key's events go in
/// order. Any number of relays can share a database. Outages are waited out, at the start too.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    broker: BrokerFlags,

    /// Serves /metrics, /healthz and the dashboard, such as on 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    token: TokenFlag,

    /// How new events are found
    #[arg(long, default_value = "poll", ignore_case = true)]
    mode: Mode,

    /// Counts events of these topics as published even if no queue takes them. `*` is one word
    /// and `#` any number. By default such events stay pending
    #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
    allow_unrouted: Vec<String>,

    /// How often to look for events that no commit announced
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    poll_interval: Duration,

    /// How long other relays wait before they take over from this one, if it dies
    #[arg(long, default_value = "7s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    lease: Duration,

    /// The largest payload that is loaded and sent. A larger event holds its key
    #[arg(long, default_value = "16MiB", value_name = "SIZE")]
    payload_limit: ByteSize,

    /// Does not LISTEN for commits, which cannot work behind a pooler in transaction mode
    #[arg(long)]
    no_wake_ups: bool,

    /// How long a shutdown waits for events that are on their way
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    shutdown_grace: Duration,

    #[command(flatten)]
    retention: RetentionFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Query the table, on each commit and on a timer
    Poll,
    /// Follow PostgreSQL's log
    Cdc,
    /// Mark what Debezium has put on Kafka, and send what it passed over
    Debezium,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut stop = std::pin::pin!(stop_signal()?);
        let server = match &self.listen {
            Some(address) => Some(Server::bind(address, &self.token).await?),
            None => None,
        };
        let outbox = self.database.open_lazily(|_| {}).await?;
        let outbox = outbox.when(self.no_wake_ups, Outbox::without_wake_ups);
        let relay = tokio::select! {
            relay = self.start(&outbox) => relay?,
            () = &mut stop => return Ok(()),
        };
        let monitor = Monitor::new(&outbox).relay(&relay);
        let serve = async {
            match server {
                Some(server) => server.run(&monitor).await,
                None => std::future::pending().await,
            }
        };
        let ended = tokio::select! {
            () = stop => Ok(()),
            served = serve => served,
            error = beyond_waiting(&outbox, &relay) => Err(error),
        };
        tracing::info!("the relay is stopping");
        relay.shutdown().await?;
        ended
    }

    async fn start(&self, outbox: &Outbox) -> anyhow::Result<Relay> {
        let sending = async || anyhow::Ok(Relay::builder(outbox, &self.broker.open().await?));
        let relay = match self.mode {
            Mode::Poll => sending().await?,
            #[cfg(feature = "cdc")]
            Mode::Cdc => sending().await?.cdc(),
            #[cfg(not(feature = "cdc"))]
            Mode::Cdc => anyhow::bail!(
                "this program was built without the feature `cdc`: install it with --features cli,cdc"
            ),
            Mode::Debezium => Relay::beside_debezium(outbox, &self.broker.open().await?),
        };
        let patterns = self
            .allow_unrouted
            .iter()
            .filter(|pattern| !pattern.trim().is_empty());
        let relay = patterns
            .fold(relay, RelayBuilder::allow_unrouted)
            .poll_interval(self.poll_interval)
            .lease(self.lease)
            .payload_limit(self.payload_limit.as_u64().try_into().unwrap_or(usize::MAX))
            .shutdown_grace(self.shutdown_grace);
        Ok(self.retention.name(relay).start().await?)
    }
}

/// Ends when the relay's task has, or when the tables turn out to be missing or of another version.
async fn beyond_waiting(outbox: &Outbox, relay: &Relay) -> anyhow::Error {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let health = relay.health();
        if !health.is_live() {
            return anyhow::anyhow!("{health}");
        }
        if health
            .problems()
            .iter()
            .any(|problem| problem.part == Part::Database)
            && let Err(error @ (SchemaMissing | SchemaVersion { .. })) =
                Schema::of(outbox.database()).format().await
        {
            return error.into();
        }
    }
}
