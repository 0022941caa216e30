//! Naming a type of event in one spelling, to find its handlers without decoding it.

use heck::ToSnakeCase;
use serde::{Deserialize, Serialize};

/// An aggregate type and an event type, both in snake case, with a dot between them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Route(String);

impl Route {
    /// The names may be in any spelling.
    pub fn of(aggregate_type: &str, event_type: &str) -> Self {
        let (aggregate, event) = (aggregate_type.to_snake_case(), event_type.to_snake_case());
        Self(format!("{aggregate}.{event}"))
    }

    /// From the text of [`as_str`](Self::as_str).
    pub fn stored(text: String) -> Self {
        Self(text)
    }

    /// That of an event.
    pub fn of_event(meta: &crate::Metadata) -> Self {
        Self::of(meta.aggregate_type(), meta.event_type())
    }

    /// The first word of its topics.
    pub fn aggregate(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// As it is stored.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
