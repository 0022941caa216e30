//! Which of a group's handlers take an event, found without decoding it.

use std::collections::HashMap;

use heck::ToSnakeCase;

use super::{Handler, Handlers};
use crate::Metadata;

/// Handlers by aggregate and event type, in any spelling.
#[derive(Debug)]
pub struct Routes(HashMap<(String, String), Vec<Handler>>);

impl Routes {
    /// Indexes the handlers.
    pub fn new(handlers: &Handlers) -> Self {
        let mut routes = HashMap::<_, Vec<Handler>>::new();
        for handler in handlers.iter() {
            for event in handler.accepts() {
                let name = route(event.aggregate_type(), event.event_type());
                let takers = routes.entry(name).or_default();
                // A set can hold two versions of one event.
                if takers.last().map(Handler::name) != Some(handler.name()) {
                    takers.push(handler.clone());
                }
            }
        }
        Self(routes)
    }

    /// The handlers that take this event, in the order in which they run.
    pub fn takers(&self, meta: &Metadata) -> &[Handler] {
        let name = route(meta.aggregate_type(), meta.event_type());
        self.0.get(&name).map_or(&[], Vec::as_slice)
    }
}

fn route(aggregate_type: &str, event_type: &str) -> (String, String) {
    (aggregate_type.to_snake_case(), event_type.to_snake_case())
}
