//! What runs next, and what is parked. Plain state with no I/O.
//!
//! Each key with work has a lane. Order rests on one rule: a message leaves its lane, to run or to
//! be parked, only after or together with everything in front of it. The database adds the other
//! half, that nothing runs while an older message of its key is parked.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::group::parked::Due;
use crate::message::Key;

/// A lane of this length whose front has waited for [`SLOW`] is parked, to free the prefetch.
pub(super) const OVERFLOW: usize = 32;
pub(super) const SLOW: Duration = Duration::from_secs(1);

/// The most jobs of each kind at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub running: usize,
    pub parking: usize,
}

#[derive(Debug)]
pub(super) enum Job<M> {
    /// Apply a delivery, or else park it. Report with [`Lanes::ran`].
    Apply(Key, M),
    /// Try a key's oldest parked message. Report with [`Lanes::ran`].
    Retry(Due),
    /// Park deliveries in this order. Report with [`Lanes::parked`].
    Park(Key, Vec<M>),
}

pub(super) struct Lanes<M> {
    limits: Limits,
    lanes: BTreeMap<Key, Lane<M>>,
    /// Keys in the order in which they came to want a job. One may have stopped wanting it since.
    to_run: VecDeque<Key>,
    to_park: VecDeque<Key>,
    running: usize,
    parking: usize,
    /// The one running job may be what kills the process.
    alone: bool,
}

struct Lane<M> {
    waiting: VecDeque<(M, Instant)>,
    running: Option<Running<M>>,
    due: Option<Due>,
    /// What waits goes to the database, and not to the handlers.
    must_park: bool,
    parking: bool,
    in_to_run: bool,
    in_to_park: bool,
}

enum Running<M> {
    Delivered(M, Instant),
    /// A delivery that was parked while it ran.
    Overflowed,
    Retry,
}

impl<M: Clone> Lanes<M> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            lanes: BTreeMap::new(),
            to_run: VecDeque::new(),
            to_park: VecDeque::new(),
            running: 0,
            parking: 0,
            alone: false,
        }
    }

    /// A delivery has arrived. One that `must_park` is not run from here.
    pub fn deliver(&mut self, key: &Key, message: M, must_park: bool, now: Instant) {
        self.change(key, |lane| {
            lane.waiting.push_back((message, now));
            lane.must_park |= must_park;
        });
    }

    /// The database says that a parked message is due.
    pub fn due(&mut self, due: Due) {
        self.change(&due.key.clone(), |lane| {
            // A running retry reports its key's next message itself.
            if !matches!(lane.running, Some(Running::Retry)) {
                lane.due = Some(due);
            }
        });
    }

    /// An `Apply` or a `Retry` has ended. `held` says that it left the key with parked messages.
    pub fn ran(&mut self, key: &Key, held: bool) {
        self.running -= 1;
        self.alone = false;
        self.change(key, |lane| {
            lane.running = None;
            lane.must_park |= held && !lane.waiting.is_empty();
        });
    }

    /// A `Park` has ended.
    pub fn parked(&mut self, key: &Key) {
        self.parking -= 1;
        self.change(key, |lane| lane.parking = false);
    }

    /// The link to the broker broke, so all that was not acknowledged will be delivered again.
    pub fn forget_deliveries(&mut self) {
        for key in self.keys_where(|lane| !lane.waiting.is_empty()) {
            self.change(&key, |lane| {
                lane.waiting.clear();
                lane.must_park = false;
            });
        }
    }

    /// Parks the lanes of slow keys.
    pub fn overflow(&mut self, now: Instant) {
        for key in self.keys_where(|lane| lane.overflows(now)) {
            self.change(&key, |lane| lane.must_park = true);
        }
    }

    /// How many keys have a due message that has not started.
    pub fn due_count(&self) -> usize {
        self.lanes
            .values()
            .filter(|lane| lane.due.is_some())
            .count()
    }

    /// The next job to start, if any may start now.
    pub fn next_job(&mut self) -> Option<Job<M>> {
        self.next_park().or_else(|| self.next_run())
    }

    fn next_park(&mut self) -> Option<Job<M>> {
        while self.parking < self.limits.parking {
            let key = self.to_park.pop_front()?;
            let batch = self.change(&key, |lane| {
                lane.in_to_park = false;
                lane.wants_to_park().then(|| lane.start_parking())
            });
            if let Some(batch) = batch {
                self.parking += 1;
                return Some(Job::Park(key, batch));
            }
        }
        None
    }

    fn next_run(&mut self) -> Option<Job<M>> {
        while self.running < self.limits.running && !self.alone {
            let due = self.lanes.get(self.to_run.front()?)?.due.as_ref();
            let alone = due.is_some_and(|due| due.alone);
            // It keeps its place at the front, so the others drain and it cannot starve.
            if alone && self.running > 0 {
                return None;
            }
            let key = self.to_run.pop_front()?;
            let job = self.change(&key, |lane| {
                lane.in_to_run = false;
                lane.start_running(&key)
            });
            if job.is_some() {
                self.running += 1;
                self.alone = alone;
                return job;
            }
        }
        None
    }

    /// Changes a lane, then queues it for what it now wants, or removes it if it is idle.
    fn change<T>(&mut self, key: &Key, change: impl FnOnce(&mut Lane<M>) -> T) -> T {
        let lane = self.lanes.entry(key.clone()).or_insert_with(Lane::new);
        let result = change(lane);
        if lane.wants_to_run() && !lane.in_to_run {
            lane.in_to_run = true;
            self.to_run.push_back(key.clone());
        }
        if lane.wants_to_park() && !lane.in_to_park {
            lane.in_to_park = true;
            self.to_park.push_back(key.clone());
        }
        if !(lane.in_to_run || lane.in_to_park || lane.parking || lane.running.is_some()) {
            self.lanes.remove(key);
        }
        result
    }

    fn keys_where(&self, test: impl Fn(&Lane<M>) -> bool) -> Vec<Key> {
        let found = self.lanes.iter().filter(|(_, lane)| test(lane));
        found.map(|(key, _)| key.clone()).collect()
    }
}

impl<M: Clone> Lane<M> {
    fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            running: None,
            due: None,
            must_park: false,
            parking: false,
            in_to_run: false,
            in_to_park: false,
        }
    }

    fn is_held(&self) -> bool {
        let parked_runs = matches!(self.running, Some(Running::Retry | Running::Overflowed));
        self.must_park || self.due.is_some() || parked_runs
    }

    fn wants_to_park(&self) -> bool {
        !self.parking && !self.waiting.is_empty() && self.is_held()
    }

    fn wants_to_run(&self) -> bool {
        let delivery = !self.parking && !self.waiting.is_empty() && !self.is_held();
        self.running.is_none() && (self.due.is_some() || delivery)
    }

    fn overflows(&self, now: Instant) -> bool {
        let (front, length) = match &self.running {
            Some(Running::Delivered(_, arrived)) => (Some(arrived), self.waiting.len() + 1),
            _ => (self.waiting.front().map(|(_, at)| at), self.waiting.len()),
        };
        length >= OVERFLOW && front.is_some_and(|arrived| now.duration_since(*arrived) >= SLOW)
    }

    fn start_parking(&mut self) -> Vec<M> {
        let mut batch = Vec::with_capacity(self.waiting.len() + 1);
        // It may yet fail, and must then be in front of the others.
        if let Some(Running::Delivered(message, _)) = &self.running {
            batch.push(message.clone());
            self.running = Some(Running::Overflowed);
        }
        batch.extend(self.waiting.drain(..).map(|(message, _)| message));
        (self.parking, self.must_park) = (true, false);
        batch
    }

    fn start_running(&mut self, key: &Key) -> Option<Job<M>> {
        if !self.wants_to_run() {
            return None;
        }
        if let Some(due) = self.due.take() {
            self.running = Some(Running::Retry);
            return Some(Job::Retry(due));
        }
        let (message, arrived) = self.waiting.pop_front()?;
        self.running = Some(Running::Delivered(message.clone(), arrived));
        Some(Job::Apply(key.clone(), message))
    }
}

#[cfg(test)]
mod model;
