//! Who takes each type of event: this instance, another, or none. Plain decisions with no I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outbox_core::Handlers;

use super::capacity::{BATCHES_AHEAD, pool_of};
use super::lanes::Pool;
use crate::broker::seam::Subscription;
use crate::group::parked::Due;
use crate::group::{HandlerRoute, Roster};
use crate::inbox::{Handler, HandlerRules};
use crate::message::Route;

/// One of this instance's handlers, for one type of event.
#[derive(Debug)]
pub(super) struct Recipient {
    pub handler: Handler,
    pub rules: HandlerRules,
    pool: Pool,
}

impl Recipient {
    /// Its pool, if that limits its calls.
    fn limit(&self) -> Option<Pool> {
        Some(self.pool)
            .filter(|pool| *pool != Pool::Shared && self.handler.settings().batch.is_none())
    }
}

/// The handlers of one type of event. None of the others is an alternative to one that runs.
#[derive(Debug, Default)]
pub(super) struct Recipients {
    /// In the order in which they run.
    pub here: Vec<Recipient>,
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
        let here = self.here.iter().map(|it| it.handler.name());
        let elsewhere = self.elsewhere.iter().filter_map(|names| names.first());
        here.chain(elsewhere.chain(&self.absent).map(String::as_str))
    }

    pub fn any(&self) -> bool {
        self.names().next().is_some()
    }

    /// The pool in which a delivery runs.
    pub fn pool(&self) -> Pool {
        let any_own = || self.here.iter().map(|it| it.pool).max();
        (self.here.iter().find_map(Recipient::limit))
            .or_else(any_own)
            .unwrap_or_default()
    }

    /// The same for a parked message. One that has failed runs alone.
    pub fn pool_for(&self, due: &Due) -> Pool {
        if due.is_untried {
            return Some(self.pool())
                .filter(|pool| *pool != Pool::Shared)
                .unwrap_or(Pool::Backlog);
        }
        let has_had_it = |it: &&Recipient| {
            due.handler
                .as_deref()
                .is_some_and(|name| name != it.handler.name())
        };
        let failed = self.here.iter().skip_while(has_had_it);
        // The handlers after it run in the same slot, and a slow one must not have a shared one.
        let own = failed.filter_map(|it| match it.pool {
            Pool::Own(place) => it.limit().or(Some(Pool::Retries(place))),
            _ => None,
        });
        own.min().unwrap_or_default()
    }

    /// Whether it has handlers, and they are all in this instance.
    pub fn are_all_here(&self) -> bool {
        !self.here.is_empty() && self.elsewhere.is_empty() && self.absent.is_empty()
    }

    /// How many time-outs long its calls can be in all, with their waits behind other batches.
    pub fn calls(&self) -> usize {
        let waits = |it: &Recipient| it.handler.settings().batch.map_or(0, |_| 1 + BATCHES_AHEAD);
        self.here.iter().map(|it| 1 + waits(it)).sum()
    }

    pub fn any_late(&self) -> bool {
        self.here.iter().any(|it| it.handler.settings().is_late)
    }

    /// How many of a key's events can go into one call. It is 1 unless a batch handler alone takes
    /// them, since the next event must not overtake another handler.
    pub fn batch(&self) -> usize {
        match &self.here[..] {
            [only] if self.are_all_here() => only.handler.settings().batch.unwrap_or(1),
            _ => 1,
        }
    }

    /// Whether a key's later event can be in the same call, after `count` others.
    pub fn is_batched_with(&self, later: &Self, count: usize) -> bool {
        count < self.batch().min(later.batch())
            && (self.here.iter().zip(&later.here))
                .all(|(one, other)| one.pool == other.pool && one.rules == other.rules)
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

    /// For a message that names no aggregate.
    pub fn takes_from_any_aggregate(&self, event_type: &str) -> bool {
        let mut aggregates = self.subscription.types.iter();
        aggregates.any(|aggregate| self.recipients(&Route::of(aggregate, event_type)).any())
    }

    pub fn most_calls(&self) -> usize {
        self.recipients
            .values()
            .map(|it| it.calls())
            .max()
            .unwrap_or(1)
    }

    /// The pools in which deliveries run.
    pub fn pools(&self) -> BTreeSet<Pool> {
        self.recipients.values().map(|it| it.pool()).collect()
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
        recipients.here.push(Recipient {
            handler: handler.clone(),
            rules,
            pool: pool_of(handlers, handler),
        });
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
