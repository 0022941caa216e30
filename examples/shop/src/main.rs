//! The shop's services in one process, and some things to watch them do. See `README.md`.

mod crash;
mod rebuild;
mod servers;
mod services;
mod tour;
mod trade;

use std::io::IsTerminal;

use clap::{Parser, Subcommand};
use servers::{ServerFlags, Servers};
use tracing_subscriber::EnvFilter;

/// An example shop: services with a database each, joined by a transactional outbox.
///
/// With no command, it places three orders, shows each one's way through the services, and ends.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    servers: ServerFlags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Kill processes that place orders with and without an outbox, and count the damage
    Crash,
    /// Keep placing orders, and serve each service's dashboard
    Open {
        /// Where the dashboards are
        #[arg(long, default_value = "127.0.0.1:9464")]
        listen: std::net::SocketAddr,
    },
    /// Rebuild a read model by export and replay, while orders keep coming
    Rebuild,
    /// A process that `crash` starts and kills
    #[command(hide = true)]
    Victim(crash::Round),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into()))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();

    let servers = Servers::new(cli.servers)?;
    match cli.command {
        None => tour::run(&servers).await,
        Some(Command::Crash) => crash::run(&servers).await,
        Some(Command::Open { listen }) => trade::run(&servers, listen).await,
        Some(Command::Rebuild) => rebuild::run(&servers).await,
        Some(Command::Victim(round)) => round.play(&servers).await,
    }
}
