//! `outbox status`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use crate::connect::DatabaseFlags;
use crate::output;

/// Shows what waits: pending events, their lag, held keys and dead messages
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,

    /// Prints one JSON object
    #[arg(long)]
    json: bool,

    /// Exits 1 if the oldest pending event has waited longer than this, such as 10s
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    max_lag: Option<Duration>,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let status = self.database.admin().await?.status().await?;
        let seconds = |lag: Duration| format!("{:.1} s", lag.as_secs_f64());
        if self.json {
            output::json(&status)?;
        } else {
            let about = if status.estimated { "about " } else { "" };
            let mut rows = vec![
                ("service", status.service),
                ("pending", format!("{about}{}", status.pending)),
                ("max lag", seconds(status.max_lag)),
                ("avg lag", format!("{about}{}", seconds(status.avg_lag))),
                ("held keys", status.held_keys.to_string()),
                ("parked", status.parked.to_string()),
                ("dead", status.dead.to_string()),
                ("relays", status.relays.to_string()),
            ];
            if let Some(slots) = &status.slots {
                let megabytes = |bytes| format!("{:.1} MB", bytes as f64 / 1e6);
                rows.push(("WAL kept", megabytes(slots.wal_bytes)));
                rows.push(("WAL behind", megabytes(slots.behind_bytes)));
                rows.extend(slots.connector.map(|state| ("Debezium", state.to_string())));
            }
            output::table(rows.into_iter().map(|(name, value)| [name.into(), value]))?;
            if status.held_keys + status.parked > 0 {
                output::say("`outbox held` shows what is stuck, and why.")?;
            }
        }
        match self.max_lag.filter(|limit| status.max_lag > *limit) {
            Some(limit) => {
                tracing::warn!("the lag of {} is above {limit:?}", seconds(status.max_lag));
                Ok(ExitCode::FAILURE)
            }
            None => Ok(ExitCode::SUCCESS),
        }
    }
}
