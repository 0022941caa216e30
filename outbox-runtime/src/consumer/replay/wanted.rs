//! The kinds of events that a replay's handlers take, in any spelling.

use std::collections::BTreeMap;

use outbox_core::{EventInfo, Metadata};

use crate::Keep;
use crate::history::EventKind;
use crate::history::HistoryQuery;
use crate::inbox::Handler;
use crate::message::Route;

pub(super) struct Wanted<'a> {
    pub names: Vec<&'a str>,
    /// Cleanup has deleted their inbox rows up to this time, in microseconds.
    pub cleaned_through: Option<i64>,
    pub keep_inbox: Keep,
    /// Recorded handlers that these may have replaced.
    pub former_names: Vec<String>,
    routes: BTreeMap<Route, (EventInfo, Vec<&'a Handler>)>,
}

impl<'a> Wanted<'a> {
    pub fn new(handlers: impl Iterator<Item = &'a Handler>) -> Self {
        let (mut names, mut routes) = (Vec::new(), BTreeMap::new());
        for handler in handlers {
            names.push(handler.name());
            for event in handler.accepts() {
                let route = Route::of(event.aggregate_type(), event.event_type());
                let (_, recipients) = routes.entry(route).or_insert((event, Vec::new()));
                recipients.push(handler);
                // A set can hold two versions of one event.
                recipients.dedup_by(|a, b| a.name() == b.name());
            }
        }
        Self {
            names,
            cleaned_through: None,
            keep_inbox: Keep::INBOX,
            former_names: Vec::new(),
            routes,
        }
    }

    /// The handlers that take this event, in the order in which a consumer runs them.
    pub fn recipients(&self, meta: &Metadata) -> &[&'a Handler] {
        let route = Route::of(meta.aggregate_type(), meta.event_type());
        self.routes
            .get(&route)
            .map_or(&[], |(_, recipients)| recipients)
    }

    /// Whether the event's inbox rows may have been cleaned. Older programs left no mark of that.
    pub fn may_have_forgotten(&self, meta: &Metadata) -> bool {
        let age = (chrono::Utc::now() - meta.time()).to_std();
        self.cleaned_through >= Some(meta.time().timestamp_micros())
            || age.is_ok_and(|age| Keep::from(age) >= self.keep_inbox)
    }

    pub fn route_of(&self, (aggregate_type, event_type): &EventKind) -> Option<Route> {
        Some(Route::of(aggregate_type, event_type)).filter(|r| self.routes.contains_key(r))
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&Route, EventKind)> {
        self.routes.iter().map(|(route, (event, _))| {
            let kind = (event.aggregate_type().into(), event.event_type().into());
            (route, kind)
        })
    }
}

/// Whether the names in a filter let events of this route through.
pub(super) fn admits(filter: &HistoryQuery, route: &Route) -> bool {
    let is_aggregate = |name: &String| Route::of(name, "").aggregate() == route.aggregate();
    let is_event = |name: &String| Route::of(route.aggregate(), name) == *route;
    filter.aggregate_type.as_ref().is_none_or(is_aggregate)
        && (filter.event_types.is_empty() || filter.event_types.iter().any(is_event))
}
