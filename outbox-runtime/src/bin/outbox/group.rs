//! `outbox group`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};

use crate::connect::BrokerFlags;
use crate::output::{self, Consent};

/// Makes a group's queue ahead of its first deploy, or removes it after its last
#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Makes a group's queue, so that it gets events from now on. An existing one keeps what it has
    Declare {
        /// The name that its consumer will have
        group: String,
        /// The aggregates whose events it handles, such as Order,Shipment
        #[arg(
            long = "aggregate-type",
            required = true,
            value_delimiter = ',',
            value_name = "NAMES"
        )]
        aggregates: Vec<String>,
        #[command(flatten)]
        broker: BrokerFlags,
    },
    /// Deletes a retired group's queue, with the messages in it. It asks first
    Remove {
        /// The group's name
        group: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        broker: BrokerFlags,
    },
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Declare {
                group,
                aggregates,
                broker,
            } => {
                let names: Vec<_> = aggregates
                    .iter()
                    .map(|name| name.trim())
                    .filter(|name| !name.is_empty())
                    .collect();
                broker.open().await?.declare_group(&group, &names).await?;
                output::say(&format!(
                    "Group {group:?} gets the events of {}.",
                    names.join(", ")
                ))?;
            }
            Command::Remove {
                group,
                consent,
                broker,
            } => {
                let broker = broker.open().await?;
                let queue = broker
                    .queue(&group)
                    .await?
                    .with_context(|| format!("group {group:?} has no queue"))?;
                ensure!(
                    queue.consumers == 0,
                    "group {group:?} still has a consumer: stop it first"
                );
                consent.ask(&format!(
                    "Delete the queue of group {group:?} with its {} messages?",
                    queue.depth
                ))?;
                broker.remove_group(&group).await?;
                output::say(&format!("Group {group:?} is removed."))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
