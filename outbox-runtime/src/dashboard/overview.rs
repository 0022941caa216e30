//! The first page: what is wrong, the charts, and what is stuck.

use askama::Template;
use axum::http::StatusCode;

use super::chart::Chart;
use super::failure::Failure;
use super::findings::Findings;
use super::link::Link;
use super::page::{Page, Tab};
use super::rows::{Button, Label, Note, Row, Section, Table, Tone};
use super::{lists, show};
use crate::db::fnv;
use crate::{DeadGroup, Error, HeldFilter, LiveRelay, Monitor, ParkedFilter, Part, Status, text};

/// The rows of each list that the overview shows.
const GLIMPSE: u32 = 3;

#[derive(Default, Template)]
#[template(path = "overview.html")]
struct Overview {
    findings: Findings,
    figures: Vec<Figure>,
    /// The age of the figures, while the database cannot be read.
    stale_for: Option<String>,
    totals: Vec<Total>,
    sections: Vec<Section>,
    relays: Option<Table>,
}

struct Figure {
    name: &'static str,
    value: String,
    unit: &'static str,
    chart: Chart,
}

struct Total {
    name: &'static str,
    value: String,
    detail: String,
    tone: Tone,
    link: Link,
}

impl Overview {
    fn page(&self) -> Page {
        let mut page = Page::of_tab(Tab::Overview, self);
        page.title = match self.findings.0.len() {
            0 => String::new(),
            count => format!("({count}) "),
        };
        page
    }
}

pub(super) async fn page(monitor: &Monitor, here: &Link) -> Result<Page, Failure> {
    let (status, sections, relays) = tokio::try_join!(
        monitor.gauges.recent(),
        stuck(monitor, here),
        monitor.admin.relays()
    )?;
    let overview = Overview {
        findings: Findings::of(&monitor.health(), &status, &relays),
        figures: figures(monitor),
        stale_for: None,
        totals: totals(&status),
        sections,
        relays: Some(relay_table(&relays)),
    };
    Ok(overview.page())
}

/// What this process still knows without its database, after the service's name.
pub(super) fn unreadable(monitor: &Monitor, error: &Error) -> (String, Result<Page, Failure>) {
    let last = monitor.gauges.readings.lock().back().cloned();
    let mut overview = Overview {
        figures: figures(monitor),
        stale_for: Some(
            last.as_ref()
                .map(|(at, _)| show::span(at.elapsed()))
                .unwrap_or_default(),
        ),
        ..Overview::default()
    };
    overview.findings.add(
        Tone::Bad,
        "The database cannot be read.",
        text::reason_of(error),
        None,
    );
    overview
        .findings
        .of_process(&monitor.health(), Some(Part::Database));
    let mut page = overview.page();
    page.status = StatusCode::SERVICE_UNAVAILABLE;
    (
        last.map(|(_, status)| status.service).unwrap_or_default(),
        Ok(page),
    )
}

async fn stuck(monitor: &Monitor, here: &Link) -> Result<Vec<Section>, Error> {
    let admin = &monitor.admin;
    let mut dead = admin.dead_groups().await?;
    // By their size, rows would change places while someone reads them.
    dead.groups.sort_by_key(|group| group.since);
    let hint = match dead.complete {
        true => "Grouped by handler and error",
        false => "The largest groups among the oldest, by handler and error. There are more",
    };
    let mut sections = vec![Section {
        rows: dead.groups.iter().map(dead_row).collect(),
        ..Section::new("dead", "Dead messages", hint, here)
    }];

    let held = admin.held(&HeldFilter::new().limit(GLIMPSE)).await?;
    sections.push(Section {
        links: Vec::from_iter(held.next.map(|_| ("Show all", Tab::Held.link()))),
        ..lists::held(&held.keys, here)
    });
    let parked = admin
        .parked(&ParkedFilter::new().tried().limit(GLIMPSE))
        .await?;
    sections.push(Section {
        links: Vec::from_iter(parked.next.map(|_| ("Show all", Tab::Parked.link()))),
        ..lists::parked(&parked.messages, here)
    });
    sections.retain(|section| !section.rows.is_empty());
    Ok(sections)
}

fn dead_row(dead: &DeadGroup) -> Row {
    let matching = |link: Link| {
        let link = link
            .with("group", &dead.group)
            .with("handler", &dead.handler);
        link.with("error", &dead.error)
            .with("state", "dead")
            .with("exact", 1)
    };
    let (messages, list) = (
        show::count(dead.messages, "message"),
        matching(Tab::Parked.link()),
    );
    let retry = Button {
        name: if dead.messages == 1 {
            "Retry"
        } else {
            "Retry all"
        }
        .into(),
        fields: matching(Link::default()).with("action", "retry_dead"),
    };
    let handler = if dead.handler.is_empty() {
        "No handler"
    } else {
        &dead.handler
    };
    Row {
        id: fnv(list.to_string().bytes()).to_string(),
        title: Label::link(handler, list.clone()),
        subject: Label::link(messages, list),
        facts: format!("in group {}", dead.group),
        notes: vec![Note {
            error: Some(dead.error.clone()),
            retry: Some(retry),
            ..Note::new(
                "dead",
                Tone::Bad,
                format!("The first was parked {} ago.", show::since(dead.since)),
            )
        }],
        payload: None,
    }
}

fn totals(status: &Status) -> Vec<Total> {
    let total = |name, count: u64, detail: String, tone, link| Total {
        name,
        value: show::number(count),
        detail,
        tone: if count > 0 { tone } else { Tone::Plain },
        link,
    };
    let [relay, groups] = [
        status.relay_held_keys,
        status.held_keys - status.relay_held_keys,
    ]
    .map(show::number);
    let holders = if status.relay_held_keys > 0 {
        Tab::Held
    } else {
        Tab::Parked
    };
    let parked = |state| Tab::Parked.link().with("state", state);
    let instances = status
        .groups
        .iter()
        .map(|group| group.instances)
        .sum::<u64>();
    let scheduled = if status.scheduled_estimated {
        "an estimate"
    } else {
        "waiting for their time"
    };
    vec![
        total(
            "Held keys",
            status.held_keys,
            format!("{relay} by the relay, {groups} by parked messages"),
            Tone::Warn,
            holders.link(),
        ),
        total(
            "Parked messages",
            status.parked,
            format!("{} dead", show::number(status.dead)),
            Tone::Warn,
            parked("all"),
        ),
        total(
            "Scheduled events",
            status.scheduled,
            scheduled.into(),
            Tone::Plain,
            Tab::Scheduled.link(),
        ),
        total(
            "Groups",
            status.groups.len() as u64,
            format!("{} running", show::count(instances, "instance")),
            Tone::Plain,
            Tab::Groups.link(),
        ),
    ]
}

fn relay_table(relays: &[LiveRelay]) -> Table {
    let row = |relay: &LiveRelay| {
        [
            Label::plain(relay.id),
            Label::plain(&relay.destination),
            Label::plain(format!("{} of 32 partitions", relay.partitions)),
            Label::plain(show::since(relay.started_at)),
            match relay.ready {
                true => Label::badge("ready", Tone::Good),
                false => Label::badge("no broker", Tone::Bad),
            },
        ]
    };
    Table::new(
        &["Relay", "Sends to", "Share", "Up for", "State"],
        relays.iter().map(row),
        "None.",
    )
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
            format!("{about}{}", show::number(latest.pending)),
            "",
            |status| status.pending as f64,
        ),
        figure(
            "Lag of the oldest",
            show::span(latest.max_lag),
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
