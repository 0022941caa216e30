//! `outbox events` and `outbox export`, which choose events in the same way.

use std::io::{BufWriter, Write, stdout};

use chrono::{DateTime, NaiveDate, Utc};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use outbox_runtime::{EventFilter, EventRecord, Position};
use uuid::Uuid;

use crate::connect::DatabaseFlags;
use crate::optional::Builder;
use crate::output;
use crate::repair::applied_by;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
struct Filters {
    /// Only this aggregate, such as Order
    #[arg(long, value_name = "NAME")]
    aggregate_type: Option<String>,
    /// Only this aggregate id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    aggregate_id: Option<String>,
    /// Only these types, such as OrderCreated,OrderPaid
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    event_type: Vec<String>,
    /// Only this event
    #[arg(long, value_name = "UUID")]
    event_id: Option<Uuid>,
    /// Only events of this request
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Only from this time on: 2026-03-01, "2026-03-01 14:00:00" (UTC), RFC 3339, or a time ago such as 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<DateTime<Utc>>,
    /// Only before this time
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<DateTime<Utc>>,
    /// Only pending events
    #[arg(long)]
    pending: bool,
    /// Only what follows the event with this `id`, to go on from a page or a broken export
    #[arg(long, value_name = "ID")]
    after: Option<Position>,
}

impl Filters {
    fn build(self) -> EventFilter {
        let event_types = self.event_type.iter().map(|name| name.trim());
        EventFilter::new()
            .with(self.aggregate_type, EventFilter::aggregate_type)
            .with(self.aggregate_id, EventFilter::aggregate_id)
            .with(event_types, EventFilter::event_type)
            .with(self.event_id, EventFilter::event_id)
            .with(self.correlation_id, EventFilter::correlation_id)
            .with(self.since, EventFilter::since)
            .with(self.until, EventFilter::until)
            .with(self.after, EventFilter::after)
            .when(self.pending, EventFilter::pending)
    }
}

pub fn parse_time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let text = text.trim();
    let utc = || humantime::parse_rfc3339_weak(text).ok().map(DateTime::from);
    let day = || {
        Some(
            text.parse::<NaiveDate>()
                .ok()?
                .and_hms_opt(0, 0, 0)?
                .and_utc(),
        )
    };
    let ago = || {
        let ago = humantime::parse_duration(text.trim_end_matches("ago")).ok()?;
        Utc::now().checked_sub_signed(chrono::Duration::from_std(ago).ok()?)
    };
    let time = text.parse().ok().or_else(utc).or_else(day).or_else(ago);
    time.ok_or("write it like 2026-03-01, \"2026-03-01 14:00:00\", 2026-03-01T14:00:00+01:00 or 2h")
}

/// Lists events from the outbox and its archive, oldest first
#[derive(Args)]
pub struct List {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Prints one JSON object, with whole payloads
    #[arg(long)]
    json: bool,
    /// Lists the latest event first
    #[arg(long)]
    newest_first: bool,
    /// The size of the page, up to 1000
    #[arg(long, default_value_t = 50, value_name = "COUNT")]
    limit: u32,
    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub async fn run(self) -> anyhow::Result<()> {
        let filter = self.filters.build().limit(self.limit);
        let filter = filter.when(self.newest_first, EventFilter::newest_first);
        let page = self.database.admin().await?.events(&filter).await?;
        if self.json {
            output::json(&page)?;
        } else if page.events.is_empty() {
            output::say("No event matches.")?;
        } else {
            let titles = [
                "ID", "EVENT ID", "CREATED", "KEY", "TYPE", "STATE", "PAYLOAD",
            ];
            output::titled(titles, page.events.iter().map(row))?;
            for note in page.events.iter().flat_map(discard_notes) {
                output::say(&note)?;
            }
            if let Some(next) = page.next {
                output::say(&format!("There are more: add --after {next}"))?;
            }
        }
        Ok(())
    }
}

fn row(event: &EventRecord) -> [String; 7] {
    let state = match event.published_at {
        _ if event.discarded.is_some() || !event.discarded_in.is_empty() => "discarded",
        None => "pending",
        Some(_) if event.archived => "archived",
        Some(_) => "published",
    };
    [
        event.id.to_string(),
        event.event_id.to_string(),
        output::time(event.created_at),
        format!("{} {}", event.aggregate_type, event.aggregate_id),
        event.event_type.clone(),
        state.into(),
        match event.payload_omitted {
            Some(size) => format!("({size} bytes: too large to read)"),
            None => output::glimpse(&event.payload, 60),
        },
    ]
}

/// What may have happened although the event was discarded.
fn discard_notes(event: &EventRecord) -> impl Iterator<Item = String> {
    let id = event.id;
    let held = event.discarded.iter().map(move |discard| {
        let (time, reason) = (output::time(discard.at), &discard.reason);
        format!("Event {id} was discarded at {time} ({reason}). Some groups may have applied it.")
    });
    let parked = event.discarded_in.iter().map(move |(group, handlers)| {
        let applied = applied_by(handlers);
        format!("Event {id} was discarded in group {group}. {applied}")
    });
    held.chain(parked)
}

/// Writes events to standard output as JSON lines, for a replay
///
/// It takes the outbox and its archive, oldest first, up to the last event that exists when it starts.
/// The lines say whether the export is whole, and a replay checks that.
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut export = self
            .database
            .admin()
            .await?
            .export(&self.filters.build())
            .await?;
        let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg} events")?;
        let bar = ProgressBar::new(1000).with_style(style);
        let mut lines = BufWriter::new(stdout());
        while let Some(page) = export.next_page().await? {
            for event in page {
                writeln!(lines, "{}", serde_json::to_string(&event)?)?;
            }
            let done = export.progress();
            bar.set_message(done.events.to_string());
            bar.set_position((done.fraction * 1000.0) as u64);
        }
        lines.flush()?;
        let events = export.progress().events;
        bar.finish_and_clear();
        match events {
            0 => tracing::warn!("no event matches, so the export is empty"),
            _ => tracing::info!("exported {events} events"),
        }
        Ok(())
    }
}
