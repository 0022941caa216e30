//! `outbox debezium`.

use std::time::Duration;

use clap::{Args, Subcommand};
use outbox_runtime::Broker;

use crate::connect::DatabaseFlags;
use crate::output;

/// Passes the table to Debezium and back, and prints its connector's configuration
#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Makes Debezium the table's owner, and prints the JSON to post to Kafka Connect
    ///
    /// Keep your relays running: it waits until they have sent the older events. Then replace them
    /// with `outbox relay --mode debezium`. If Debezium owns the table already, it only prints.
    Start {
        #[command(flatten)]
        database: DatabaseFlags,

        /// The consumers' Kafka. It gives the topics' namespace, and how many replicas they can have
        #[arg(long, env = "BROKER_URL", hide_env_values = true, value_name = "URL")]
        broker_url: Option<String>,

        /// Goes before each topic's name. It stands in for --broker-url where Kafka is out of reach
        #[arg(
            long,
            default_value = "",
            hide_default_value = true,
            value_name = "NAME"
        )]
        namespace: String,

        /// How long to wait for open transactions and for older events
        #[arg(long, default_value = "1m", value_parser = humantime::parse_duration, value_name = "DURATION")]
        wait: Duration,
    },
    /// Gives the table back to the relays, and drops the connector's slot. Delete the connector first
    Stop {
        #[command(flatten)]
        database: DatabaseFlags,
    },
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Start {
                database,
                broker_url,
                namespace,
                wait,
            } => {
                let admin = database.admin().await?;
                let broker = match broker_url.filter(|_| namespace.is_empty()) {
                    Some(url) => Some(Broker::connect(&url).await?),
                    None => {
                        tracing::warn!(
                            "new topics will get Kafka's default number of replicas: for up to three, give --broker-url and no --namespace"
                        );
                        None
                    }
                };
                let print = async || match &broker {
                    Some(broker) => admin.debezium_connector_for(broker).await,
                    None => admin.debezium_connector(&namespace).await,
                };
                // A broker or a namespace that is refused must leave the table as it was.
                let connector = match print().await {
                    Err(outbox_runtime::Error::NotHandedOver) => {
                        admin.hand_to_debezium(wait).await?;
                        print().await?
                    }
                    connector => connector?,
                };
                output::json(&serde_json::from_str::<serde_json::Value>(&connector)?)?;
                tracing::info!(
                    "Debezium owns the table. Until the connector runs, events wait. On PostgreSQL, the WAL is kept meanwhile"
                );
            }
            Action::Stop { database } => {
                database.admin().await?.take_back_from_debezium().await?;
                tracing::info!("relays in the modes poll and cdc may send again");
            }
        }
        Ok(())
    }
}
