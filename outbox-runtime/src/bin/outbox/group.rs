//! `outbox group`.

use std::time::Duration;

use anyhow::ensure;
use clap::{Args, Subcommand};
use outbox_runtime::RecordedHandler;

use crate::connect::{BrokerFlags, DatabaseFlags};
use crate::output::{self, Consent};

/// Declares a group ahead of its first deploy, lists and retires its handlers, or removes it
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
    /// Lists the handlers that a group has recorded, and whether a running instance has each
    Handlers {
        /// The group's name
        group: String,
        #[command(flatten)]
        database: DatabaseFlags,
        /// Prints one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Drops a removed handler's record, its kept copies, and the bindings that only it needed
    ///
    /// It asks first if it has copies. With no broker given, the group's next running instance removes the bindings.
    Retire {
        /// The group's name
        group: String,
        /// The handler's name
        handler: String,
        #[command(flatten)]
        database: DatabaseFlags,
        #[command(flatten)]
        broker: BrokerFlags,
        #[command(flatten)]
        consent: Consent,
    },
    /// Deletes a stopped group's queue and its record, with their messages. It asks first
    ///
    /// Give it the broker, the group's database, or both.
    #[command(mut_arg("database_url", |url| url.required(false).default_value("").hide_default_value(true)))]
    Remove {
        /// The group's name
        group: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        broker: BrokerFlags,
        #[command(flatten)]
        database: DatabaseFlags,
    },
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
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
            Command::Handlers {
                group,
                database,
                json,
            } => {
                let handlers = database.admin().await?.handlers(&group).await?;
                match json {
                    true => output::json(&handlers)?,
                    false => output::titled(
                        ["HANDLER", "AGGREGATE", "EVENT", "STATE", "KEPT"],
                        handlers.iter().map(row),
                    )?,
                }
            }
            Command::Retire {
                group,
                handler,
                database,
                broker,
                consent,
            } => {
                let (admin, broker) = (database.admin().await?, broker.open_if_named().await?);
                let recorded = admin.handlers(&group).await?;
                let absent = recorded
                    .iter()
                    .filter(|it| it.handler == handler && !it.running);
                let copies: u64 = absent.map(|it| it.kept).sum();
                if copies > 0 {
                    consent.ask(&format!(
                        "Drop the {copies} events that are kept for handler {handler:?}?"
                    ))?;
                }
                admin
                    .retire_handler(&group, &handler, broker.as_ref())
                    .await?;
                output::say(&format!(
                    "Handler {handler:?} of group {group:?} is retired."
                ))?;
            }
            Command::Remove {
                group,
                consent,
                broker,
                database,
            } => remove(&group, &consent, &broker, &database).await?,
        }
        Ok(())
    }
}

fn row(it: &RecordedHandler) -> [String; 5] {
    let state = match (it.running, it.absent_for.as_secs()) {
        (true, _) => "running".into(),
        (false, 0) => "absent".into(),
        (false, seconds) => format!(
            "absent for {}",
            humantime::format_duration(Duration::from_secs(seconds))
        ),
    };
    [
        it.handler.clone(),
        it.aggregate_type.clone(),
        it.event_type.clone(),
        state,
        it.kept.to_string(),
    ]
}

async fn remove(
    group: &str,
    consent: &Consent,
    broker: &BrokerFlags,
    database: &DatabaseFlags,
) -> anyhow::Result<()> {
    let (broker, admin) = match database.is_named() {
        true => (broker.open_if_named().await?, Some(database.admin().await?)),
        false => (Some(broker.open().await?), None),
    };
    let (mut parts, mut consumers) = (Vec::new(), 0);
    if let Some(broker) = &broker
        && let Some(queue) = broker.queue(group).await?
    {
        parts.push(format!(
            "the queue of group {group:?} with its {} messages",
            queue.depth
        ));
        consumers += queue.consumers;
    }
    let mut recorded = None;
    if let Some(admin) = &admin
        && let Some(status) = admin
            .status()
            .await?
            .groups
            .iter()
            .find(|it| it.group == group && it.behind.is_some())
    {
        let messages = status.parked + status.kept;
        parts.push(format!(
            "the record of group {group:?} with its {messages} parked and kept messages"
        ));
        (consumers, recorded) = (consumers + status.instances, Some(admin));
    }
    ensure!(
        !parts.is_empty(),
        "group {group:?} has no queue and no record here"
    );
    ensure!(
        consumers == 0,
        "group {group:?} still has a consumer: stop it first"
    );
    consent.ask(&format!("Delete {}?", parts.join(", and ")))?;
    if let Some(broker) = &broker {
        broker.remove_group(group).await?;
    }
    if let Some(admin) = recorded {
        admin.remove_group(group).await?;
    }
    output::say(&format!("Group {group:?} is removed."))
}
