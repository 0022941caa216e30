//! A handler with its event's type erased, whether it takes one event or a batch.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::batch::{Batch, BatchHandler};
use super::{EventHandler, HandlerError, Settings, StateType, States};
use crate::message::Route;
use crate::{DecodeError, EventInfo, Incoming, Metadata, UnitOfWork};

/// One handler, whatever it takes.
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", self.name())]
pub struct Handler(Arc<dyn Erased>);

/// An event for the handler that decoded it.
pub struct Decoded(Box<dyn Any + Send>, pub(super) Arc<Metadata>);

impl Handler {
    pub(super) fn new(handler: impl BatchHandler) -> Self {
        Self(Arc::new(handler))
    }

    /// Its identity in the inbox.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// How it is run.
    pub fn settings(&self) -> Settings {
        self.0.settings()
    }

    pub(super) fn needs(&self) -> Vec<StateType> {
        self.0.needs()
    }

    /// The events that it takes.
    pub fn accepts(&self) -> Vec<EventInfo> {
        self.0.accepts()
    }

    /// The same with their routes. Two versions of one event have the same.
    pub fn routes(&self) -> impl Iterator<Item = (Route, EventInfo)> {
        let with_route =
            |event: EventInfo| (Route::of(event.aggregate_type(), event.event_type()), event);
        self.accepts().into_iter().map(with_route)
    }

    /// Decodes the payload, or gives `None` if this handler does not take the event.
    pub fn decode(
        &self,
        meta: &Arc<Metadata>,
        payload: &[u8],
    ) -> Option<Result<Decoded, DecodeError>> {
        self.0.decode(meta, payload)
    }

    /// Calls it with events that it has decoded.
    pub fn run<'a>(
        &'a self,
        events: Vec<Decoded>,
        uow: &'a mut UnitOfWork,
        states: &'a States,
    ) -> BoxFuture<'a, Result<(), HandlerError>> {
        self.0.run(events, uow, states)
    }
}

trait Erased: Send + Sync {
    fn name(&self) -> &str;
    fn needs(&self) -> Vec<StateType>;
    fn settings(&self) -> Settings;
    fn accepts(&self) -> Vec<EventInfo>;
    fn decode(&self, meta: &Arc<Metadata>, payload: &[u8]) -> Option<Result<Decoded, DecodeError>>;
    fn run<'a>(
        &'a self,
        events: Vec<Decoded>,
        uow: &'a mut UnitOfWork,
        states: &'a States,
    ) -> BoxFuture<'a, Result<(), HandlerError>>;
}

impl<H: BatchHandler> Erased for H {
    fn name(&self) -> &str {
        BatchHandler::name(self)
    }

    fn needs(&self) -> Vec<StateType> {
        BatchHandler::needs(self)
    }

    fn settings(&self) -> Settings {
        BatchHandler::settings(self)
    }

    fn accepts(&self) -> Vec<EventInfo> {
        H::Event::accepts()
    }

    fn decode(&self, meta: &Arc<Metadata>, payload: &[u8]) -> Option<Result<Decoded, DecodeError>> {
        let decoded = H::Event::decode(&meta.raw_event(payload))?;
        Some(decoded.map(|event| Decoded(Box::new(event), meta.clone())))
    }

    fn run<'a>(
        &'a self,
        events: Vec<Decoded>,
        uow: &'a mut UnitOfWork,
        states: &'a States,
    ) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            let typed = |Decoded(event, meta)| Some((*event.downcast().ok()?, meta));
            let events: Option<Vec<_>> = events.into_iter().map(typed).collect();
            let events = events.ok_or("another handler decoded these events")?;
            match events.first().map(|(_, meta)| meta.clone()) {
                Some(first) => self.handle(Batch(events), uow, &first, states).await,
                None => Ok(()),
            }
        })
    }
}

/// A handler of one event, as that of a batch.
pub(super) struct OneByOne<H>(pub H);

impl<H: EventHandler> BatchHandler for OneByOne<H> {
    type Event = H::Event;

    fn name(&self) -> &str {
        self.0.name()
    }

    fn needs(&self) -> Vec<StateType> {
        self.0.needs()
    }

    fn settings(&self) -> Settings {
        self.0.settings()
    }

    async fn handle(
        &self,
        events: Batch<H::Event>,
        uow: &mut UnitOfWork,
        _: &Metadata,
        states: &States,
    ) -> Result<(), HandlerError> {
        for (event, meta) in events.0 {
            self.0.handle(event, uow, &meta, states).await?;
        }
        Ok(())
    }
}
