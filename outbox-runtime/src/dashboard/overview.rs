//! The first page: what is wrong, the charts, and what is stuck.

use std::time::Duration;

use askama::Template;
use axum::response::Response;

use super::chart::Chart;
use super::{Done, Wanted, page};
use crate::text::printable;
use crate::{
    Error, HeldFilter, HeldKey, LiveRelay, Monitor, ParkedFilter, ParkedMessage, ParkedState, Part,
    Status, text,
};

const PAGE: u32 = 25;

/// As in the alert rules.
const HIGH_LAG: Duration = Duration::from_secs(10);

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    done: Option<Done>,
    findings: Vec<Finding>,
    /// Missing while the database cannot be read.
    tables: Option<Tables>,
    figures: Vec<Figure>,
}

struct Tables {
    status: Status,
    relays: Vec<LiveRelay>,
    held: Vec<HeldKey>,
    parked: Vec<ParkedMessage>,
}

struct Finding {
    severe: bool,
    headline: String,
    detail: String,
}

struct Figure {
    name: &'static str,
    value: String,
    unit: &'static str,
    chart: Chart,
}

pub(super) async fn show(monitor: &Monitor, wanted: &Wanted) -> Response {
    let tables = read(monitor, wanted).await;
    let mut findings = Vec::new();
    let mut find = |severe, headline: String, detail: &str| {
        findings.push(Finding {
            severe,
            headline,
            detail: detail.into(),
        })
    };
    let slots = tables
        .as_ref()
        .ok()
        .and_then(|tables| tables.status.slots.as_ref());
    let connector = slots.and_then(|slots| Some((slots.problem()?, slots.wal_bytes)));
    if let Some((state, wal_bytes)) = connector {
        let headline = match wal_bytes {
            0 => "Debezium sends nothing.".into(),
            _ => format!(
                "Debezium sends nothing, and {} MB of WAL are kept.",
                wal_bytes / 1_000_000
            ),
        };
        find(true, headline, &state.to_string());
    }
    for problem in monitor.health().problems() {
        let headline = match problem.part {
            Part::Database if tables.is_err() => continue,
            // The status has it too.
            Part::Connector if connector.is_some() => continue,
            Part::Topics => "Kafka has lost events, or can lose or reorder them.".into(),
            Part::Task => "A background task has ended.".into(),
            part => format!(
                "Waiting for the {part} for {}.",
                page::since(&problem.since)
            ),
        };
        find(true, headline, &problem.reason);
    }
    match &tables {
        Err(error) => {
            let headline = "The database cannot be read.";
            find(true, headline.into(), &text::reason_of(error));
        }
        Ok(Tables { status, .. }) => {
            if status.relays == 0 && status.pending > 0 {
                let detail = "Pending events wait until one starts.";
                find(true, "No relay is live.".into(), detail);
            }
            if status.max_lag > HIGH_LAG {
                let lag = page::span(status.max_lag);
                let headline = format!("The oldest pending event has waited {lag}.");
                find(true, headline, "");
            }
            if status.dead > 0 {
                let detail = "Each waits for you to retry or discard it.";
                find(true, format!("Dead messages: {}.", status.dead), detail);
            }
            if let held @ 1.. = status.relay_held_keys {
                let detail = "The broker does not take their next event.";
                find(false, format!("Held keys: {held}."), detail);
            }
            if status.parked > status.dead {
                let headline = format!("Parked messages: {}.", status.parked);
                let detail = "Those that are not dead are tried in their turn.";
                find(false, headline, detail);
            }
        }
    }
    page::render(&Overview {
        done: wanted.done,
        findings,
        tables: tables.ok(),
        figures: figures(monitor),
    })
}

async fn read(monitor: &Monitor, wanted: &Wanted) -> Result<Tables, Error> {
    let admin = &monitor.admin;
    let held = wanted
        .held_after
        .into_iter()
        .fold(HeldFilter::new().limit(PAGE), HeldFilter::after);
    let parked = wanted
        .parked_after
        .into_iter()
        .fold(ParkedFilter::new().limit(PAGE), ParkedFilter::after);
    Ok(Tables {
        status: monitor.gauges.read().await?,
        relays: admin.relays().await?,
        held: admin.held(&held).await?.keys,
        parked: admin.parked(&parked.tried()).await?.messages,
    })
}

fn figures(monitor: &Monitor) -> Vec<Figure> {
    let readings = monitor.gauges.readings.lock();
    let Some((_, latest)) = readings.back() else {
        return Vec::new();
    };
    let figure = |name, value, unit, read: fn(&Status) -> f64| {
        let points = readings
            .iter()
            .map(|(at, status)| (at.elapsed(), read(status)));
        Figure {
            name,
            value,
            unit,
            chart: Chart::new(&Vec::from_iter(points)),
        }
    };
    let rate: fn(&Status) -> f64 = |status| status.published_in_5_seconds as f64 / 5.0;
    let about = if latest.estimated { "≈" } else { "" };
    vec![
        figure(
            "Pending events",
            format!("{about}{}", latest.pending),
            "",
            |status| status.pending as f64,
        ),
        figure(
            "Lag of the oldest",
            page::span(latest.max_lag),
            " s",
            |status| status.max_lag.as_secs_f64(),
        ),
        figure(
            "Published per second",
            format!("{:.1}", rate(latest)),
            "",
            rate,
        ),
    ]
}
