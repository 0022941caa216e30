//! `outbox discards`.

use clap::Args;
use outbox_runtime::{DiscardFilter, DiscardId, DiscardedEvent};
use uuid::Uuid;

use crate::connect::DatabaseFlags;
use crate::optional::Builder;
use crate::output;

/// Lists what was discarded, when and why, the latest first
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
    /// Only this event
    #[arg(long, value_name = "UUID")]
    event_id: Option<Uuid>,
    /// Only messages that this group had parked
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The size of the page, up to 1000
    #[arg(long, default_value_t = 50, value_name = "COUNT")]
    limit: u32,
    /// The page that follows this `id`
    #[arg(long, value_name = "ID")]
    after: Option<DiscardId>,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let filter = DiscardFilter::new()
            .with(&self.aggregate_type, DiscardFilter::aggregate_type)
            .with(&self.aggregate_id, DiscardFilter::aggregate_id)
            .with(self.event_id, DiscardFilter::event_id)
            .with(&self.group, DiscardFilter::group)
            .with(self.after, DiscardFilter::after)
            .limit(self.limit);
        let page = self.database.admin().await?.discards(&filter).await?;
        if self.json {
            return output::json(&page);
        }
        if page.discards.is_empty() {
            return output::say("Nothing that matches was discarded.");
        }
        let titles = [
            "DISCARDED",
            "EVENT ID",
            "WHERE",
            "KEY",
            "TYPE",
            "REASON",
            "LAST ERROR",
        ];
        output::titled(titles, page.discards.iter().map(row))?;
        page.next.map_or(Ok(()), |next| {
            output::say(&format!("For more, add --after {next}"))
        })
    }
}

fn row(discard: &DiscardedEvent) -> [String; 7] {
    [
        output::time(discard.discarded_at),
        discard.event_id.to_string(),
        (discard.group.as_ref()).map_or("relay".into(), |group| format!("group {group}")),
        format!("{} {}", discard.aggregate_type, discard.aggregate_id),
        discard.event_type.clone(),
        discard.reason.clone(),
        discard.last_error.clone().unwrap_or_default(),
    ]
}
