//! One key's deliveries, and what is under way for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::slots::{Kind, Line};
use super::{Job, Pool, SLOW};
use crate::group::Shard;
use crate::group::parked::{Due, Pace};
use crate::message::Key;
use crate::task::Backoff;

/// A shorter lane is not worth parking while it moves.
pub(super) const OVERFLOW: usize = 32;

/// If a full prefetch takes this long, parking costs little beside the handler's own time.
pub(in crate::consumer) const LONG_WAIT: Duration = Duration::from_secs(5);

/// After a message could not be stored.
const RESTS: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(30),
};

/// What the lanes need to know of a delivery.
pub(in crate::consumer) trait Delivered: Clone {
    /// Whether it is parked without being tried here.
    fn must_park(&self) -> bool;

    fn size(&self) -> usize;

    /// Whether it runs with no lock that would keep another instance from running it too.
    fn is_late(&self) -> bool;

    fn pool(&self) -> Pool;

    /// Each has a prefetch of its own.
    fn shard(&self) -> Shard;

    /// Whether a later delivery of its key can be in one batch with it, after `count` others.
    fn is_batched_with(&self, later: &Self, count: usize) -> bool;
}

pub(super) struct Lane<M> {
    /// Each with the time of its arrival.
    waiting: VecDeque<(M, Instant)>,
    /// With the time of its start.
    running: Option<(Running<M>, Instant)>,
    due: Option<(Due, Pool)>,
    /// What waits goes to the database, and not to the handlers.
    must_park: bool,
    parking: bool,
    /// What runs goes to the database, even if nothing waits.
    hands_over: bool,
    /// How often in a row its messages could not be stored, and until when they rest.
    unstored: u32,
    rests_until: Option<Instant>,
    pub in_line: Vec<Line>,
    pub in_to_park: bool,
}

enum Running<M> {
    Delivered(Vec<M>),
    /// Deliveries that were parked while they ran.
    Overflowed,
    Retry(Pace),
}

impl<M: Delivered> Lane<M> {
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            running: None,
            due: None,
            must_park: false,
            parking: false,
            hands_over: false,
            unstored: 0,
            rests_until: None,
            in_line: Default::default(),
            in_to_park: false,
        }
    }

    pub fn push(&mut self, message: M, now: Instant) {
        self.must_park |= message.must_park();
        self.waiting.push_back((message, now));
    }

    pub fn due(&self) -> Option<&(Due, Pool)> {
        self.due.as_ref()
    }

    pub fn set_due(&mut self, due: Due, pool: Pool) {
        // A running retry reports its key's next message itself.
        if !self.is_retrying() {
            self.due = Some((due, pool));
        }
    }

    pub fn is_retrying(&self) -> bool {
        matches!(self.running, Some((Running::Retry(_), _)))
    }

    /// Whether a job has deliveries of it that are not yet acknowledged.
    pub fn is_settling(&self) -> bool {
        self.parking || matches!(self.running, Some((Running::Delivered(_), _)))
    }

    pub fn ran(&mut self, held: bool) {
        let was_retry = matches!(self.running.take(), Some((Running::Retry(_), _)));
        self.must_park |= held && !self.waiting.is_empty();
        self.hands_over = false;
        if !was_retry && self.rests_until.is_none() {
            self.unstored = 0;
        }
    }

    pub fn parked(&mut self) {
        self.parking = false;
        if self.rests_until.is_none() {
            self.unstored = 0;
        }
    }

    /// They are run again where they can be, since what has been applied needs no storing.
    pub fn take_back(&mut self, messages: Vec<M>, now: Instant) {
        for message in messages.into_iter().rev() {
            self.waiting.push_front((message, now));
        }
        self.must_park = self.waiting.iter().any(|(message, _)| message.must_park());
        self.unstored += 1;
        self.rests_until = Some(now + RESTS.after(self.unstored));
    }

    pub fn has_unstored(&self) -> bool {
        self.unstored > 0
    }

    pub fn has_rested(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now >= until)
    }

    pub fn wake(&mut self) {
        self.rests_until = None;
    }

    pub fn forget_deliveries(&mut self) {
        self.waiting.clear();
        self.must_park = false;
    }

    pub fn hand_over(&mut self) {
        self.forget_deliveries();
        let is_late = self.deliveries().any(M::is_late);
        self.hands_over = is_late;
    }

    pub fn overflow(&mut self) {
        self.must_park = true;
    }

    /// Those that take room in the prefetch.
    pub fn deliveries(&self) -> impl Iterator<Item = &M> {
        let running = match &self.running {
            Some((Running::Delivered(messages), _)) => &messages[..],
            _ => &[],
        };
        (running.iter()).chain(self.waiting.iter().map(|(message, _)| message))
    }

    /// Whether parking it would help, given that the prefetch is full and a slot is free.
    /// What has run for `patience` is stuck.
    pub fn is_in_the_way(&self, others_come: bool, patience: Duration, now: Instant) -> bool {
        let Some((_, arrived)) = self.waiting.front().filter(|_| self.unstored == 0) else {
            return false;
        };
        let is_stuck = (self.running.as_ref()).is_some_and(|(_, began)| now >= *began + patience);
        let is_long = others_come && self.waiting.len() >= OVERFLOW;
        is_stuck || now >= *arrived + if is_long { SLOW } else { LONG_WAIT }
    }

    /// Whether it has deliveries that could be parked, and none is running.
    pub fn only_waits(&self) -> bool {
        self.can_pass_on() && self.unstored == 0 && !self.is_settling()
    }

    fn can_pass_on(&self) -> bool {
        !self.parking && !self.waiting.is_empty() && self.rests_until.is_none()
    }

    /// Behind parked messages that move at the usual pace, deliveries just wait.
    pub fn wants_to_park(&self) -> bool {
        let pace = match &self.running {
            Some((Running::Retry(pace), _)) => Some(*pace),
            _ => self.due.as_ref().map(|(due, _)| due.pace),
        };
        self.can_pass_on() && (self.must_park || pace.is_some_and(|pace| pace != Pace::Usual))
            || self.hands_over && !self.parking
    }

    /// Where it waits for a slot, if it wants one.
    pub fn line(&self) -> Option<Line> {
        match (&self.running, &self.due) {
            (Some(_), _) => None,
            (None, Some((due, pool))) => Some((*pool, Kind::of(due))),
            (None, None) if !self.can_pass_on() || self.must_park => None,
            (None, None) => Some((self.waiting.front()?.0.pool(), Kind::Usual)),
        }
    }

    pub fn is_idle(&self) -> bool {
        let is_queued = self.in_to_park || !self.in_line.is_empty();
        !is_queued && !self.parking && self.running.is_none() && self.waiting.is_empty()
    }

    pub fn start_parking(&mut self, key: &Key) -> Job<M> {
        // What runs may yet fail, and must then be in front of the others.
        let messages = Vec::from_iter(self.deliveries().cloned());
        let first_runs = messages.len() > self.waiting.len();
        if let Some((running @ Running::Delivered(_), _)) = &mut self.running {
            *running = Running::Overflowed;
        }
        self.waiting.clear();
        (self.parking, self.must_park, self.hands_over) = (true, false, false);
        Job::Park {
            key: key.clone(),
            messages,
            first_runs,
        }
    }

    pub fn start_running(&mut self, key: &Key, now: Instant) -> Option<Job<M>> {
        if let Some((due, pool)) = self.due.take() {
            self.running = Some((Running::Retry(due.pace), now));
            return Some(Job::Retry(due, pool));
        }
        let mut messages = vec![self.waiting.pop_front()?.0];
        while let Some((next, _)) = (self.waiting)
            .pop_front_if(|(next, _)| messages[0].is_batched_with(next, messages.len()))
        {
            messages.push(next);
        }
        self.running = Some((Running::Delivered(messages.clone()), now));
        Some(Job::Apply(key.clone(), messages))
    }
}
