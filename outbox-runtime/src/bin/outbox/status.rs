//! `outbox status`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use outbox_runtime::GroupStatus;

use crate::connect::DatabaseFlags;
use crate::output;

/// Shows what waits: pending events, their lag, held keys, dead messages, and each group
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
            let mut scheduled = status.scheduled.to_string();
            if status.scheduled_estimated {
                scheduled.insert_str(0, "about ");
            }
            if status.scheduled_overdue >= Duration::from_secs(1) {
                scheduled += &format!(
                    ", the first overdue by {}",
                    seconds(status.scheduled_overdue)
                );
            }
            let mut held_keys = status.held_keys.to_string();
            if status.held_keys > 0 {
                let (relay, all) = (status.relay_held_keys, status.held_keys);
                held_keys += &format!(": {relay} by the relay, {} by parked messages", all - relay);
            }
            let mut rows = vec![
                ("service", status.service),
                ("pending", format!("{about}{}", status.pending)),
                ("max lag", seconds(status.max_lag)),
                ("avg lag", format!("{about}{}", seconds(status.avg_lag))),
                ("held keys", held_keys),
                ("parked", status.parked.to_string()),
                ("dead", status.dead.to_string()),
                ("scheduled", scheduled),
                ("relays", status.relays.to_string()),
                (
                    "retention",
                    status
                        .retention
                        .map_or("none until a relay starts".into(), |it| it.to_string()),
                ),
            ];
            if let Some(slots) = &status.slots {
                let megabytes = |bytes| format!("{:.1} MB", bytes as f64 / 1e6);
                // A connector for MySQL has no slot.
                if slots.wal_bytes > 0 || slots.connector.is_none() {
                    rows.push(("WAL kept", megabytes(slots.wal_bytes)));
                    rows.push(("WAL behind", megabytes(slots.behind_bytes)));
                }
                rows.extend(slots.connector.map(|state| ("Debezium", state.to_string())));
            }
            output::table(rows.into_iter().map(|(name, value)| [name.into(), value]))?;
            show_groups(&status.groups)?;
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

fn show_groups(groups: &[GroupStatus]) -> anyhow::Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let row = |group: &GroupStatus| {
        [
            group.group.clone(),
            group.instances.to_string(),
            or_dash(group.behind.map(|time| format!("{} s", time.as_secs()))),
            group.parked.to_string(),
            group.kept.to_string(),
            or_dash(group.missing.map(|count| count.to_string())),
            group.dead_letters.to_string(),
            group.unwanted.to_string(),
            or_dash(group.keep_inbox.map(|keep| keep.to_string())),
        ]
    };
    let titles = [
        "GROUP",
        "INSTANCES",
        "BEHIND",
        "PARKED",
        "KEPT",
        "MISSING",
        "DEAD LETTERS",
        "UNWANTED",
        "INBOX",
    ];
    output::say("")?;
    output::titled(titles, groups.iter().map(row))?;
    for group in groups
        .iter()
        .filter(|it| it.shards > 1 || it.next_shards.is_some())
    {
        let next = group
            .next_shards
            .map(|next| format!(", changing to {next}"));
        output::say(&format!(
            "shards of {}: {}, of which {} unread{}",
            group.group,
            group.shards,
            group.unread_shards,
            next.unwrap_or_default()
        ))?;
    }
    if groups.iter().any(|group| group.kept > 0) {
        output::say(
            "`outbox group handlers GROUP` shows the absent handlers that copies are kept for.",
        )?;
    }
    if groups
        .iter()
        .any(|group| group.dead_letters > 0 || group.missing > Some(0))
    {
        output::say("`outbox audit GROUP` lists the events that never reached a group.")?;
    }
    Ok(())
}
