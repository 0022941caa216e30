//! A delivery, from its arrival until it is acknowledged.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::Metadata;
use parking_lot::Mutex;
use uuid::Uuid;

use super::lanes::{Delivered, Pool};
use super::policy::{Failure, FailureKind, Policy};
use super::routes::{Recipients, Routes};
use crate::broker::seam::{Ack, Delivery};
use crate::group::{Disposition, NewParked, Shard};
use crate::inbox::Offer;
use crate::message::{Envelope, Key, Route};

pub(super) struct Message {
    pub key: Key,
    pub event_id: Uuid,
    event_type: String,
    /// Missing if the envelope cannot be read.
    pub meta: Option<Arc<Metadata>>,
    pub route: Route,
    pub recipients: Arc<Recipients>,
    envelope: Envelope,
    payload: Arc<Vec<u8>>,
    shard: Shard,
    /// It says what it is, and no handler takes that.
    pub is_unwanted: bool,
    /// Set if it must be parked without being tried.
    pub disposition: Option<Disposition>,
    /// A slow key's running message can be settled twice: by parking it, and by its handlers.
    ack: Mutex<Option<Box<dyn Ack>>>,
    /// Locked while it is parked beside a late handler's call.
    pub late_call: tokio::sync::Mutex<LateCall>,
}

/// No lock shows other instances that a late handler is running, so a message that is parked meanwhile is put off.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum LateCall {
    #[default]
    Running,
    PutOff,
    Ended,
}

impl Message {
    pub fn new(policy: &Policy, routes: &Routes, delivery: Delivery, suspect: bool) -> Self {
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
        let mut disposition = failure.map(|failure| policy.decide(failure, 0, Duration::ZERO));
        let (aggregate_type, aggregate_id) =
            (envelope.name("aggregatetype"), envelope.name("subject"));
        if let Some(disposition) = &mut disposition {
            disposition.set_aside |= !has_key(&envelope);
        }
        let meta = meta.ok().map(Arc::new);
        let event_id = envelope.event_id();
        let (has_aggregate, event_type) = (aggregate_type.is_ok(), envelope.name("type"));
        let has_type = event_type.is_ok();
        let key = Key {
            aggregate_type: aggregate_type.unwrap_or_default(),
            aggregate_id: aggregate_id.unwrap_or_default(),
        };
        let event_type = event_type.unwrap_or_default();
        let route = Route::of(&key.aggregate_type, &event_type);
        let recipients = routes.recipients(&route);
        let is_unwanted = has_type
            && match has_aggregate {
                true => !recipients.any(),
                false => !routes.takes_from_any_aggregate(&event_type),
            };
        Self {
            key,
            event_id: event_id.unwrap_or_else(Uuid::now_v7),
            event_type,
            recipients: meta.as_ref().map_or_else(Arc::default, |_| recipients),
            route,
            is_unwanted,
            meta,
            envelope,
            payload: delivery.payload.into(),
            shard: delivery.shard,
            late_call: Default::default(),
            disposition,
            ack: Mutex::new(Some(delivery.ack)),
        }
    }

    /// Missing if the envelope cannot be read.
    pub fn offer(&self) -> Option<Offer> {
        Some(Offer {
            meta: self.meta.clone()?,
            payload: self.payload.clone(),
            parked: None,
            claimed_until: None,
            is_cleared: false,
        })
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

    fn is_late(&self) -> bool {
        self.recipients.any_late()
    }

    fn pool(&self) -> Pool {
        self.recipients.pool()
    }

    fn shard(&self) -> Shard {
        self.shard
    }

    fn is_batched_with(&self, later: &Self, count: usize) -> bool {
        self.recipients.is_batched_with(&later.recipients, count)
    }
}

/// A dead message with no key has nothing to hold, so it is set aside.
pub(super) fn has_key(envelope: &Envelope) -> bool {
    envelope.name("aggregatetype").is_ok() && envelope.name("subject").is_ok()
}
