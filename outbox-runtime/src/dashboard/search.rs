//! The search box, and what it finds: a key's history, or the events of a correlation.

use askama::Template;
use axum::http::StatusCode;
use uuid::Uuid;

use super::failure::Failure;
use super::link::Link;
use super::lists::{self, PAGE};
use super::page::{Page, Tab};
use super::rows::{Row, Section};
use super::states::Stuck;
use super::tables::unless_denied;
use super::tree::Tree;
use super::{event, show};
use crate::{Admin, DiscardFilter, EventFilter, ParkedFilter, ScheduledFilter};

#[derive(Default, Template)]
#[template(path = "found.html")]
struct Found {
    sought: String,
    sections: Vec<Section>,
    tree: Option<Tree>,
    /// It looks like an event id that was cut or mistyped.
    is_broken_id: bool,
}

/// An aggregate id, of one type or of any.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key<'a>(Option<&'a str>, &'a str);

pub(super) async fn page(admin: &Admin, link: &Link) -> Result<Page, Failure> {
    let mut found = Found::default();
    if let Some(id) = link.text("aggregate_id") {
        let name = link.text("aggregate_type");
        found.sought = format!("{} {id}", name.unwrap_or_default()).trim().into();
        let keys = [Key(name, id), Key(name.map(cleaned), cleaned(id))];
        found.sections = first_known(admin, &keys, link).await?;
    } else if let Some(id) = link.text("correlation") {
        (found.sought, found.tree) = (id.into(), Tree::read(admin, id, None, link).await?);
    } else if link.has("q") {
        let typed = link.text("q").unwrap_or_default();
        let text = cleaned(typed);
        if text.is_empty() {
            let reason = "Give an event id, a key such as “Order 42” or “42”, or a correlation id.";
            return Err(Failure::new(
                StatusCode::BAD_REQUEST,
                "The search is empty.",
                reason,
            ));
        }
        let id = text.parse::<Uuid>().ok();
        if let Some(id) = id
            && let Some(page) = event::page(admin, id, &Link::event(id)).await?
        {
            return Ok(page);
        }
        // Keys hold a UUID in lower case.
        let usual = id
            .filter(|_| text.contains('-'))
            .map_or(text.into(), String::from);
        let mut keys = vec![Key(None, text), Key(None, &usual), Key(None, typed)];
        let parts = text.split_once(char::is_whitespace);
        keys.extend(parts.map(|(name, id)| Key(Some(name), id.trim_start())));
        found = Found {
            sought: text.into(),
            sections: first_known(admin, &keys, link).await?,
            tree: Tree::read(admin, text, None, &Link::correlation(text)).await?,
            is_broken_id: id.is_none() && text.len() >= 24 && text.matches('-').count() >= 3,
        };
    } else {
        let reason = "It names no `page`, `event`, `aggregate_id`, `correlation` or search `q`.";
        return Err(Failure::bad_link(reason));
    }
    Ok(Page::new(&found.sought, &found))
}

/// Without what a paste brings along: spaces, quotes and invisible marks.
fn cleaned(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || "\"'`“”\u{feff}\u{200b}\u{200e}\u{200f}".contains(c)
    })
}

/// The sections of the first of these readings that finds anything.
async fn first_known(
    admin: &Admin,
    keys: &[Key<'_>],
    here: &Link,
) -> Result<Vec<Section>, Failure> {
    for (number, key) in keys.iter().enumerate() {
        if !keys[..number].contains(key) {
            let sections = sections(admin, *key, here).await?;
            if !sections.is_empty() {
                return Ok(sections);
            }
        }
    }
    Ok(Vec::new())
}

/// The key's history, and on its first page what else this database has of it.
async fn sections(
    admin: &Admin,
    Key(name, id): Key<'_>,
    here: &Link,
) -> Result<Vec<Section>, Failure> {
    let filter = EventFilter::new()
        .aggregate_id(id)
        .newest_first()
        .limit(PAGE);
    let filter = name.into_iter().fold(filter, EventFilter::aggregate_type);
    let after = here.after()?;
    let page = admin
        .events(&after.into_iter().fold(filter, EventFilter::after))
        .await?;
    let stuck = Stuck::read(admin, &page.events, Vec::new()).await?;
    let title = name.map_or(format!("Keys with the id {id}"), |name| {
        format!("{name} {id}")
    });
    // Later pages name the key, so that a search is not read anew in another way.
    let exact = (here.clone().with("q", "")).with("aggregate_type", name.unwrap_or_default());
    let exact = exact.with("aggregate_id", id);
    let mut sections = vec![Section {
        rows: page
            .events
            .iter()
            .map(|event| Row {
                payload: Some(show::payload(&event.payload, event.payload_omitted)),
                ..stuck.row(event)
            })
            .collect(),
        links: exact.pager(page.next),
        empty: "Nothing is left on this page.",
        ..Section::new("history", &title, "The latest event first", here)
    }];
    if after.is_some() {
        return Ok(sections);
    }

    let is_shown = |id: Uuid| page.events.iter().any(|event| event.event_id == id);
    let mut add = |mut section: Section, tab: Tab, are_more: bool| {
        let all = tab
            .link()
            .with("aggregate_type", name.unwrap_or_default())
            .with("aggregate_id", id);
        let state = if tab == Tab::Parked { "all" } else { "" };
        section
            .links
            .extend(are_more.then(|| ("Show all", all.with("state", state).with("exact", 1))));
        sections.push(section);
    };
    let filter = ParkedFilter::new().aggregate_id(id).limit(PAGE);
    let mut parked = admin
        .parked(&name.into_iter().fold(filter, ParkedFilter::aggregate_type))
        .await?;
    parked
        .messages
        .retain(|message| !is_shown(message.event_id));
    add(
        lists::parked(&parked.messages, here),
        Tab::Parked,
        parked.next.is_some(),
    );

    let filter = DiscardFilter::new().aggregate_id(id).limit(PAGE);
    let gone = admin
        .discards(&name.into_iter().fold(filter, DiscardFilter::aggregate_type))
        .await;
    let mut gone = unless_denied(admin.outbox.database(), gone)?.unwrap_or_default();
    gone.discards.retain(|discard| !is_shown(discard.event_id));
    add(
        lists::discards(&gone.discards, here),
        Tab::Discards,
        gone.next.is_some(),
    );

    let filter = ScheduledFilter::new().aggregate_id(id).limit(PAGE);
    let later = admin
        .scheduled(
            &name
                .into_iter()
                .fold(filter, ScheduledFilter::aggregate_type),
        )
        .await?;
    add(
        lists::scheduled(&later.events, here),
        Tab::Scheduled,
        later.next.is_some(),
    );

    sections.retain(|section| !section.rows.is_empty());
    // The history is long, and what is stuck must not hide below it.
    sections.sort_by_key(|section| section.id != "parked");
    Ok(sections)
}
