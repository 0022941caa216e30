//! The lists of parked messages, held events, scheduled events and discards.

use askama::Template;
use chrono::Utc;

use super::failure::Failure;
use super::link::Link;
use super::page::{Page, Tab};
use super::rows::{Button, Label, Note, Row, Section, Tone};
use super::{show, states};
use crate::{
    Admin, DiscardFilter, DiscardedEvent, HeldFilter, HeldKey, ParkedFilter, ParkedMessage,
    ParkedState, ScheduledEvent, ScheduledFilter,
};

/// The rows on one page.
pub(super) const PAGE: u32 = 25;

/// The names that [`parked_filter`] reads.
pub(super) const PARKED_FILTERS: [&str; 7] = [
    "state",
    "group",
    "handler",
    "error",
    "exact",
    "aggregate_type",
    "aggregate_id",
];

/// A filter's name, and its label.
type Field = (&'static str, &'static str);

const GROUP: Field = ("group", "Group");
const TYPE: Field = ("aggregate_type", "Aggregate type");
const ID: Field = ("aggregate_id", "Aggregate id");

const STATES: [Field; 6] = [
    ("", "All but waiting"),
    ("dead", "Dead"),
    ("retrying", "Retrying"),
    ("too_new", "Too new"),
    ("waiting", "Waiting"),
    ("all", "All"),
];

#[derive(Template)]
#[template(path = "list.html")]
struct List<'a> {
    tab: Tab,
    link: &'a Link,
    fields: &'static [Field],
    /// For all that match.
    retry: Option<Button>,
    section: Section,
}

impl List<'_> {
    fn value(&self, name: &str) -> &str {
        self.link.text(name).unwrap_or_default()
    }

    fn is_state(&self, name: &str) -> bool {
        self.value("state") == name
    }

    fn is_filtered(&self) -> bool {
        let is_filter = |name: &str| !["page", "after", "back"].contains(&name);
        self.link
            .pairs()
            .any(|(name, value)| is_filter(name) && !value.is_empty())
    }

    fn page(mut self, next: Option<impl ToString>) -> Page {
        self.section.links = self.link.pager(next);
        if self.link.has("after") {
            self.section.empty = "Nothing is left on this page.";
        } else if self.is_filtered() {
            self.section.empty = "Nothing matches. Names and ids must match exactly.";
        }
        Page::of_tab(self.tab, &self)
    }
}

/// Applies a value that someone typed or pasted into a filter.
fn narrow<F>(filter: F, link: &Link, name: &str, set: fn(F, String) -> F) -> F {
    let text = link
        .text(name)
        .map(|text| if link.has("exact") { text } else { text.trim() });
    text.filter(|text| !text.is_empty())
        .map(String::from)
        .into_iter()
        .fold(filter, set)
}

/// With `exact`, values keep their spaces, and a handler that is missing matches only messages that name none.
pub(super) fn parked_filter(link: &Link) -> Result<ParkedFilter, Failure> {
    let all = ParkedFilter::new();
    let mut filter = match link.text("state").unwrap_or_default() {
        "" => all.tried(),
        "dead" => all.state(ParkedState::Dead),
        "retrying" => all.state(ParkedState::Retrying),
        "too_new" => all.state(ParkedState::TooNew),
        "waiting" => all.state(ParkedState::Waiting),
        "all" => all,
        other => {
            return Err(Failure::bad_value(
                "state",
                other,
                "dead, retrying, too_new, waiting or all",
            ));
        }
    };
    if link.has("exact") && link.has("group") {
        filter = filter.handler("").error("");
    }
    filter = link
        .text("error")
        .into_iter()
        .fold(filter, ParkedFilter::error);
    filter = narrow(filter, link, "group", ParkedFilter::group);
    filter = narrow(filter, link, "handler", ParkedFilter::handler);
    filter = narrow(filter, link, "aggregate_type", ParkedFilter::aggregate_type);
    Ok(narrow(
        filter,
        link,
        "aggregate_id",
        ParkedFilter::aggregate_id,
    ))
}

pub(super) async fn parked_page(admin: &Admin, link: &Link) -> Result<Page, Failure> {
    let filter = link
        .after()?
        .into_iter()
        .fold(parked_filter(link)?, ParkedFilter::after);
    let found = admin.parked(&filter.limit(PAGE)).await?;
    let retry = (link.text("state") == Some("dead") && !found.messages.is_empty()).then(|| {
        let given = PARKED_FILTERS
            .iter()
            .filter_map(|name| Some((name, link.text(name)?)));
        let fields = given.fold(Link::default(), |fields, (name, value)| {
            fields.with(name, value)
        });
        Button {
            name: "Retry all that match".into(),
            fields: fields.with("action", "retry_dead"),
        }
    });
    let list = List {
        tab: Tab::Parked,
        link,
        fields: &[GROUP, ("handler", "Handler"), TYPE, ID],
        retry,
        section: parked(&found.messages, link),
    };
    Ok(list.page(found.next))
}

pub(super) fn parked(messages: &[ParkedMessage], here: &Link) -> Section {
    let row = |message: &ParkedMessage| Row {
        id: message.id.to_string(),
        title: Label::event(&message.event_type, message.event_id),
        subject: Label::key(&message.aggregate_type, &message.aggregate_id),
        facts: format!("parked {} ago", show::since(message.parked_at)),
        notes: vec![states::parked(message)],
        payload: None,
    };
    Section {
        rows: messages.iter().map(row).collect(),
        ..Section::new(
            "parked",
            "Parked messages",
            "A group has taken them and not yet applied them",
            here,
        )
    }
}

pub(super) async fn held_page(admin: &Admin, link: &Link) -> Result<Page, Failure> {
    let mut filter = link
        .after()?
        .into_iter()
        .fold(HeldFilter::new(), HeldFilter::after);
    filter = narrow(filter, link, "aggregate_type", HeldFilter::aggregate_type);
    filter = narrow(filter, link, "aggregate_id", HeldFilter::aggregate_id);
    let found = admin.held(&filter.limit(PAGE)).await?;
    let list = List {
        tab: Tab::Held,
        link,
        fields: &[TYPE, ID],
        retry: None,
        section: held(&found.keys, link),
    };
    Ok(list.page(found.next))
}

pub(super) fn held(keys: &[HeldKey], here: &Link) -> Section {
    let row = |key: &HeldKey| Row {
        id: key.id.to_string(),
        title: Label::event(&key.event_type, key.event_id),
        subject: Label::key(&key.aggregate_type, &key.aggregate_id),
        facts: format!("held for {}", show::since(key.held_at)),
        notes: vec![states::held(key)],
        payload: None,
    };
    Section {
        rows: keys.iter().map(row).collect(),
        ..Section::new("held", "Held events", "The broker did not take them", here)
    }
}

pub(super) async fn scheduled_page(admin: &Admin, link: &Link) -> Result<Page, Failure> {
    let mut filter = link
        .after()?
        .into_iter()
        .fold(ScheduledFilter::new(), ScheduledFilter::after);
    filter = narrow(filter, link, "name", ScheduledFilter::name);
    filter = narrow(
        filter,
        link,
        "aggregate_type",
        ScheduledFilter::aggregate_type,
    );
    filter = narrow(filter, link, "aggregate_id", ScheduledFilter::aggregate_id);
    let found = admin.scheduled(&filter.limit(PAGE)).await?;
    let list = List {
        tab: Tab::Scheduled,
        link,
        fields: &[("name", "Name"), TYPE, ID],
        retry: None,
        section: scheduled(&found.events, link),
    };
    Ok(list.page(found.next))
}

pub(super) fn scheduled(events: &[ScheduledEvent], here: &Link) -> Section {
    let row = |event: &ScheduledEvent| Row {
        id: event.event_id.to_string(),
        title: Label::event(&event.event_type, event.event_id),
        subject: Label::key(&event.aggregate_type, &event.aggregate_id),
        facts: format!("scheduled {} ago", show::since(event.scheduled_at)),
        notes: vec![schedule(event)],
        payload: None,
    };
    Section {
        rows: events.iter().map(row).collect(),
        ..Section::new(
            "scheduled",
            "Scheduled events",
            "They enter the outbox at their time, the earliest first",
            here,
        )
    }
}

pub(super) fn schedule(event: &ScheduledEvent) -> Note {
    let text = format!("“{}” is due at {}", event.name, show::time(event.due_at));
    match (event.due_at - Utc::now()).to_std() {
        Ok(wait) => Note::new(
            "scheduled",
            Tone::Plain,
            format!("{text}, in {}.", show::span(wait)),
        ),
        Err(_) => Note::new("due", Tone::Warn, format!("{text}, and waits for a relay.")),
    }
}

pub(super) async fn discards_page(admin: &Admin, link: &Link) -> Result<Page, Failure> {
    let mut filter = link
        .after()?
        .into_iter()
        .fold(DiscardFilter::new(), DiscardFilter::after);
    filter = narrow(filter, link, "group", DiscardFilter::group);
    filter = narrow(
        filter,
        link,
        "aggregate_type",
        DiscardFilter::aggregate_type,
    );
    filter = narrow(filter, link, "aggregate_id", DiscardFilter::aggregate_id);
    let found = admin.discards(&filter.limit(PAGE)).await?;
    let list = List {
        tab: Tab::Discards,
        link,
        fields: &[GROUP, TYPE, ID],
        retry: None,
        section: discards(&found.discards, link),
    };
    Ok(list.page(found.next))
}

pub(super) fn discards(discards: &[DiscardedEvent], here: &Link) -> Section {
    let row = |discard: &DiscardedEvent| Row {
        id: discard.id.to_string(),
        title: Label::event(&discard.event_type, discard.event_id),
        subject: Label::key(&discard.aggregate_type, &discard.aggregate_id),
        facts: format!("discarded {} ago", show::since(discard.discarded_at)),
        notes: vec![states::discarded(discard)],
        payload: None,
    };
    Section {
        rows: discards.iter().map(row).collect(),
        ..Section::new(
            "discards",
            "Discards",
            "An operator gave up on them, the latest first",
            here,
        )
    }
}
