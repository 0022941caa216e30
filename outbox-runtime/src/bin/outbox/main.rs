//! The `outbox` program. Each command is a module that parses its flags and calls the library.

mod connect;
mod logging;
mod migrate;
mod relay;
mod schema;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use outbox_core::text;

/// Runs and looks after a transactional outbox.
#[derive(Parser)]
#[command(
    name = "outbox",
    version,
    after_help = "Exit status: 0 if all is well, 1 if a check found something, 2 on an error."
)]
struct Program {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Flags,
}

#[derive(Subcommand)]
enum Command {
    Migrate(migrate::Flags),
    Relay(relay::Flags),
    Schema(schema::Flags),
}

const ERROR: u8 = 2;

#[tokio::main]
async fn main() -> ExitCode {
    let program = match Program::try_parse() {
        Ok(program) => program,
        Err(error) if error.use_stderr() => return fail(&without_passwords(error.to_string())),
        Err(help) => help.exit(),
    };
    match run(program).await {
        Ok(code) => code,
        Err(error) => fail(&format!(
            "error: {}",
            text::printable(&text::with_causes(&*error))
        )),
    }
}

async fn run(program: Program) -> anyhow::Result<ExitCode> {
    program.logging.start()?;
    match program.command {
        Command::Migrate(flags) => flags.run().await,
        Command::Relay(flags) => flags.run().await,
        Command::Schema(flags) => flags.run(),
    }
}

fn fail(message: &str) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "{}", message.trim_end());
    ExitCode::from(ERROR)
}

/// clap quotes an argument that it does not expect, which may be a URL.
fn without_passwords(message: String) -> String {
    std::env::args_os().fold(message, |message, argument| {
        let argument = argument.to_string_lossy();
        match argument.split_once("://") {
            Some((_, rest)) if !rest.is_empty() => message.replace(rest, "..."),
            _ => message,
        }
    })
}
