//! A group's handlers, and the checks made at start-up.

use super::batch::BatchHandler;
use super::erased::OneByOne;
use super::{EventHandler, Handler, States};
use crate::Error;
use crate::db::entering::EVERY_HANDLER;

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
        self.with_batch(OneByOne(handler))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_batch(self, handler: impl BatchHandler) -> Self {
        self.and(Self {
            sorted: vec![Handler::new(handler)],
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
            if let Some(missing) = handler.needs().iter().find(|need| !states.has(need)) {
                let state = missing.name;
                return refuse(format!("it needs a {state}; pass one to `.state(..)`"));
            }
        }
        Ok(())
    }
}
