//! `outbox relay`.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};
use outbox_core::store::Trouble;
use outbox_core::{Outbox, text};
use outbox_runtime::Relay;

use crate::connect::{BrokerFlags, DatabaseFlags};

/// Sends pending events to the broker, until SIGTERM or Ctrl-C
///
/// An event counts as published once the broker has confirmed it, and each key's events go in
/// order. Any number of relays can share a database. Outages are waited out, at the start too.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    broker: BrokerFlags,

    /// How new events are found
    #[arg(long, env = "OUTBOX_MODE", default_value = "poll", ignore_case = true)]
    mode: Mode,

    /// Counts events of these topics as published even if no queue takes them. `*` is one word
    /// and `#` any number. By default such events stay pending
    #[arg(
        long,
        env = "OUTBOX_ALLOW_UNROUTED",
        value_delimiter = ',',
        value_name = "PATTERNS"
    )]
    allow_unrouted: Vec<String>,

    /// How often to look for events that no commit announced
    #[arg(long, env = "OUTBOX_POLL_INTERVAL", default_value = "1s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    poll_interval: Duration,

    /// How long other relays wait before they take over from this one, if it dies
    #[arg(long, env = "OUTBOX_LEASE", default_value = "7s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    lease: Duration,

    /// How long a shutdown waits for events that are on their way
    #[arg(long, env = "OUTBOX_SHUTDOWN_GRACE", default_value = "5s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    shutdown_grace: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Query the table, on each commit and on a timer
    Poll,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut stop = std::pin::pin!(stop_signal()?);
        let relay = tokio::select! {
            relay = self.start() => relay?,
            () = &mut stop => return Ok(ExitCode::SUCCESS),
        };
        stop.await;
        tracing::info!("the relay is stopping");
        relay.shutdown().await?;
        Ok(ExitCode::SUCCESS)
    }

    async fn start(&self) -> anyhow::Result<Relay> {
        let Mode::Poll = self.mode;
        let broker = self.broker.open().await?;
        let lazily = |options: &mut sea_orm::ConnectOptions| _ = options.connect_lazy(true);
        let outbox = self.database.open_with(lazily).await?;
        wait_for_tables(&outbox).await?;

        let patterns = self
            .allow_unrouted
            .iter()
            .filter(|pattern| !pattern.trim().is_empty());
        let relay = patterns
            .fold(Relay::builder(&outbox, &broker), |relay, pattern| {
                relay.allow_unrouted(pattern)
            })
            .poll_interval(self.poll_interval)
            .lease(self.lease)
            .shutdown_grace(self.shutdown_grace);
        Ok(relay.start().await?)
    }
}

/// The relay would wait too, but could then only log that the tables are missing.
async fn wait_for_tables(outbox: &Outbox) -> anyhow::Result<()> {
    let mut waiting = false;
    while let Err(error) = outbox.store().service().await {
        if !matches!(
            outbox.store().trouble_in(&error),
            Trouble::Outage | Trouble::Contention
        ) {
            return Err(error.into());
        }
        if !std::mem::replace(&mut waiting, true) {
            let reason = text::reason(&text::with_causes(&error));
            tracing::warn!("the relay is waiting for the database: {reason}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    if waiting {
        tracing::info!("the relay has the database back");
    }
    Ok(())
}

/// Listens from the call on, so that a signal during the start is not lost.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = (
        tokio::signal::windows::ctrl_shutdown()?,
        tokio::signal::windows::ctrl_c()?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
