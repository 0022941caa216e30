//! Who takes each type of event: this instance, another, or none. Plain decisions with no I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outbox_core::Handlers;

use crate::broker::seam::Subscription;
use crate::group::{HandlerRoute, Roster};
use crate::inbox::{Handler, HandlerRules};
use crate::message::Route;

/// The handlers of one type of event. None of the others is an alternative to one that runs.
#[derive(Debug, Default)]
pub(super) struct Recipients {
    /// In the order in which they run.
    pub here: Vec<(Handler, HandlerRules)>,
    /// In other running instances. Each is its name, and then those of its alternatives.
    pub elsewhere: Vec<Vec<String>>,
    /// In no running instance.
    pub absent: Vec<String>,
    /// Another running instance has all that this one has, and more.
    pub is_better_elsewhere: bool,
    /// Every handler of it that the record knows, retired ones too.
    pub recorded: BTreeSet<String>,
}

impl Recipients {
    /// The handlers that must apply it, now or later.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let here = self.here.iter().map(|(handler, _)| handler.name());
        let elsewhere = self.elsewhere.iter().filter_map(|names| names.first());
        here.chain(elsewhere.chain(&self.absent).map(String::as_str))
    }
}

/// This instance's view of one roster.
#[derive(Debug)]
pub(super) struct Routes {
    /// Missing until the instance is recorded.
    pub roster: Option<Roster>,
    pub subscription: Subscription,
    recipients: HashMap<Route, Arc<Recipients>>,
}

impl Routes {
    pub fn new(group: &str, handlers: &Handlers, roster: Option<Roster>) -> Self {
        let unrecorded = Roster::default();
        let record = roster.as_ref().unwrap_or(&unrecorded);
        let (mut subscription, mut own) = (Subscription::recorded(group, record), BTreeSet::new());
        for handler in handlers.iter() {
            for (route, event) in handler.routes() {
                subscription.add(event.aggregate_type());
                let handler = handler.name().to_owned();
                own.insert(HandlerRoute { handler, route });
            }
        }
        let recorded = record.handlers.iter().map(|row| &row.entry);
        let routes = BTreeSet::from_iter(recorded.chain(&own).map(|entry| &entry.route));
        let recipients = |route: &Route| {
            (
                route.clone(),
                Arc::new(recipients(route, handlers, &own, record)),
            )
        };
        Self {
            recipients: routes.into_iter().map(recipients).collect(),
            subscription,
            roster,
        }
    }

    pub fn recipients(&self, route: &Route) -> Arc<Recipients> {
        self.recipients.get(route).cloned().unwrap_or_default()
    }

    /// Whether a handler takes this type of event: of its aggregate, or of any if it names none.
    pub fn may_take(&self, aggregate_type: Option<&str>, event_type: &str) -> bool {
        let is_taken = |aggregate| {
            self.recipients(&Route::of(aggregate, event_type))
                .names()
                .next()
                .is_some()
        };
        match aggregate_type {
            Some(aggregate) => is_taken(aggregate),
            None => self
                .subscription
                .types
                .iter()
                .any(|aggregate| is_taken(aggregate)),
        }
    }

    pub fn number(&self) -> Option<i64> {
        self.roster.as_ref().map(|roster| roster.group.roster)
    }
}

fn recipients(
    route: &Route,
    handlers: &Handlers,
    own: &BTreeSet<HandlerRoute>,
    roster: &Roster,
) -> Recipients {
    let of_route = || {
        roster
            .handlers
            .iter()
            .filter(|row| row.entry.route == *route)
    };
    let alternatives = |name: &str| {
        let row = of_route().filter(|row| row.entry.handler == name);
        Vec::from_iter(
            row.flat_map(|row| roster.alternatives(row))
                .map(str::to_owned),
        )
    };
    let mut recipients = Recipients {
        recorded: of_route().map(|row| row.entry.handler.clone()).collect(),
        ..Recipients::default()
    };
    let own_here = Vec::from_iter(own.iter().filter(|entry| entry.route == *route));
    let is_here = |handler: &&Handler| own_here.iter().any(|entry| entry.handler == handler.name());
    // What the handlers that will run stand for.
    let mut covered = BTreeSet::new();
    for handler in handlers.iter().filter(is_here) {
        let recorded = roster.handlers.iter().map(|row| &row.entry);
        let lacking =
            recorded.filter(|entry| entry.handler == handler.name() && !own.contains(entry));
        let rules = HandlerRules {
            alternatives: alternatives(handler.name()),
            lacking: lacking.map(|entry| entry.route.clone()).collect(),
        };
        covered.extend(rules.alternatives.iter().cloned());
        recipients.here.push((handler.clone(), rules));
    }
    let others = of_route().filter(|row| row.retired_at.is_none() && !own.contains(&row.entry));
    let (live, absent): (Vec<_>, Vec<_>) = others
        .map(|row| &row.entry)
        .partition(|entry| roster.is_live(entry));
    let live = Vec::from_iter(
        live.into_iter()
            .filter(|entry| !covered.contains(&entry.handler)),
    );
    for entry in &live {
        let names = [vec![entry.handler.clone()], alternatives(&entry.handler)].concat();
        covered.extend(names.iter().cloned());
        recipients.elsewhere.push(names);
    }
    let absent = absent.iter().map(|entry| entry.handler.clone());
    recipients.absent = absent.filter(|name| !covered.contains(name)).collect();
    recipients.is_better_elsewhere = roster.sets.iter().filter(|set| set.is_live).any(|set| {
        own_here.iter().all(|entry| set.entries.contains(entry))
            && live.iter().any(|entry| set.entries.contains(entry))
    });
    recipients
}
