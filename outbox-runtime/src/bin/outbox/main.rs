//! The `outbox` program. Each command is a module that parses its flags and calls the library.

mod audit;
mod cleanup;
mod connect;
mod dashboard;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod debezium;
mod discards;
mod erase;
mod events;
mod group;
mod held;
mod logging;
mod migrate;
mod move_in;
mod optional;
mod output;
mod relay;
mod repair;
mod scheduled;
mod schema;
mod serve;
mod signals;
mod status;

use std::io::Write;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use outbox_runtime::text;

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
    MoveIn(move_in::Flags),
    Relay(relay::Flags),
    Status(status::Flags),
    Dashboard(dashboard::Flags),
    Events(events::List),
    Held(held::Flags),
    Discards(discards::Flags),
    Scheduled(scheduled::Flags),
    Retry(repair::Retry),
    Discard(repair::Discard),
    Erase(erase::Flags),
    Audit(audit::Flags),
    Export(events::Export),
    Cleanup(cleanup::Flags),
    Group(group::Flags),
    #[cfg(any(feature = "postgres", feature = "mysql"))]
    Debezium(debezium::Flags),
    Schema(schema::Flags),
}

/// The system's allocator took a third of a busy relay's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ERROR: u8 = 2;

#[tokio::main]
async fn main() -> ExitCode {
    let matches = with_variables(Program::command()).try_get_matches();
    let program = match matches.and_then(|matches| Program::from_arg_matches(&matches)) {
        Ok(program) => program,
        Err(error) if error.use_stderr() => return fail(&without_passwords(error.to_string())),
        Err(help) => help.exit(),
    };
    match run(program).await {
        Ok(code) => code,
        Err(error) if reader_has_left(&error) => ExitCode::from(ERROR),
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
        Command::MoveIn(flags) => flags.run().await,
        Command::Relay(flags) => flags.run().await,
        Command::Status(flags) => return flags.run().await,
        Command::Dashboard(flags) => flags.run().await,
        Command::Events(flags) => flags.run().await,
        Command::Held(flags) => flags.run().await,
        Command::Discards(flags) => flags.run().await,
        Command::Scheduled(flags) => flags.run().await,
        Command::Retry(flags) => flags.run().await,
        Command::Discard(flags) => flags.run().await,
        Command::Erase(flags) => flags.run().await,
        Command::Audit(flags) => return flags.run().await,
        Command::Export(flags) => flags.run().await,
        Command::Cleanup(flags) => flags.run().await,
        Command::Group(flags) => flags.run().await,
        #[cfg(any(feature = "postgres", feature = "mysql"))]
        Command::Debezium(flags) => flags.run().await,
        Command::Schema(flags) => return flags.run(),
    }?;
    // Only a check has an exit status of its own.
    Ok(ExitCode::SUCCESS)
}

/// Gives each flag that names no variable its `OUTBOX_<FLAG>`.
fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_subcommands(with_variables).mut_args(|flag| {
        let Some(name) = flag.get_long().filter(|_| flag.get_env().is_none()) else {
            return flag;
        };
        let variable = format!("OUTBOX_{}", name.replace('-', "_").to_uppercase());
        match flag.get_action() {
            ArgAction::SetTrue => flag.env(variable).value_parser(BoolishValueParser::new()),
            _ => flag.env(variable),
        }
    })
}

/// As `head` does, which needs no message.
fn reader_has_left(error: &anyhow::Error) -> bool {
    let io = error.downcast_ref::<std::io::Error>();
    io.is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe)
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
