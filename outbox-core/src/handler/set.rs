//! A group's handlers, with their event types erased, and the checks made at start-up.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{EventHandler, HandlerError, StateType, States};
use crate::message::Route;
use crate::{DecodeError, Error, EventInfo, Incoming, Metadata, UnitOfWork};

/// In the inbox, the name that stands for every handler. A discard leaves it.
pub const EVERY_HANDLER: &str = "*";

/// The handlers of one group. Usually made by `handlers_in!`.
///
/// Handlers that take the same event run in the order of their names.
#[derive(Clone, Debug, Default)]
pub struct Handlers {
    sorted: Vec<Handler>,
    /// Paths in which `handlers_in!` found nothing.
    empty_paths: Vec<&'static str>,
}

impl Handlers {
    /// No handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a handler.
    #[must_use]
    pub fn with(self, handler: impl EventHandler) -> Self {
        self.and(Self {
            sorted: vec![Handler(Arc::new(handler))],
            empty_paths: Vec::new(),
        })
    }

    /// Adds all of the other handlers.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.sorted.extend(other.sorted);
        self.sorted.sort_by(|a, b| a.name().cmp(b.name()));
        self.empty_paths.extend(other.empty_paths);
        self
    }

    /// Remembers where none were found, which is an error at start-up.
    pub(super) fn missing_in(empty_paths: Vec<&'static str>) -> Self {
        Self {
            sorted: Vec::new(),
            empty_paths,
        }
    }

    #[doc(hidden)]
    pub fn iter(&self) -> impl Iterator<Item = &Handler> {
        self.sorted.iter()
    }

    pub(crate) fn empty_paths(&self) -> &[&'static str] {
        &self.empty_paths
    }

    /// Refuses an empty set, a bad or duplicate name, and missing state.
    #[doc(hidden)]
    pub fn check(&self, states: &States) -> Result<(), Error> {
        if let Some(path) = self.empty_paths.first() {
            let reason = "it holds no function marked `#[event_handler]`";
            return Err(Error::invalid(format!("`handlers_in!({path})`"), reason));
        }
        if self.sorted.is_empty() {
            let reason = "pass some to `.handlers(handlers_in!(crate))`";
            return Err(Error::invalid("a group with no handlers", reason));
        }
        for (index, handler) in self.sorted.iter().enumerate() {
            let name = handler.name();
            crate::text::check_name("the handler name", name)?;
            let refuse = |reason: String| Err(Error::invalid(format!("handler {name}"), reason));
            if name == EVERY_HANDLER {
                return refuse("in the inbox, this name marks a discarded event".into());
            }
            if self.sorted.get(index + 1).map(Handler::name) == Some(name) {
                return refuse("two handlers have this name; give each its own `name = ..`".into());
            }
            if let Some(missing) = handler.0.needs().iter().find(|need| !states.has(need)) {
                let state = missing.name;
                return refuse(format!("it needs a {state}; pass one to `.state(..)`"));
            }
        }
        Ok(())
    }
}

/// One handler, whatever it takes.
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", self.name())]
pub struct Handler(Arc<dyn Erased>);

/// A handler with its event decoded, ready to run.
pub type Prepared = Box<
    dyn for<'a> FnOnce(
            &'a mut UnitOfWork,
            &'a Metadata,
            &'a States,
        ) -> BoxFuture<'a, Result<(), HandlerError>>
        + Send,
>;

impl Handler {
    /// Its identity in the inbox.
    pub fn name(&self) -> &str {
        self.0.name()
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
    pub fn prepare(
        &self,
        meta: &Metadata,
        payload: &[u8],
    ) -> Option<Result<Prepared, DecodeError>> {
        self.0.clone().prepare(meta, payload)
    }
}

trait Erased: Send + Sync {
    fn name(&self) -> &str;
    fn needs(&self) -> Vec<StateType>;
    fn accepts(&self) -> Vec<EventInfo>;
    fn prepare(
        self: Arc<Self>,
        meta: &Metadata,
        payload: &[u8],
    ) -> Option<Result<Prepared, DecodeError>>;
}

impl<H: EventHandler> Erased for H {
    fn name(&self) -> &str {
        EventHandler::name(self)
    }

    fn needs(&self) -> Vec<StateType> {
        EventHandler::needs(self)
    }

    fn accepts(&self) -> Vec<EventInfo> {
        H::Event::accepts()
    }

    fn prepare(
        self: Arc<Self>,
        meta: &Metadata,
        payload: &[u8],
    ) -> Option<Result<Prepared, DecodeError>> {
        let decoded = H::Event::decode(&meta.raw_event(payload))?;
        Some(decoded.map(|event| -> Prepared {
            Box::new(move |uow, meta, states| {
                Box::pin(async move { self.handle(event, uow, meta, states).await })
            })
        }))
    }
}
