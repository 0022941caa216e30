//! What runs next, and what is parked. Plain state with no I/O.
//!
//! Each key with work has a lane. Order rests on one rule: a message leaves its lane, to run or to
//! be parked, only after or together with everything in front of it. The database adds the other
//! half, that nothing runs while an older message of its key is parked.

mod lane;
mod slots;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

pub(super) use lane::Delivered;
use lane::Lane;
use slots::{Line, Slots};

use crate::broker::seam::{PREFETCH, PREFETCH_BYTES};
use crate::group::parked::{Due, Pace};
use crate::message::Key;

/// A handler that takes this long is slow.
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
    lanes: BTreeMap<Key, Lane<M>>,
    slots: Slots,
    /// Keys in the order in which they came to want it. One may have stopped wanting it since.
    to_park: VecDeque<Key>,
    free_to_park: usize,
    /// When a key with no lane last arrived beside others.
    newcomer_at: Option<Instant>,
}

impl<M: Delivered> Lanes<M> {
    pub fn new(limits: Limits) -> Self {
        Self {
            lanes: BTreeMap::new(),
            slots: Slots::new(limits.running),
            to_park: VecDeque::new(),
            free_to_park: limits.parking,
            newcomer_at: None,
        }
    }

    pub fn deliver(&mut self, key: &Key, message: M, now: Instant) {
        if !self.lanes.is_empty() && !self.lanes.contains_key(key) {
            self.newcomer_at = Some(now);
        }
        self.change(key, |lane| lane.push(message, now));
    }

    /// The database says that a parked message is due.
    pub fn due(&mut self, due: Due) {
        self.change(&due.key.clone(), |lane| lane.set_due(due));
    }

    /// An `Apply` or a `Retry` has ended. `held` says that the key now waits for a parked message.
    pub fn ran(&mut self, key: &Key, held: bool) {
        self.slots.free(key);
        self.change(key, |lane| lane.ran(held));
    }

    /// A `Park` has ended.
    pub fn parked(&mut self, key: &Key) {
        self.free_to_park += 1;
        self.change(key, Lane::parked);
    }

    /// The database would not store these, so their lane has them again, and rests. Call it before
    /// the job's end is reported.
    pub fn hand_back(&mut self, key: &Key, messages: Vec<M>, now: Instant) {
        self.change(key, |lane| lane.take_back(messages, now));
    }

    /// Whether a message that was handed back is still here.
    pub fn has_unstored(&self) -> bool {
        self.lanes.values().any(Lane::has_unstored)
    }

    /// The link to the broker broke, so all that was not acknowledged will be delivered again.
    pub fn forget_deliveries(&mut self) {
        for key in self.keys_where(|_| true) {
            self.change(&key, Lane::forget_deliveries);
        }
    }

    /// Ends rests, and parks the lanes that keep other keys in the broker.
    pub fn tick(&mut self, now: Instant) {
        for key in self.keys_where(|lane| lane.has_rested(now)) {
            self.change(&key, Lane::wake);
        }
        let deliveries = self.lanes.values().flat_map(Lane::deliveries);
        let (count, bytes) = deliveries.fold((0, 0), |(n, bytes), it| (n + 1, bytes + it.size()));
        let is_crowded = count >= usize::from(PREFETCH) * 3 / 4 || bytes >= PREFETCH_BYTES / 2;
        if is_crowded && self.slots.has_room() {
            let others_come = self.newcomer_at.is_some_and(|at| now < at + SLOW);
            for key in self.keys_where(|lane| lane.is_in_the_way(others_come, now)) {
                self.change(&key, Lane::overflow);
            }
        }
    }

    /// How many keys have a due message of the usual pace that has not started.
    pub fn due_count(&self) -> usize {
        let dues = self.lanes.values().filter_map(Lane::due);
        dues.filter(|due| due.pace == Pace::Usual).count()
    }

    /// The next job to start, if any may start now.
    pub fn next_job(&mut self, now: Instant) -> Option<Job<M>> {
        self.next_park().or_else(|| self.next_run(now))
    }

    fn next_park(&mut self) -> Option<Job<M>> {
        while self.free_to_park > 0 {
            let key = self.to_park.pop_front()?;
            let batch = self.change(&key, |lane| {
                lane.in_to_park = false;
                lane.wants_to_park().then(|| lane.start_parking())
            });
            if let Some(batch) = batch {
                self.free_to_park -= 1;
                return Some(Job::Park(key, batch));
            }
        }
        None
    }

    fn next_run(&mut self, now: Instant) -> Option<Job<M>> {
        loop {
            let size = |key: &Key| self.lanes.get(key)?.due().map(|due| due.size);
            let (line, key) = self.slots.next(now, size)?;
            let job = self.change(&key, |lane| {
                lane.in_line[line as usize] = false;
                (lane.line() == Some(line)).then(|| lane.start_running(&key, now))?
            });
            let bytes = match &job {
                None => continue,
                Some(Job::Retry(due)) => due.size,
                Some(_) => 0,
            };
            self.slots.take(key, line, bytes, now);
            return job;
        }
    }

    /// Changes a lane, then queues it for what it now wants, or removes it if it is idle.
    fn change<T>(&mut self, key: &Key, change: impl FnOnce(&mut Lane<M>) -> T) -> T {
        let lane = self.lanes.entry(key.clone()).or_insert_with(Lane::new);
        let result = change(lane);
        if let Some(line) = lane.line()
            && !std::mem::replace(&mut lane.in_line[line as usize], true)
        {
            self.slots.line_up(line, key.clone());
        }
        if lane.wants_to_park() && !std::mem::replace(&mut lane.in_to_park, true) {
            self.to_park.push_back(key.clone());
        }
        if lane.is_idle() {
            self.lanes.remove(key);
        }
        result
    }

    fn keys_where(&self, test: impl Fn(&Lane<M>) -> bool) -> Vec<Key> {
        let found = self.lanes.iter().filter(|(_, lane)| test(lane));
        found.map(|(key, _)| key.clone()).collect()
    }
}

#[cfg(test)]
mod model;
