//! Several events for one call of a handler.

use std::sync::Arc;

use super::{HandlerError, Settings, StateType, States};
use crate::{Incoming, Metadata, UnitOfWork};

/// The events that a handler with `batch = ..` applies in one transaction. Those of one key are in their order.
///
/// ```
/// use outbox_core::{Batch, HandlerError, UnitOfWork, event_handler};
/// # use {outbox_core::DomainEvent, schemars::JsonSchema, serde::{Deserialize, Serialize}};
/// # #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// # struct OrderPaid { cents: i64 }
/// # #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// # struct LedgerCredited { #[event(key)] order: String, cents: i64 }
///
/// #[event_handler(batch = 500)]
/// async fn credit(events: Batch<OrderPaid>, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
///     for (event, meta) in events.iter() {
///         uow.caused_by(meta);
///         uow.emit(LedgerCredited { order: meta.aggregate_id().into(), cents: event.cents })?;
///     }
///     Ok(())
/// }
/// ```
///
/// A test can `collect` one from pairs of an event and its [`metadata`](crate::testing::metadata).
#[derive(Clone, Debug)]
pub struct Batch<E>(pub(super) Vec<(E, Arc<Metadata>)>);

#[allow(
    clippy::len_without_is_empty,
    reason = "a handler never gets an empty one"
)]
impl<E> Batch<E> {
    /// Each event with its metadata.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&E, &Metadata)> + Clone {
        self.0.iter().map(|(event, meta)| (event, &**meta))
    }

    /// The number of events. A consumer gives at least one.
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl<E> IntoIterator for Batch<E> {
    type Item = (E, Metadata);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        let owned = |(event, meta)| (event, Arc::unwrap_or_clone(meta));
        Vec::from_iter(self.0.into_iter().map(owned)).into_iter()
    }
}

impl<E> FromIterator<(E, Metadata)> for Batch<E> {
    fn from_iter<I: IntoIterator<Item = (E, Metadata)>>(events: I) -> Self {
        let shared = |(event, meta)| (event, Arc::new(meta));
        Self(events.into_iter().map(shared).collect())
    }
}

/// What `#[event_handler(batch = ..)]` implements. See [`EventHandler`](super::EventHandler).
pub trait BatchHandler: Send + Sync + 'static {
    /// The event, or set of events, that it takes.
    type Event: Incoming;

    /// Its identity in the inbox.
    fn name(&self) -> &str;

    /// The state that it reads.
    fn needs(&self) -> Vec<StateType>;

    /// How it is run.
    fn settings(&self) -> Settings;

    /// Applies the events. `meta` is that of the first.
    fn handle(
        &self,
        events: Batch<Self::Event>,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        states: &States,
    ) -> impl Future<Output = Result<(), HandlerError>> + Send;
}
