//! A delivery, from its arrival until it is acknowledged.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use outbox_core::__private::store::{Key, NewParked, Setback};
use outbox_core::__private::{Envelope, Route};
use outbox_core::Metadata;
use uuid::Uuid;

use super::group::Group;
use super::policy::{Blame, Failure};
use super::routes::{Routes, Takers};
use crate::broker::transport::{Ack, Delivery};

pub(super) struct Message {
    pub key: Key,
    pub event_id: Uuid,
    event_type: String,
    /// Missing if the envelope cannot be read.
    pub meta: Option<Metadata>,
    pub route: Route,
    pub takers: Arc<Takers>,
    envelope: Envelope,
    pub payload: Vec<u8>,
    /// Set if it must be parked without being tried.
    pub setback: Option<Setback>,
    /// A slow key's running message can be settled twice: by parking it, and by its handlers.
    ack: Mutex<Option<Box<dyn Ack>>>,
}

impl Message {
    pub fn new(group: &Group, routes: &Routes, delivery: Delivery, suspect: bool) -> Self {
        let envelope = delivery.envelope;
        let meta = envelope.read();
        let failure = match &meta {
            Err(error) => Some(Failure::new(Blame::Hopeless, &error.to_string())),
            Ok(_) if suspect => Some(Failure::new(
                Blame::Suspicion,
                "consumers have stopped twice while it was delivered, so it runs alone",
            )),
            Ok(_) => None,
        };
        let mut setback = failure.map(|failure| group.policy.judge(failure, 0, Duration::ZERO));
        let (aggregate_type, aggregate_id) =
            (envelope.name("aggregatetype"), envelope.name("subject"));
        if let Some(setback) = &mut setback {
            setback.set_aside |= !has_key(&envelope);
        }
        let meta = meta.ok();
        let event_id = envelope.attributes.get("id").and_then(|id| id.parse().ok());
        let key = Key {
            aggregate_type: aggregate_type.unwrap_or_default(),
            aggregate_id: aggregate_id.unwrap_or_default(),
        };
        let event_type = envelope.name("type").unwrap_or_default();
        let route = Route::of(&key.aggregate_type, &event_type);
        Self {
            key,
            event_id: event_id.unwrap_or_else(Uuid::now_v7),
            event_type,
            takers: meta
                .as_ref()
                .map_or_else(Arc::default, |_| routes.takers(&route)),
            route,
            meta,
            envelope,
            payload: delivery.payload,
            setback,
            ack: Mutex::new(Some(delivery.ack)),
        }
    }

    /// Whether it is a well-formed event that no handler takes.
    pub fn is_unwanted(&self) -> bool {
        self.meta.is_some() && self.takers.names().next().is_none()
    }

    /// Whether it goes to the parked messages without being tried here.
    pub fn must_park(&self) -> bool {
        self.setback.is_some() || !self.takers.elsewhere.is_empty()
    }

    pub fn to_park<'a>(&'a self, setback: Option<&'a Setback>) -> NewParked<'a> {
        NewParked {
            event_id: self.event_id,
            event_type: &self.event_type,
            envelope: &self.envelope,
            payload: &self.payload,
            handlers: self.takers.names().collect(),
            setback,
        }
    }

    pub async fn ack(&self) {
        let ack = self
            .ack
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        if let Some(ack) = ack {
            ack.ack().await;
        }
    }
}

/// A dead message with no key has nothing to hold, so it is set aside.
pub(super) fn has_key(envelope: &Envelope) -> bool {
    envelope.name("aggregatetype").is_ok() && envelope.name("subject").is_ok()
}
