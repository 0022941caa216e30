//! Who takes each type of event: this instance, another, or none. Plain decisions with no I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outbox_core::__private::store::{Roster, Standing, Take};
use outbox_core::__private::{Handler, Route};
use outbox_core::Handlers;

use crate::broker::transport::Subscription;

/// The handlers of one type of event. None of the others is an alternative to one that runs.
#[derive(Debug, Default)]
pub(super) struct Takers {
    /// In the order in which they run.
    pub here: Vec<(Handler, Standing)>,
    /// In other running instances. Each is its name, and then those of its alternatives.
    pub elsewhere: Vec<Vec<String>>,
    /// In no running instance.
    pub absent: Vec<String>,
    /// Another running instance has all that this one has, and more.
    pub is_better_elsewhere: bool,
    /// Every handler of it that the record knows, retired ones too.
    pub recorded: BTreeSet<String>,
}

impl Takers {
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
    takers: HashMap<Route, Arc<Takers>>,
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
                own.insert(Take { handler, route });
            }
        }
        let recorded = record.handlers.iter().map(|row| &row.take);
        let routes = BTreeSet::from_iter(recorded.chain(&own).map(|take| &take.route));
        let takers = |route: &Route| {
            (
                route.clone(),
                Arc::new(takers(route, handlers, &own, record)),
            )
        };
        Self {
            takers: routes.into_iter().map(takers).collect(),
            subscription,
            roster,
        }
    }

    pub fn takers(&self, route: &Route) -> Arc<Takers> {
        self.takers.get(route).cloned().unwrap_or_default()
    }

    pub fn number(&self) -> Option<i64> {
        self.roster.as_ref().map(|roster| roster.group.roster)
    }
}

fn takers(route: &Route, handlers: &Handlers, own: &BTreeSet<Take>, roster: &Roster) -> Takers {
    let of_route = || {
        roster
            .handlers
            .iter()
            .filter(|row| row.take.route == *route)
    };
    let alternatives = |name: &str| {
        let row = of_route().filter(|row| row.take.handler == name);
        let never_met = row.flat_map(|row| roster.alternatives(row));
        let never_met =
            never_met.filter(|(_, until)| *until == outbox_core::__private::store::Micros::MAX);
        Vec::from_iter(never_met.map(|(other, _)| other.to_owned()))
    };
    let mut takers = Takers {
        recorded: of_route().map(|row| row.take.handler.clone()).collect(),
        ..Takers::default()
    };
    let own_here = Vec::from_iter(own.iter().filter(|take| take.route == *route));
    let is_here = |handler: &&Handler| own_here.iter().any(|take| take.handler == handler.name());
    // What the handlers that will run stand for.
    let mut covered = BTreeSet::new();
    for handler in handlers.iter().filter(is_here) {
        let recorded = roster.handlers.iter().map(|row| &row.take);
        let lacking = recorded.filter(|take| take.handler == handler.name() && !own.contains(take));
        let standing = Standing {
            alternatives: alternatives(handler.name()),
            lacking: lacking.map(|take| take.route.clone()).collect(),
        };
        covered.extend(standing.alternatives.iter().cloned());
        takers.here.push((handler.clone(), standing));
    }
    let others = of_route().filter(|row| row.retired_at.is_none() && !own.contains(&row.take));
    let (live, absent): (Vec<_>, Vec<_>) = others
        .map(|row| &row.take)
        .partition(|take| roster.is_live(take));
    let live = Vec::from_iter(
        live.into_iter()
            .filter(|take| !covered.contains(&take.handler)),
    );
    for take in &live {
        let names = [vec![take.handler.clone()], alternatives(&take.handler)].concat();
        covered.extend(names.iter().cloned());
        takers.elsewhere.push(names);
    }
    let absent = absent.iter().map(|take| take.handler.clone());
    takers.absent = absent.filter(|name| !covered.contains(name)).collect();
    takers.is_better_elsewhere = roster.sets.iter().filter(|set| set.is_live).any(|set| {
        own_here.iter().all(|take| set.takes.contains(take))
            && live.iter().any(|take| set.takes.contains(take))
    });
    takers
}
