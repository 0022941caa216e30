//! The states that an event can be in, each as a note with its reason and its actions.

use uuid::Uuid;

use super::rows::{Button, Label, Note, Row, Tone};
use super::show;
use super::tables::unless_denied;
use super::target::Target;
use crate::{
    Admin, DiscardFilter, DiscardedEvent, Error, EventRecord, HeldFilter, HeldKey, ParkedFilter,
    ParkedMessage, ParkedState,
};

const MAY_HAVE_ARRIVED: &str = "Some groups may have applied it.";

/// Where some events are held, parked or discarded.
#[derive(Default)]
pub(super) struct Stuck {
    held: Vec<HeldKey>,
    pub parked: Vec<ParkedMessage>,
    pub discards: Vec<DiscardedEvent>,
}

impl Stuck {
    /// For these events of the outbox, and for others by their ids.
    pub async fn read(
        admin: &Admin,
        events: &[EventRecord],
        others: Vec<Uuid>,
    ) -> Result<Self, Error> {
        let mut stuck = Self::default();
        let pending = events.iter().filter(|event| event.published_at.is_none());
        let keys = Vec::from_iter(pending.map(|event| event.aggregate_id.clone()));
        if !keys.is_empty() {
            stuck.held = admin
                .held(&HeldFilter::new().aggregate_ids(keys).limit(1000))
                .await?
                .keys;
        }
        let ids = Vec::from_iter(events.iter().map(|event| event.event_id).chain(others));
        if !ids.is_empty() {
            let parked = ParkedFilter::new().event_ids(ids.clone()).limit(1000);
            stuck.parked = admin.parked(&parked).await?.messages;
            let discards = admin
                .discards(&DiscardFilter::new().event_ids(ids).limit(1000))
                .await;
            stuck.discards = unless_denied(admin.outbox.database(), discards)?
                .unwrap_or_default()
                .discards;
        }
        Ok(stuck)
    }

    /// How far the event has come on its way to the broker.
    pub fn sending(&self, event: &EventRecord) -> Note {
        let is_its_key = |held: &&HeldKey| {
            held.aggregate_id == event.aggregate_id && held.aggregate_type == event.aggregate_type
        };
        match (
            &event.discarded,
            event.published_at,
            self.held.iter().find(is_its_key),
        ) {
            (Some(discard), ..) => {
                let mut stored = self.discards.iter().filter(|it| it.group.is_none());
                let text = format!(
                    "At {}: “{}”. {MAY_HAVE_ARRIVED}",
                    show::time(discard.at),
                    discard.reason
                );
                Note {
                    error: stored
                        .find(|it| it.event_id == event.event_id)
                        .and_then(|it| it.last_error.clone()),
                    ..Note::new("discarded", Tone::Bad, text)
                }
            }
            (_, Some(_), _) if event.archived => Note::new("archived", Tone::Plain, ""),
            (_, Some(_), _) => Note::new("published", Tone::Good, ""),
            (.., Some(key)) if key.event_id == event.event_id => held(key),
            (.., Some(key)) => Note::new(
                "waiting",
                Tone::Warn,
                format!("Behind the held {} of its key.", key.event_type),
            ),
            _ => Note::new(
                "pending",
                Tone::Warn,
                "The broker has not confirmed it yet.",
            ),
        }
    }

    /// Where groups have parked or discarded it.
    pub fn receiving(&self, event_id: Uuid) -> Vec<Note> {
        let messages = self.parked.iter().filter(|it| it.event_id == event_id);
        let discards = self.discards.iter().filter(|it| it.event_id == event_id);
        messages
            .map(parked)
            .chain(discards.map(discarded))
            .collect()
    }

    pub fn row(&self, event: &EventRecord) -> Row {
        Row {
            id: event.id.to_string(),
            title: Label::event(&event.event_type, event.event_id),
            subject: Label::key(&event.aggregate_type, &event.aggregate_id),
            facts: show::exact_time(event.created_at),
            notes: self.notes(event),
            payload: None,
        }
    }

    /// All of its states. That it was published is left out if it is stuck after that.
    pub fn notes(&self, event: &EventRecord) -> Vec<Note> {
        let messages = self
            .parked
            .iter()
            .filter(|it| it.event_id == event.event_id);
        let mut notes = Vec::from_iter(messages.map(parked));
        let discards = self
            .discards
            .iter()
            .filter(|it| it.event_id == event.event_id);
        let discards = Vec::from_iter(discards.filter(|it| it.group.is_some()));
        notes.extend(discards.iter().copied().map(discarded));
        // A role that may not read the discards still has these, without their reasons.
        for (group, handlers) in event.discarded_in.iter().filter(|_| discards.is_empty()) {
            notes.push(Note::new(
                "discarded",
                Tone::Bad,
                format!("In group {group}.{}", applied_by(handlers)),
            ));
        }
        if notes.is_empty() || event.published_at.is_none() {
            notes.insert(0, self.sending(event));
        }
        notes
    }
}

fn retry(target: Target) -> Option<Button> {
    Some(Button {
        name: "Retry".into(),
        fields: target.link().with("action", "retry"),
    })
}

pub(super) fn held(key: &HeldKey) -> Note {
    let (target, attempts) = (
        Target::Held(key.event_id),
        show::count(key.attempts, "attempt"),
    );
    let text = format!("Topic {}: {}, after {attempts}.", key.topic, key.cause);
    Note {
        error: Some(key.last_error.clone()),
        retry: retry(target),
        discard: Some(target),
        ..Note::new("held", Tone::Warn, text)
    }
}

pub(super) fn parked(message: &ParkedMessage) -> Note {
    let (target, attempts) = (
        Target::Parked(message.id),
        show::count(message.attempts, "attempt"),
    );
    let place = match &message.handler {
        Some(handler) => format!("In group {}, handler {handler}", message.group),
        None => format!("In group {}", message.group),
    };
    let (tone, text) = match message.state {
        ParkedState::Dead => (Tone::Bad, format!("{place}, after {attempts}.")),
        ParkedState::Retrying => (Tone::Warn, format!("{place}, with {attempts} used.")),
        ParkedState::TooNew => (
            Tone::Warn,
            format!("{place}, until a deploy can handle it."),
        ),
        ParkedState::Waiting => (
            Tone::Warn,
            format!("{place}, until its key's earlier messages are done."),
        ),
    };
    Note {
        error: message.last_error.clone(),
        retry: retry(target).filter(|_| message.state != ParkedState::Waiting),
        discard: Some(target),
        ..Note::new(message.state, tone, text)
    }
}

pub(super) fn discarded(discard: &DiscardedEvent) -> Note {
    let (time, reason) = (show::time(discard.discarded_at), &discard.reason);
    let text = match &discard.group {
        Some(group) => format!(
            "In group {group} at {time}: “{reason}”.{}",
            applied_by(&discard.applied_by)
        ),
        None => format!("At {time}: “{reason}”. {MAY_HAVE_ARRIVED}"),
    };
    Note {
        error: discard.last_error.clone(),
        ..Note::new("discarded", Tone::Bad, text)
    }
}

fn applied_by(handlers: &[String]) -> String {
    match handlers {
        [] => String::new(),
        _ => format!(" It was already applied by {}.", handlers.join(", ")),
    }
}
