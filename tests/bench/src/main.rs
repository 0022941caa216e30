//! The benchmarks. Contenders take turns, each as a process with a fresh database and virtual
//! host, and what arrives is checked for order. A run that reaches its end is checked for loss too.

mod amqp;
mod chart;
mod contender;
mod event;
mod figures;
mod kafka;
mod nats;
mod roles;
mod stage;
mod usage;
mod work;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use figures::Figures;
use work::Work;

/// Measures the outbox beside a ceiling, a textbook poller and its peers.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Program {
    /// What to measure [default: everything]
    work: Vec<Work>,
    /// How often each contender runs
    #[arg(long, default_value_t = 3)]
    rounds: u16,
    /// Adds obix and hexeract
    #[arg(long)]
    peers: bool,
    /// Draws the rates of `drain` into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<roles::Role>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut program = Program::parse();
    if let Some(role) = program.role {
        return role.play().await;
    }
    if program.work.is_empty() {
        program.work = Work::value_variants().to_vec();
    }
    for work in program.work {
        let mut figures = Figures::default();
        for _ in 0..program.rounds {
            work.round(program.peers, &mut figures).await;
        }
        println!("\n{}\n\n{figures}", work.title());
        if let (Work::Drain, Some(file)) = (work, &program.chart) {
            std::fs::write(file, chart::draw(&work.title(), &figures))?;
        }
    }
    Ok(())
}
