//! One event's page: what it is, and all that this database knows of its fate.

use std::collections::BTreeMap;

use askama::Template;
use axum::http::StatusCode;
use uuid::Uuid;

use super::failure::Failure;
use super::link::Link;
use super::lists::{self, PAGE};
use super::page::Page;
use super::rows::{Label, Note, Row, Section, Tone};
use super::show;
use super::states::{self, Stuck};
use super::tables::{self, HandlerMark, StoredCopy};
use super::tree::Tree;
use crate::message::{Key, Route};
use crate::{Admin, EventFilter, EventRecord, ScheduledEvent, ScheduledFilter};

/// What an event is, from whichever table has it.
#[derive(Default)]
struct Content {
    key: Option<Key>,
    event_type: String,
    facts: Vec<(&'static str, Label)>,
    correlation: Option<String>,
    cause: Option<String>,
    headers: BTreeMap<String, String>,
    payload: Option<String>,
}

#[derive(Template)]
#[template(path = "event.html")]
struct EventPage {
    title: String,
    content: Content,
    fate: Section,
    follow_ups: Section,
    tree: Option<Tree>,
    is_inbox_denied: bool,
}

pub(super) fn unknown(id: Uuid) -> Failure {
    let reason = format!(
        "{id} is not in its outbox, archive, inbox, parked messages or discards. It may belong to another service, or be older than the retention."
    );
    Failure::new(
        StatusCode::NOT_FOUND,
        "This database does not know the event.",
        reason,
    )
}

/// Gives `None` if nothing here has or names the event.
pub(super) async fn page(admin: &Admin, id: Uuid, here: &Link) -> Result<Option<Page>, Failure> {
    let db = admin.outbox.database();
    let (own, caused) = (
        EventFilter::new().event_id(id).limit(1),
        EventFilter::new().caused_by(id).limit(PAGE),
    );
    let own = admin.events(&own).await?.events;
    let caused = admin
        .events(&here.after()?.into_iter().fold(caused, EventFilter::after))
        .await?;
    let stuck = Stuck::read(admin, &own, vec![id]).await?;
    let applied = tables::applied(db, id).await?;

    let (mut content, sending) = if let Some(event) = own.first() {
        (Content::of_event(event), Some(stuck.sending(event)))
    } else if let Some(copy) = tables::stored_copy(db, id, None).await? {
        let unsent = stuck
            .discards
            .iter()
            .find(|discard| discard.group.is_none());
        (Content::of_copy(copy), unsent.map(states::discarded))
    } else if applied.as_ref().is_some_and(|marks| !marks.is_empty()) || !caused.events.is_empty() {
        let correlation = caused
            .events
            .first()
            .and_then(|event| event.correlation_id.clone());
        (
            Content {
                correlation,
                ..Content::default()
            },
            None,
        )
    } else if let Some(event) = admin
        .scheduled(&ScheduledFilter::new().event_id(id))
        .await?
        .events
        .pop()
    {
        (Content::of_scheduled(&event), Some(lists::schedule(&event)))
    } else {
        return Ok(None);
    };
    content.add_links(id);

    let expected = match &content.key {
        Some(key) if applied.is_some() => {
            tables::handlers_of(db, &Route::of(&key.aggregate_type, &content.event_type)).await?
        }
        _ => Vec::new(),
    };
    let marks = Marks {
        applied: applied.as_deref().unwrap_or_default(),
        kept: &tables::kept(db, id).await?,
        expected: &expected,
    };
    let outbox = sending.map(|note| Row {
        id: "outbox".into(),
        title: Label::plain("Outbox"),
        notes: vec![note],
        ..Row::default()
    });
    let fate = Section {
        rows: outbox.into_iter().chain(marks.rows(&stuck)).collect(),
        empty: "No handler has a record of it.",
        ..Section::new(
            "fate",
            "What happened",
            "In the outbox, and in the groups of this database",
            here,
        )
    };
    let later = Stuck::read(admin, &caused.events, Vec::new()).await?;
    let follow_ups = Section {
        rows: caused.events.iter().map(|event| later.row(event)).collect(),
        links: here.pager(caused.next),
        ..Section::new(
            "follow-ups",
            "Follow-ups",
            "Its handlers in this service recorded them",
            here,
        )
    };
    let correlation = content
        .correlation
        .clone()
        .unwrap_or_else(|| id.to_string());
    let tree = Tree::read(
        admin,
        &correlation,
        Some(id),
        &Link::correlation(&correlation),
    )
    .await?;
    let title = if content.event_type.is_empty() {
        "Event"
    } else {
        &content.event_type
    }
    .to_owned();
    let page = EventPage {
        title,
        content,
        fate,
        follow_ups,
        tree,
        is_inbox_denied: applied.is_none(),
    };
    Ok(Some(Page::new(&page.title, &page)))
}

impl Content {
    fn of_event(event: &EventRecord) -> Self {
        let facts = [
            ("Written", Some(show::exact_time(event.created_at))),
            ("Published", event.published_at.map(show::exact_time)),
            ("Source", Some(event.source.clone())),
            ("Topic", Some(event.topic.clone())),
            ("Event version", Some(event.event_version.to_string())),
            (
                "Aggregate version",
                event.aggregate_version.map(|it| it.to_string()),
            ),
            ("Flaw", event.flaw.clone()),
        ];
        let mut headers = event.headers.clone();
        headers.extend(
            event
                .traceparent
                .clone()
                .map(|it| ("traceparent".into(), it)),
        );
        headers.extend(event.tracestate.clone().map(|it| ("tracestate".into(), it)));
        Self {
            key: Some(Key {
                aggregate_type: event.aggregate_type.clone(),
                aggregate_id: event.aggregate_id.clone(),
            }),
            event_type: event.event_type.clone(),
            facts: given(facts),
            correlation: event.correlation_id.clone(),
            cause: event.causation_id.clone(),
            headers,
            payload: Some(show::payload(&event.payload, event.payload_omitted)),
        }
    }

    fn of_copy(copy: StoredCopy) -> Self {
        let attribute = |name| copy.attribute(name).map(String::from);
        let facts = [
            (
                "Written",
                copy.written_at()
                    .map(show::exact_time)
                    .or(attribute("time")),
            ),
            ("Source", attribute("source")),
            ("Event version", attribute("eventversion")),
            ("Aggregate version", attribute("aggregateversion")),
        ];
        let mut headers = copy.envelope.headers.clone();
        for name in ["traceparent", "tracestate"] {
            headers.extend(attribute(name).map(|value| (name.into(), value)));
        }
        Self {
            facts: given(facts),
            correlation: attribute("correlationid"),
            cause: attribute("causationid"),
            headers,
            key: Some(copy.key),
            event_type: copy.event_type,
            payload: Some(copy.payload),
        }
    }

    fn of_scheduled(event: &ScheduledEvent) -> Self {
        Self {
            key: Some(Key {
                aggregate_type: event.aggregate_type.clone(),
                aggregate_id: event.aggregate_id.clone(),
            }),
            event_type: event.event_type.clone(),
            facts: given([("Scheduled", Some(show::exact_time(event.scheduled_at)))]),
            correlation: event.correlation_id.clone(),
            cause: None,
            headers: event.headers.clone(),
            payload: Some(show::payload(&event.payload, event.payload_omitted)),
        }
    }

    fn add_links(&mut self, id: Uuid) {
        let key = (self.key.as_ref())
            .map(|key| ("Key", Label::key(&key.aggregate_type, &key.aggregate_id)));
        self.facts
            .splice(..0, [("Event id", Label::plain(id))].into_iter().chain(key));
        let cause = self.cause.as_ref().map(|cause| match cause.parse() {
            Ok(id) => Label::link(cause, Link::event(id)),
            Err(_) => Label::plain(cause),
        });
        self.facts.extend(cause.map(|cause| ("Cause", cause)));
        let correlation =
            (self.correlation.as_ref()).map(|id| Label::link(id, Link::correlation(id)));
        self.facts
            .extend(correlation.map(|id| ("Correlation id", id)));
    }
}

fn given<const N: usize>(facts: [(&'static str, Option<String>); N]) -> Vec<(&'static str, Label)> {
    let facts = facts.into_iter();
    facts
        .filter_map(|(name, value)| Some((name, Label::plain(value?))))
        .collect()
}

/// The handlers that have applied an event, that have a copy of it, and that take its type.
struct Marks<'a> {
    applied: &'a [HandlerMark],
    kept: &'a [HandlerMark],
    expected: &'a [HandlerMark],
}

impl Marks<'_> {
    /// A row for each group and handler. The row with no handler is about the whole message.
    fn rows(&self, stuck: &Stuck) -> Vec<Row> {
        let mut notes = BTreeMap::<(&str, &str), Vec<Note>>::new();
        for mark in self.applied {
            let note = Note::new(
                "applied",
                Tone::Good,
                format!("At {}.", show::exact_time(mark.at)),
            );
            notes
                .entry((&mark.group, &mark.handler))
                .or_default()
                .push(note);
        }
        for mark in self.kept {
            let text = "No running instance has this handler. It gets a copy when it returns.";
            notes
                .entry((&mark.group, &mark.handler))
                .or_default()
                .push(Note::new("kept", Tone::Warn, text));
        }
        for message in &stuck.parked {
            let place = (
                &*message.group,
                message.handler.as_deref().unwrap_or_default(),
            );
            notes
                .entry(place)
                .or_default()
                .push(states::parked(message));
        }
        for (group, discard) in stuck
            .discards
            .iter()
            .filter_map(|it| Some((it.group.as_ref()?, it)))
        {
            notes
                .entry((group, ""))
                .or_default()
                .push(states::discarded(discard));
            for handler in &discard.applied_by {
                let applied = || vec![Note::new("applied", Tone::Good, "Before the discard.")];
                notes.entry((group, handler)).or_insert_with(applied);
            }
        }
        for mark in self.expected {
            let note = if stuck.parked.iter().any(|it| it.group == mark.group) {
                Note::new(
                    "not applied",
                    Tone::Warn,
                    "It runs when the parked message does.",
                )
            } else if stuck
                .discards
                .iter()
                .any(|it| it.group.as_ref() == Some(&mark.group))
            {
                Note::new(
                    "not applied",
                    Tone::Plain,
                    "Its group discarded the message.",
                )
            } else {
                let text = "The event has not reached it, came before the handler did, or is older than the inbox.";
                Note::new("no record", Tone::Plain, text)
            };
            notes
                .entry((&mark.group, &mark.handler))
                .or_insert(vec![note]);
        }
        let row = |((group, handler), notes): ((&str, &str), _)| Row {
            id: format!("{group}/{handler}"),
            title: Label::plain(if handler.is_empty() {
                "The message"
            } else {
                handler
            }),
            facts: format!("in group {group}"),
            notes,
            ..Row::default()
        };
        notes.into_iter().map(row).collect()
    }
}
