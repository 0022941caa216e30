//! The groups of this database, and how long it keeps what.

use std::time::Duration;

use askama::Template;
use uuid::Uuid;

use super::failure::Failure;
use super::page::{Page, Tab};
use super::rows::{Label, Table, Tone};
use super::show;
use super::tables::{self, LastAudit};
use crate::group::{GroupRecord, INSTANCE_LEASE};
use crate::{Admin, Error, GroupStatus, Monitor, RecordedHandler};

#[derive(Template)]
#[template(path = "groups.html")]
struct Groups {
    groups: Vec<Group>,
    retention: Table,
}

struct Group {
    name: String,
    state: Label,
    facts: Vec<(&'static str, Label)>,
    tables: [Table; 3],
}

pub(super) async fn page(monitor: &Monitor) -> Result<Page, Failure> {
    let (status, mut groups) = (monitor.gauges.recent().await?, Vec::new());
    for group in &status.groups {
        groups.push(describe(&monitor.admin, group).await?);
    }
    let events = (status.retention).map_or("none until a relay starts".into(), |policy| {
        policy.to_string()
    });
    let inboxes = status.groups.iter().filter_map(|group| {
        Some([
            format!("Inbox of {}", group.group),
            format!("keep {}", group.keep_inbox?),
        ])
    });
    let rows = [["Published events".into(), events]]
        .into_iter()
        .chain(inboxes);
    let retention = Table::new(
        &["Rows", "Policy"],
        rows.map(|row| row.map(Label::plain)),
        "",
    );
    Ok(Page::of_tab(Tab::Groups, &Groups { groups, retention }))
}

async fn describe(admin: &Admin, status: &GroupStatus) -> Result<Group, Error> {
    let (db, name) = (admin.outbox.database(), &status.group);
    let handlers = match admin.handlers(name).await {
        // A consumer of version 0.1 parks messages and records no group.
        Err(Error::Group { .. }) => Vec::new(),
        handlers => handlers?,
    };
    let mut instances = GroupRecord(db, name).heartbeats(Uuid::nil()).await?;
    instances.retain(|(_, age)| *age < INSTANCE_LEASE);
    instances.sort();
    let owners = tables::shard_owners(db, name, status.shards).await?;
    let instance = |((id, _), age): &((Uuid, _), Duration)| {
        let own = owners.iter().filter(|(_, owner)| *owner == Some(*id));
        let shards = match Vec::from_iter(own.map(|(shard, _)| shard.to_string())) {
            _ if status.shards == 1 => "the only one".into(),
            own if own.is_empty() => "none".into(),
            own => own.join(", "),
        };
        [id.to_string(), format!("{} ago", show::span(*age)), shards].map(Label::plain)
    };
    let audits = tables::last_audits(db, name).await?;
    Ok(Group {
        name: name.clone(),
        state: match status.instances {
            0 => Label::badge("not running", Tone::Bad),
            count => Label::badge(show::count(count, "instance"), Tone::Good),
        },
        facts: facts(status),
        tables: [
            Table::new(
                &["Handler", "Takes", "State"],
                handlers.iter().map(handler),
                "No handler is recorded.",
            ),
            Table::new(
                &["Instance", "Last heartbeat", "Shards"],
                instances.iter().map(instance),
                "No instance is running.",
            ),
            Table::new(
                &["Last audit against", "Ran", "Found"],
                audits.iter().map(audit),
                "No audit has run yet.",
            ),
        ],
    })
}

fn facts(status: &GroupStatus) -> Vec<(&'static str, Label)> {
    let parked = |count, state| {
        let link = Tab::Parked
            .link()
            .with("group", &status.group)
            .with("state", state);
        Label::link(show::number(count), link)
    };
    let mut shards = status.shards.to_string();
    if status.unread_shards > 0 {
        shards += &format!(", {} unread", status.unread_shards);
    }
    if let Some(next) = status.next_shards {
        shards += &format!(", changing to {next}");
    }
    let caught_up = status
        .behind
        .map(|time| format!("{} ago", show::span(time)));
    vec![
        (
            "Caught up",
            Label::plain(caught_up.unwrap_or("unknown".into())),
        ),
        ("Parked", parked(status.parked, "all")),
        ("Dead", parked(status.dead, "dead")),
        ("Held keys", Label::plain(show::number(status.held_keys))),
        ("Shards", Label::plain(shards)),
        (
            "Unwanted events",
            Label::plain(show::number(status.unwanted)),
        ),
    ]
}

fn handler(handler: &RecordedHandler) -> [Label; 3] {
    [
        Label::plain(&handler.handler),
        Label::plain(format!(
            "{} of {}",
            handler.event_type, handler.aggregate_type
        )),
        match (handler.running, handler.kept) {
            (true, _) => Label::badge("running", Tone::Good),
            (false, 0) => Label::badge("not running", Tone::Warn),
            (false, kept) => Label::badge(
                format!("not running, {} kept", show::number(kept)),
                Tone::Warn,
            ),
        },
    ]
}

fn audit(audit: &LastAudit) -> [Label; 3] {
    let text = format!(
        "{} checked, {} missing",
        show::number(audit.checked),
        show::number(audit.missing)
    );
    [
        Label::plain(&audit.producer),
        Label::plain(format!("{} ago", show::span(audit.age))),
        Label::badge(
            text,
            if audit.missing > 0 {
                Tone::Bad
            } else {
                Tone::Good
            },
        ),
    ]
}
