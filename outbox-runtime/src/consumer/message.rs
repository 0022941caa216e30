//! A delivery, from its arrival until it is acknowledged.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::Metadata;
use parking_lot::Mutex;
use uuid::Uuid;

use super::instance::Instance;
use super::lanes::Delivered;
use super::policy::{Failure, FailureKind};
use super::routes::{Recipients, Routes};
use crate::broker::seam::{Ack, Delivery};
use crate::group::{Disposition, NewParked};
use crate::message::{Envelope, Key, Route};

pub(super) struct Message {
    pub key: Key,
    pub event_id: Uuid,
    event_type: String,
    /// Missing if the envelope cannot be read.
    pub meta: Option<Metadata>,
    pub route: Route,
    pub recipients: Arc<Recipients>,
    envelope: Envelope,
    pub payload: Vec<u8>,
    /// It says what it is, and no handler takes that.
    pub is_unwanted: bool,
    /// Set if it must be parked without being tried.
    pub disposition: Option<Disposition>,
    /// A slow key's running message can be settled twice: by parking it, and by its handlers.
    ack: Mutex<Option<Box<dyn Ack>>>,
}

impl Message {
    pub fn new(group: &Instance, routes: &Routes, delivery: Delivery, suspect: bool) -> Self {
        let envelope = delivery.envelope;
        let meta = envelope.read();
        let failure = match &meta {
            Err(error) => Some(Failure::new(FailureKind::Unprocessable, &error.to_string())),
            Ok(_) if suspect => Some(Failure::new(
                FailureKind::SuspectedCrash,
                "consumers have crashed twice while it may have been running, so it runs alone",
            )),
            Ok(_) => None,
        };
        let mut disposition =
            failure.map(|failure| group.policy.decide(failure, 0, Duration::ZERO));
        let (aggregate_type, aggregate_id) =
            (envelope.name("aggregatetype"), envelope.name("subject"));
        if let Some(disposition) = &mut disposition {
            disposition.set_aside |= !has_key(&envelope);
        }
        let meta = meta.ok();
        let event_id = envelope.event_id();
        let is_unwanted = envelope
            .name("type")
            .is_ok_and(|name| !routes.may_take(aggregate_type.as_deref().ok(), &name));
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
            recipients: meta
                .as_ref()
                .map_or_else(Arc::default, |_| routes.recipients(&route)),
            route,
            is_unwanted,
            meta,
            envelope,
            payload: delivery.payload,
            disposition,
            ack: Mutex::new(Some(delivery.ack)),
        }
    }

    pub fn to_park<'a>(&'a self, disposition: Option<&'a Disposition>) -> NewParked<'a> {
        NewParked {
            event_id: self.event_id,
            event_type: &self.event_type,
            envelope: &self.envelope,
            payload: &self.payload,
            handlers: self.recipients.names().collect(),
            disposition,
        }
    }

    pub async fn ack(&self) {
        let ack = self.ack.lock().take();
        if let Some(ack) = ack {
            ack.ack().await;
        }
    }
}

impl Delivered for Arc<Message> {
    fn must_park(&self) -> bool {
        self.disposition.is_some() || !self.recipients.elsewhere.is_empty()
    }

    fn size(&self) -> usize {
        self.payload.len()
    }
}

/// A dead message with no key has nothing to hold, so it is set aside.
pub(super) fn has_key(envelope: &Envelope) -> bool {
    envelope.name("aggregatetype").is_ok() && envelope.name("subject").is_ok()
}
