//! `outbox scheduled`.

use clap::Args;
use outbox_runtime::{ScheduledEvent, ScheduledFilter, ScheduledPosition};

use crate::connect::DatabaseFlags;
use crate::optional::Builder;
use crate::output;

/// Lists the events that wait for their time, the earliest first
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
    /// Only this aggregate, such as Invoice
    #[arg(long, value_name = "NAME")]
    aggregate_type: Option<String>,
    /// Only this aggregate id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    aggregate_id: Option<String>,
    /// Only those scheduled under this name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// The size of the page, up to 1000
    #[arg(long, default_value_t = 50, value_name = "COUNT")]
    limit: u32,
    /// The page that follows this position
    #[arg(long, value_name = "POSITION")]
    after: Option<ScheduledPosition>,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let filter = ScheduledFilter::new()
            .with(&self.aggregate_type, ScheduledFilter::aggregate_type)
            .with(&self.aggregate_id, ScheduledFilter::aggregate_id)
            .with(&self.name, ScheduledFilter::name)
            .with(self.after, ScheduledFilter::after)
            .limit(self.limit);
        let page = self.database.admin().await?.scheduled(&filter).await?;
        if self.json {
            return output::json(&page);
        }
        if page.events.is_empty() {
            return output::say("Nothing that matches is scheduled.");
        }
        let titles = ["DUE", "KEY", "NAME", "TYPE", "EVENT ID", "PAYLOAD"];
        output::titled(titles, page.events.iter().map(row))?;
        page.next.map_or(Ok(()), |next| {
            output::say(&format!("For more, add --after {next}"))
        })
    }
}

fn row(event: &ScheduledEvent) -> [String; 6] {
    let omitted = event.payload_omitted.map(|size| format!("({size} bytes)"));
    [
        output::time(event.due_at),
        format!("{} {}", event.aggregate_type, event.aggregate_id),
        event.name.clone(),
        event.event_type.clone(),
        event.event_id.to_string(),
        omitted.unwrap_or_else(|| output::glimpse(&event.payload, 60)),
    ]
}
