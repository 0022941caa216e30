//! `outbox held`.

use clap::Args;
use outbox_runtime::{
    HeldFilter, HeldKey, HeldPage, ParkedFilter, ParkedId, ParkedMessage, ParkedState, Position,
};

use crate::connect::DatabaseFlags;
use crate::optional::Builder;
use crate::output;

/// Lists what is stuck, and why: events that the broker did not take, and parked messages
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
    /// Only this aggregate, such as Order
    #[arg(long, value_name = "NAME")]
    aggregate_type: Option<String>,
    /// Only this aggregate id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    aggregate_id: Option<String>,
    /// Only this group's parked messages
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only dead messages
    #[arg(long)]
    dead: bool,
    /// Also lists the parked messages that only wait behind another
    #[arg(long, conflicts_with = "dead")]
    waiting: bool,
    /// The size of each list's page, up to 1000
    #[arg(long, default_value_t = 50, value_name = "COUNT")]
    limit: u32,
    /// The page of held events that follows this `id`
    #[arg(long, value_name = "ID")]
    held_after: Option<Position>,
    /// The page of parked messages that follows this `id`
    #[arg(long, value_name = "ID")]
    parked_after: Option<ParkedId>,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.database.admin().await?;
        let held = match self.group.is_some() || self.dead {
            true => HeldPage::default(),
            false => admin.held(&self.held_filter()).await?,
        };
        let parked = admin.parked(&self.parked_filter()).await?;
        if self.json {
            return output::json(&serde_json::json!({
            "held": held.keys, "held_next": held.next, "parked": parked.messages, "parked_next": parked.next,
            }));
        }
        if held.keys.is_empty() && parked.messages.is_empty() {
            return output::say("Nothing that matches is held or parked.");
        }
        let titles = [
            "EVENT ID", "WHERE", "KEY", "TYPE", "STATE", "ATTEMPTS", "SINCE", "REASON",
        ];
        output::titled(
            titles,
            held.keys
                .iter()
                .map(held_row)
                .chain(parked.messages.iter().map(parked_row)),
        )?;
        if let Some(id) = held.next {
            output::say(&format!("For more held events, add --held-after {id}"))?;
        }
        if let Some(id) = parked.next {
            output::say(&format!(
                "For more parked messages, add --parked-after {id}"
            ))?;
        }
        Ok(())
    }

    fn held_filter(&self) -> HeldFilter {
        HeldFilter::new()
            .with(&self.aggregate_type, HeldFilter::aggregate_type)
            .with(&self.aggregate_id, HeldFilter::aggregate_id)
            .with(self.held_after, HeldFilter::after)
            .limit(self.limit)
    }

    fn parked_filter(&self) -> ParkedFilter {
        ParkedFilter::new()
            .when(self.dead, |filter| filter.state(ParkedState::Dead))
            .when(!self.dead && !self.waiting, ParkedFilter::tried)
            .with(&self.aggregate_type, ParkedFilter::aggregate_type)
            .with(&self.aggregate_id, ParkedFilter::aggregate_id)
            .with(&self.group, ParkedFilter::group)
            .with(self.parked_after, ParkedFilter::after)
            .limit(self.limit)
    }
}

fn held_row(key: &HeldKey) -> [String; 8] {
    [
        key.event_id.to_string(),
        "relay".into(),
        format!("{} {}", key.aggregate_type, key.aggregate_id),
        key.event_type.clone(),
        key.cause.to_string(),
        key.attempts.to_string(),
        output::time(key.held_at),
        format!("{}: {}", key.topic, key.last_error),
    ]
}

fn parked_row(message: &ParkedMessage) -> [String; 8] {
    let reason = [&message.handler, &message.last_error].map(Option::as_deref);
    [
        message.event_id.to_string(),
        format!("group {}", message.group),
        format!("{} {}", message.aggregate_type, message.aggregate_id),
        message.event_type.clone(),
        message.state.to_string(),
        message.attempts.to_string(),
        output::time(message.parked_at),
        Vec::from_iter(reason.into_iter().flatten()).join(": "),
    ]
}
