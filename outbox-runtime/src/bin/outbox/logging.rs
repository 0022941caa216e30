//! The log, on standard error.

use std::io::IsTerminal;

use anyhow::Context;
use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

/// The clients would log each failed attempt of an outage that the relay reports once.
const QUIET: &str = "async_nats=off,lapin=off,pgwire_replication=off,amq_protocol_tcp=off,rustls_platform_verifier=off,sqlx=error";

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Flags {
    /// What to log: a level, or a filter such as `info,lapin=debug`
    #[arg(long, global = true, default_value = "info", value_name = "FILTER")]
    log: String,

    /// The form of the log's lines
    #[arg(
        long,
        global = true,
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    pub fn start(&self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(format!("{QUIET},{}", self.log.trim()));
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter.context("--log is not valid")?)
            .with_writer(std::io::stderr);
        match self.log_format {
            Format::Text => log
                .with_ansi(std::io::stderr().is_terminal())
                .with_target(false)
                .init(),
            Format::Json => log.json().init(),
        }
        Ok(())
    }
}
