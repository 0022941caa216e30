//! Judging one event. Plain decisions with no I/O.

use std::collections::HashMap;
use std::time::Duration;

use outbox_core::__private::Route;
use outbox_core::__private::store::{
    EVERY_HANDLER, EventHead, HandlerRow, InboxMarks, Micros, Roster, Whereabouts,
};

use crate::Keep;

/// A relay marks an event this soon after the broker's confirm.
const MARKING: Duration = Duration::from_millis(250);

/// More than a tick of the coarsest database clock.
const TICK: Micros = Micros(2000);

/// How far the producer's clock is ahead of the group's: at least, and at most.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offset {
    pub least: Micros,
    pub most: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// No handler is owed it.
    Unwanted,
    Settled,
    Missing,
    OnItsWay,
    /// It is not in the inbox, which may have lost its row.
    TooOld,
}

/// One handler of one type of event.
struct Taker {
    row: HandlerRow,
    /// Each stands for it in what it did before the time beside it.
    alternatives: Vec<(String, Micros)>,
    /// It may have run, and lost inbox rows, before it was recorded.
    is_inherited: bool,
}

pub(super) struct Rules {
    takers: HashMap<Route, Vec<Taker>>,
    offset: Offset,
    /// By the producer's clock, as `since` is: what was published until then has arrived or is lost.
    pub arrived_through: Micros,
    since: Option<Micros>,
    /// When the group was first recorded.
    recorded_at: Micros,
    /// The latest that a cleanup which leaves no mark can have reached.
    unmarked_reach: Micros,
    /// Read them after an event's whereabouts, since a mark moves before its rows go.
    pub marks: InboxMarks,
}

impl Rules {
    pub fn new(roster: &Roster, offset: Offset, since: Option<Micros>) -> Self {
        let first = roster.sets.iter().min_by_key(|set| set.recorded_at);
        let was_first =
            |name: &str| first.is_some_and(|set| set.takes.iter().any(|take| take.handler == name));
        let mut takers = HashMap::<_, Vec<_>>::new();
        for row in roster.current() {
            let alternatives = roster
                .alternatives(row)
                .map(|(name, until)| (name.to_owned(), until));
            let mut taker = Taker {
                row: row.clone(),
                alternatives: alternatives.collect(),
                is_inherited: false,
            };
            taker.is_inherited = roster.group.inherited && taker.names().any(was_first);
            takers
                .entry(row.take.route.clone())
                .or_default()
                .push(taker);
        }
        // A group that has never run has had nothing from before its handlers were declared.
        let declared = roster
            .current()
            .filter_map(|row| row.bound_at)
            .min()
            .filter(|_| since.is_some());
        let caught_up = roster.group.caught_up_at.or(declared);
        let recorded_at = first.map_or(roster.group.now, |set| set.recorded_at);
        let keep = Micros::of(Keep::INBOX.into())
            .min(roster.group.keep_inbox.map_or(Micros::MAX, Micros::of));
        Self {
            takers,
            offset,
            arrived_through: caught_up.map_or(Micros::MIN, |at| at + offset.least - TICK),
            since,
            recorded_at,
            unmarked_reach: recorded_at.max(roster.group.now - keep),
            marks: InboxMarks::default(),
        }
    }

    /// By the producer's clock: nothing that was published earlier is owed, but for `since`.
    pub fn first_owed(&self) -> Micros {
        let bound = self.all().filter_map(|taker| taker.row.bound_at).min();
        bound.map_or(Micros::MAX, |at| at + self.offset.least - TICK)
    }

    pub fn takes(&self, route: &Route) -> bool {
        self.takers.contains_key(route)
    }

    /// The time, by the producer's clock, after which `since` must be, if it is not. A handler that
    /// was added later can reach back by itself, and the others' events are then too old to judge.
    pub fn since_must_follow(&self) -> Option<Micros> {
        let since = self.since?;
        let is_late = |taker: &&Taker| taker.row.recorded_at > self.recorded_at;
        let late_reaches = self
            .all()
            .filter(is_late)
            .any(|taker| self.vouches_after(taker) < since);
        let limit = self.all().map(|taker| self.vouches_after(taker)).max()?;
        (limit >= since && !late_reaches).then_some(limit)
    }

    pub fn judge(&self, event: &EventHead, route: &Route, found: &Whereabouts) -> Verdict {
        let Some(published) = event.published_at else {
            return Verdict::Unwanted;
        };
        let mut owed = self
            .of(route)
            .filter(|taker| self.is_owed(taker, event, published, found))
            .peekable();
        if owed.peek().is_none() {
            return Verdict::Unwanted;
        }
        let is_stored = found.parked || found.applied.iter().any(|(name, _)| name == EVERY_HANDLER);
        let mut lacking = owed.filter(|taker| !taker.has(found)).peekable();
        if is_stored || lacking.peek().is_none() {
            Verdict::Settled
        } else if published > self.arrived_through {
            Verdict::OnItsWay
        } else if lacking.any(|taker| event.created_at > self.vouches_after(taker)) {
            Verdict::Missing
        } else {
            Verdict::TooOld
        }
    }

    /// The handlers that must not run a missing event when it is delivered: they have, or may have.
    pub fn excused(&self, event: &EventHead, route: &Route, found: &Whereabouts) -> Vec<&str> {
        let is_among = |entries: &[(String, Micros)], taker: &Taker| {
            entries
                .iter()
                .any(|(name, _)| *name == taker.row.take.handler)
        };
        let excused = self.of(route).filter(|taker| {
            let may_have =
                event.created_at <= self.vouches_after(taker) && !is_among(&found.kept, taker);
            may_have || is_among(&found.applied, taker)
        });
        excused
            .map(|taker| taker.row.take.handler.as_str())
            .collect()
    }

    /// For an event from before one of its handlers existed: when that handler was recorded. What
    /// older handlers have done since is no matter of order for it.
    pub fn newcomer(&self, event: &EventHead, route: &Route) -> Option<Micros> {
        let published = event.published_at?;
        let newcomers = self.of(route).map(|taker| taker.row.recorded_at);
        newcomers
            .filter(|at| *at + self.offset.least > published)
            .min()
    }

    /// Whether a handler that was recorded at `not_before` or later has had the event.
    pub fn has_had(&self, route: &Route, found: &Whereabouts, not_before: Option<Micros>) -> bool {
        let counts = |taker: &&Taker| not_before.is_none_or(|time| taker.row.recorded_at >= time);
        self.of(route).filter(counts).any(|taker| taker.has(found))
    }

    fn all(&self) -> impl Iterator<Item = &Taker> {
        self.takers.values().flatten()
    }

    fn of(&self, route: &Route) -> impl Iterator<Item = &Taker> {
        self.takers.get(route).into_iter().flatten()
    }

    fn is_owed(
        &self,
        taker: &Taker,
        event: &EventHead,
        published: Micros,
        found: &Whereabouts,
    ) -> bool {
        if self.since.is_some_and(|since| published >= since) {
            return true;
        }
        let Some(bound_at) = taker.row.bound_at else {
            return false;
        };
        // An older event may have been sent, and even applied, before the handler was there.
        let bound = bound_at + self.offset.least;
        let came_before = found.applied.iter().any(|(_, at)| *at < bound_at);
        event.created_at >= bound || (published >= bound + Micros::of(MARKING) && !came_before)
    }

    /// By the producer's clock: the inbox has every row of this handler for events stored after it.
    fn vouches_after(&self, taker: &Taker) -> Micros {
        let marked = taker
            .names()
            .filter_map(|name| self.marks.cleaned_through.get(name).copied());
        let oldest = self.marks.oldest_row.unwrap_or(Micros::MAX);
        let unmarked = taker.is_inherited.then(|| oldest.min(self.unmarked_reach));
        let latest = marked.chain(unmarked).max();
        latest.map_or(Micros::MIN, |time| time + self.offset.most + TICK)
    }
}

impl Taker {
    fn names(&self) -> impl Iterator<Item = &str> {
        let others = self.alternatives.iter();
        others
            .map(|(name, _)| name.as_str())
            .chain([self.row.take.handler.as_str()])
    }

    fn has(&self, found: &Whereabouts) -> bool {
        found.applied.iter().chain(&found.kept).any(|(name, at)| {
            let stands_in = |(other, until): &(String, Micros)| other == name && at < until;
            *name == self.row.take.handler || self.alternatives.iter().any(stands_in)
        })
    }
}
