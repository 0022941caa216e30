//! `outbox schema`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use outbox_core::contract;

/// Works on folders of event schemas, with no database or broker
#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Exits 1 if a change breaks old consumers or stored events
    ///
    /// Each folder holds files named `<topic>.v<N>.json`, as `events_in!(..).write_to(dir)` writes them.
    Check {
        /// The schemas that were released
        old_dir: PathBuf,
        /// The schemas that are about to be
        new_dir: PathBuf,
    },
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Command::Check { old_dir, new_dir } = self.command;
        let report = contract::check(old_dir, new_dir)?;
        writeln!(stdout(), "{report}")?;
        Ok(if report.is_compatible() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
