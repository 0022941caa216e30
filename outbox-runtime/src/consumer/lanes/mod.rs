//! What runs next, and what is parked. Plain state with no I/O.
//!
//! Each key with work has a lane. Order rests on one rule: a message leaves its lane, to run or to
//! be parked, only after or together with everything in front of it. The database adds the other
//! half, that nothing runs while an older message of its key is parked.

mod lane;
mod slots;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use lane::Lane;
pub(super) use lane::{Delivered, LONG_WAIT};
use slots::Slots;

use crate::broker::seam::PREFETCH_BYTES;
use crate::group::Shard;
use crate::group::parked::{Due, Pace};
use crate::message::Key;

/// A handler that takes this long is slow.
pub(super) const SLOW: Duration = Duration::from_secs(1);

/// The most due messages that count as one round of a pool's slots.
const ROUND: usize = 1024;

/// Slots that some jobs share, and that the others cannot take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pool {
    /// For handlers with no slots of their own.
    #[default]
    Shared,
    /// For their untried parked messages.
    Backlog,
    /// For the handler with this place among the group's.
    Own(usize),
    /// For the retries of such a handler if it takes batches, which each spoil one.
    Retries(usize),
}

/// The size and the manners of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Room {
    pub slots: usize,
    pub gets_deliveries: bool,
    /// Deliveries that wait for it are parked as soon as they may keep others in the broker.
    pub spills: bool,
    /// A job that runs for this long is stuck.
    pub patience: Duration,
}

impl Room {
    pub fn of(slots: usize) -> Self {
        Self {
            slots,
            gets_deliveries: true,
            spills: false,
            patience: SLOW,
        }
    }
}

/// The most jobs of each kind at once.
#[derive(Clone, Debug)]
pub(super) struct Limits {
    pub pools: BTreeMap<Pool, Room>,
    pub parking: usize,
    /// The deliveries that the broker sends ahead for each shard.
    pub prefetch: usize,
}

#[derive(Debug)]
pub(super) enum Job<M> {
    /// Apply deliveries in this order, and park those that are left. Report with [`Lanes::ran`].
    Apply(Key, Vec<M>),
    /// Try a key's oldest parked message. Report with [`Lanes::ran`].
    Retry(Due, Pool),
    /// Park deliveries in this order. Report with [`Lanes::parked`].
    Park {
        key: Key,
        messages: Vec<M>,
        /// Another job is applying the first.
        first_runs: bool,
    },
}

pub(super) struct Lanes<M> {
    lanes: BTreeMap<Key, Lane<M>>,
    slots: Slots,
    /// Keys in the order in which they came to want it. One may have stopped wanting it since.
    to_park: VecDeque<Key>,
    free_to_park: usize,
    prefetch: usize,
    /// For each pool, the keys with a due message of the usual pace that has not started.
    dues: BTreeMap<Pool, usize>,
    /// When a key with no lane last arrived beside others.
    newcomer_at: Option<Instant>,
}

impl<M: Delivered> Lanes<M> {
    pub fn new(limits: &Limits) -> Self {
        Self {
            lanes: BTreeMap::new(),
            slots: Slots::new(&limits.pools),
            to_park: VecDeque::new(),
            free_to_park: limits.parking,
            prefetch: limits.prefetch,
            dues: BTreeMap::new(),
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
    pub fn due(&mut self, due: Due, pool: Pool) {
        self.change(&due.key.clone(), |lane| lane.set_due(due, pool));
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

    /// The same will soon happen on purpose. Late handlers that are running get their messages parked, so
    /// that the next member does not call them again.
    pub fn hand_over(&mut self) {
        for key in self.keys_where(|_| true) {
            self.change(&key, Lane::hand_over);
        }
    }

    /// Ends rests, and parks the lanes that keep other keys in the broker.
    pub fn tick(&mut self, now: Instant) {
        for key in self.keys_where(|lane| lane.has_rested(now)) {
            self.change(&key, Lane::wake);
        }
        let (mut counts, mut bytes) = (BTreeMap::<Shard, usize>::new(), 0);
        for message in self.lanes.values().flat_map(Lane::deliveries) {
            *counts.entry(message.shard()).or_default() += 1;
            bytes += message.size();
        }
        counts.retain(|_, count| *count >= self.prefetch * 3 / 4 || bytes >= PREFETCH_BYTES / 2);
        if counts.is_empty() || !self.slots.has_room() {
            return;
        }
        let others_come = self.newcomer_at.is_some_and(|at| now < at + SLOW);
        let is_in_the_way = |lane: &Lane<M>| {
            let first = lane.deliveries().next();
            first
                .filter(|it| counts.contains_key(&it.shard()))
                .is_some_and(|first| {
                    let room = self.slots.room(first.pool());
                    room.spills && self.slots.is_full(first.pool()) && lane.only_waits()
                        || lane.is_in_the_way(others_come, room.patience, now)
                })
        };
        for key in self.keys_where(is_in_the_way) {
            self.change(&key, Lane::overflow);
        }
    }

    /// Whether more due messages wait for a pool than this many rounds of its slots take.
    pub fn has_dues_for(&self, rounds: usize, pool: Pool) -> bool {
        let round = self.slots.room(pool).slots.clamp(ROUND / 16, ROUND);
        self.dues
            .get(&pool)
            .is_some_and(|count| *count > rounds * round)
    }

    /// Whether some pool has enough due messages for now.
    pub fn is_jammed(&self) -> bool {
        self.dues.keys().any(|pool| self.has_dues_for(1, *pool))
    }

    /// The types of the due messages that wait for those pools.
    pub fn jammed_types(&self) -> Vec<String> {
        let dues = self.lanes.values().filter_map(Lane::due);
        let jammed = dues.filter(|(_, pool)| self.has_dues_for(1, *pool));
        let types = BTreeSet::from_iter(jammed.map(|(due, _)| &due.event_type));
        types.into_iter().cloned().collect()
    }

    /// How many parked messages are running.
    pub fn retry_count(&self) -> usize {
        self.lanes
            .values()
            .filter(|lane| lane.is_retrying())
            .count()
    }

    /// Whether a job has deliveries.
    pub fn is_settling(&self) -> bool {
        self.lanes.values().any(Lane::is_settling)
    }

    /// The next job to start, if any may start now.
    pub fn next_job(&mut self, now: Instant) -> Option<Job<M>> {
        self.next_park().or_else(|| self.next_run(now))
    }

    fn next_park(&mut self) -> Option<Job<M>> {
        while self.free_to_park > 0 {
            let key = self.to_park.pop_front()?;
            let job = self.change(&key, |lane| {
                lane.in_to_park = false;
                lane.wants_to_park().then(|| lane.start_parking(&key))
            });
            if job.is_some() {
                self.free_to_park -= 1;
                return job;
            }
        }
        None
    }

    fn next_run(&mut self, now: Instant) -> Option<Job<M>> {
        loop {
            let size = |key: &Key| self.lanes.get(key)?.due().map(|(due, _)| due.size);
            let (line, key) = self.slots.next(now, size)?;
            let job = self.change(&key, |lane| {
                lane.in_line.retain(|other| *other != line);
                (lane.line() == Some(line)).then(|| lane.start_running(&key, now))?
            });
            let bytes = match &job {
                None => continue,
                Some(Job::Retry(due, _)) => due.size,
                Some(_) => 0,
            };
            self.slots.take(key, line, bytes, now);
            return job;
        }
    }

    /// Changes a lane, then queues it for what it now wants, or removes it if it is idle.
    fn change<T>(&mut self, key: &Key, change: impl FnOnce(&mut Lane<M>) -> T) -> T {
        let lane = self.lanes.entry(key.clone()).or_insert_with(Lane::new);
        let counted = |lane: &Lane<M>| {
            lane.due()
                .filter(|(due, _)| due.pace == Pace::Usual)
                .map(|it| it.1)
        };
        if let Some(pool) = counted(lane) {
            *self.dues.entry(pool).or_default() -= 1;
        }
        let result = change(lane);
        if let Some(pool) = counted(lane) {
            *self.dues.entry(pool).or_default() += 1;
        }
        if let Some(line) = lane.line().filter(|line| !lane.in_line.contains(line)) {
            lane.in_line.push(line);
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
