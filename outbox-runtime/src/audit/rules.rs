//! Judging one event. Plain decisions with no I/O.

use std::collections::HashMap;
use std::time::Duration;

use super::producer::EventHead;
use super::progress::{InboxMarks, Location};
use crate::Keep;
use crate::db::Micros;
use crate::group::{HandlerRow, Roster};
use crate::inbox::EVERY_HANDLER;
use crate::message::Route;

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
pub(super) enum EventState {
    /// No handler is owed it.
    Unwanted,
    Settled,
    Missing,
    OnItsWay,
    /// It is not in the inbox, which may have lost its row.
    TooOld,
}

/// One handler of one type of event.
struct Recipient {
    row: HandlerRow,
    /// Each stands for it.
    alternatives: Vec<String>,
    /// It may have run, and lost inbox rows, before it was recorded.
    is_inherited: bool,
}

pub(super) struct Rules {
    recipients: HashMap<Route, Vec<Recipient>>,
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
        let was_first = |name: &str| {
            first.is_some_and(|set| set.entries.iter().any(|entry| entry.handler == name))
        };
        let mut recipients = HashMap::<_, Vec<_>>::new();
        for row in roster.current() {
            let alternatives = roster.alternatives(row).map(str::to_owned);
            let mut recipient = Recipient {
                row: row.clone(),
                alternatives: alternatives.collect(),
                is_inherited: false,
            };
            recipient.is_inherited = roster.group.inherited && recipient.names().any(was_first);
            recipients
                .entry(row.entry.route.clone())
                .or_default()
                .push(recipient);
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
            recipients,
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
        let bound = self
            .all()
            .filter_map(|recipient| recipient.row.bound_at)
            .min();
        bound.map_or(Micros::MAX, |at| at + self.offset.least - TICK)
    }

    pub fn wants(&self, route: &Route) -> bool {
        self.recipients.contains_key(route)
    }

    /// The time, by the producer's clock, after which `since` must be, if it is not. A handler that
    /// was added later can reach back by itself, and the others' events are then too old to judge.
    pub fn since_must_follow(&self) -> Option<Micros> {
        let since = self.since?;
        let is_late = |recipient: &&Recipient| recipient.row.recorded_at > self.recorded_at;
        let late_reaches = self
            .all()
            .filter(is_late)
            .any(|recipient| self.vouches_after(recipient) < since);
        let limit = self
            .all()
            .map(|recipient| self.vouches_after(recipient))
            .max()?;
        (limit >= since && !late_reaches).then_some(limit)
    }

    pub fn classify(&self, event: &EventHead, route: &Route, found: &Location) -> EventState {
        let Some(published) = event.published_at else {
            return EventState::Unwanted;
        };
        let mut owed = self
            .of(route)
            .filter(|recipient| self.is_owed(recipient, event, published, found))
            .peekable();
        if owed.peek().is_none() {
            return EventState::Unwanted;
        }
        let is_stored = found.parked || found.applied.iter().any(|(name, _)| name == EVERY_HANDLER);
        let mut lacking = owed.filter(|recipient| !recipient.has(found)).peekable();
        if is_stored || lacking.peek().is_none() {
            EventState::Settled
        } else if published > self.arrived_through {
            EventState::OnItsWay
        } else if lacking.any(|recipient| event.created_at > self.vouches_after(recipient)) {
            EventState::Missing
        } else {
            EventState::TooOld
        }
    }

    /// The handlers that must not run a missing event when it is delivered: they have, or may have.
    pub fn to_skip(&self, event: &EventHead, route: &Route, found: &Location) -> Vec<&str> {
        let is_among = |entries: &[(String, Micros)], recipient: &Recipient| {
            entries
                .iter()
                .any(|(name, _)| *name == recipient.row.entry.handler)
        };
        let to_skip = self.of(route).filter(|recipient| {
            let may_have = event.created_at <= self.vouches_after(recipient)
                && !is_among(&found.kept, recipient);
            may_have || is_among(&found.applied, recipient)
        });
        to_skip
            .map(|recipient| recipient.row.entry.handler.as_str())
            .collect()
    }

    /// For an event from before one of its handlers existed: when that handler was recorded. What
    /// older handlers have done since is no matter of order for it.
    pub fn newcomer(&self, event: &EventHead, route: &Route) -> Option<Micros> {
        let published = event.published_at?;
        let newcomers = self.of(route).map(|recipient| recipient.row.recorded_at);
        newcomers
            .filter(|at| *at + self.offset.least > published)
            .min()
    }

    /// Whether a handler that was recorded at `not_before` or later has had the event.
    pub fn has_had(&self, route: &Route, found: &Location, not_before: Option<Micros>) -> bool {
        let counts = |recipient: &&Recipient| {
            not_before.is_none_or(|time| recipient.row.recorded_at >= time)
        };
        self.of(route)
            .filter(counts)
            .any(|recipient| recipient.has(found))
    }

    fn all(&self) -> impl Iterator<Item = &Recipient> {
        self.recipients.values().flatten()
    }

    fn of(&self, route: &Route) -> impl Iterator<Item = &Recipient> {
        self.recipients.get(route).into_iter().flatten()
    }

    fn is_owed(
        &self,
        recipient: &Recipient,
        event: &EventHead,
        published: Micros,
        found: &Location,
    ) -> bool {
        if self.since.is_some_and(|since| published >= since) {
            return true;
        }
        let Some(bound_at) = recipient.row.bound_at else {
            return false;
        };
        // An older event may have been sent, and even applied, before the handler was there.
        let bound = bound_at + self.offset.least;
        let came_before = found.applied.iter().any(|(_, at)| *at < bound_at);
        event.created_at >= bound || (published >= bound + Micros::of(MARKING) && !came_before)
    }

    /// By the producer's clock: the inbox has every row of this handler for events stored after it.
    fn vouches_after(&self, recipient: &Recipient) -> Micros {
        let marked = recipient
            .names()
            .filter_map(|name| self.marks.cleaned_through.get(name).copied());
        let oldest = self.marks.oldest_row.unwrap_or(Micros::MAX);
        let unmarked = recipient
            .is_inherited
            .then(|| oldest.min(self.unmarked_reach));
        let latest = marked.chain(unmarked).max();
        latest.map_or(Micros::MIN, |time| time + self.offset.most + TICK)
    }
}

impl Recipient {
    fn names(&self) -> impl Iterator<Item = &str> {
        let others = self.alternatives.iter();
        others
            .map(String::as_str)
            .chain([self.row.entry.handler.as_str()])
    }

    fn has(&self, found: &Location) -> bool {
        let mut rows = found.applied.iter().chain(&found.kept);
        rows.any(|(name, _)| self.names().any(|own| own == name))
    }
}
