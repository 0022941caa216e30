//! What jobs wait for: a connection, a handler's own slot, or a round that serves many at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::Handlers;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use uuid::Uuid;

use super::capacity::Capacity;
use super::message::Message;
use super::queue::Queue;
use crate::group::parked::{Due, Finished, Run, Wanted};
use crate::inbox::{Applied, HandlerRules, NotApplied, Offer};

pub(super) struct Turns {
    /// The connections of handlers that have none of their own.
    pub shared: Arc<Semaphore>,
    /// Jobs of other pools get in line for those through this, so that they cannot crowd it.
    pub guests: Semaphore,
    /// The connections for changing parked messages.
    pub writes: Semaphore,
    /// The calls of each handler that has its own slots.
    pub own: BTreeMap<String, Arc<Semaphore>>,
    pub batches: BTreeMap<String, Queue<Part, Called>>,
    /// For each late handler of single events. No answer leaves the look to the call itself.
    pub looks: BTreeMap<String, Queue<(Offer, HandlerRules), Option<Applied>>>,
    /// The connections for parking one key's deliveries.
    pub parking: Semaphore,
    /// It answers with the key's next message, unless it has failed.
    pub parks: Queue<Vec<Arc<Message>>, Option<Option<Due>>>,
    pub takes: Queue<Wanted, Taken>,
    pub finishes: Queue<Finished, Option<Due>>,
}

/// A job's turn at a shared connection, once it has one.
pub(super) type Seat = Option<OwnedSemaphorePermit>;

/// One key's events for a batch.
pub(super) struct Part {
    pub offers: Vec<Offer>,
    pub rules: HandlerRules,
    /// The most events in a batch that they may join.
    pub most: usize,
}

/// How a handler's call ended, for one key.
pub(super) enum Called {
    Each(Vec<Applied>),
    /// It had one event, and took this long to fail.
    Failed(NotApplied, Duration),
    /// It had several and failed, so the next may have at most this many.
    Split(usize),
}

pub(super) struct Taken {
    pub run: Run,
    pub attempt: Uuid,
    /// Its lease began no earlier.
    pub at: Instant,
}

impl Turns {
    pub fn new(handlers: &Handlers, capacity: &Capacity) -> Self {
        let shared = Arc::new(Semaphore::new(capacity.shared));
        let own =
            (capacity.own.iter()).map(|(name, slots)| (name.clone(), or_shared(*slots, &shared)));
        let batching = handlers.iter().filter(|it| it.settings().batch.is_some());
        Self {
            guests: Semaphore::new(capacity.shared),
            writes: Semaphore::new(capacity.shared + capacity.parking),
            own: own.collect(),
            batches: batching
                .map(|it| (it.name().to_owned(), Queue::default()))
                .collect(),
            looks: handlers
                .iter()
                .filter(|it| it.settings().is_late && it.settings().batch.is_none())
                .map(|it| (it.name().to_owned(), Queue::default()))
                .collect(),
            parking: Semaphore::new(capacity.parking),
            parks: Queue::default(),
            takes: Queue::default(),
            finishes: Queue::default(),
            shared,
        }
    }
}

pub(super) fn or_shared(own: Option<usize>, shared: &Arc<Semaphore>) -> Arc<Semaphore> {
    own.map_or_else(|| shared.clone(), |count| Arc::new(Semaphore::new(count)))
}
