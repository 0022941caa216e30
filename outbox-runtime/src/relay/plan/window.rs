//! The events that a relay has read and not yet finished with, and which of them may go next.
//!
//! This is where order is kept, by two rules. A key has at most one event on its way. And an event
//! is admitted only if the pending one before it in its key is here already.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use uuid::Uuid;

use super::partition::{Partition, Partitions};
use crate::db::{EventRef, RowId};
use crate::message::Key;

/// Asks for the next rows of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyScan {
    pub key: Key,
    pub after: RowId,
    pub limit: usize,
}

/// An amount of events.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub window: Size,
    /// One key's part of the window. A key with more is *busy*: scans skip it, and it is refilled alone.
    pub lane: Size,
    /// Each busy key lengthens the scan's statement.
    pub busy_keys: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        window: Size {
            rows: 8192,
            bytes: 32 << 20,
        },
        lane: Size {
            rows: 64,
            bytes: 1 << 20,
        },
        busy_keys: 64,
    };
}

#[derive(Debug)]
pub(crate) struct Item<T> {
    pub key: Arc<Key>,
    pub event: EventRef,
    pub partition: Partition,
    pub size: usize,
    /// For an event that holds its key, how often it has been tried.
    pub attempts: Option<u32>,
    pub body: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Taken,
    /// It is here already, or will be read again when its turn comes.
    Left,
    /// An earlier event of its key was missed. Only a scan from the start finds that one.
    Gap,
}

/// Retries go in batches of their own, so that what they do to a channel harms no fresh event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Fresh,
    Retries,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum LaneState {
    #[default]
    Free,
    InLine,
    Sending,
    /// Its partition was lost while its event was on its way.
    Leaving,
    /// Its event failed, and the hold is being stored.
    Holding,
}

/// One key's events.
#[derive(Debug)]
struct Lane<T> {
    waiting: VecDeque<Item<T>>,
    bytes: usize,
    state: LaneState,
    /// The events that a newcomer may follow: waiting, on their way, or confirmed.
    known: VecDeque<Uuid>,
    last_row: RowId,
    last_size: usize,
    partition: Partition,
}

#[derive(Debug)]
pub(crate) struct Window<T> {
    limits: Limits,
    owned: Partitions,
    lanes: HashMap<Arc<Key>, Lane<T>>,
    lines: [VecDeque<Arc<Key>>; 2],
    busy: BTreeSet<Arc<Key>>,
    /// Every row from its admission until its outcome is stored. Reads skip these.
    rows: BTreeMap<RowId, Partition>,
    bytes: usize,
}

impl<T> Window<T> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            owned: Partitions::NONE,
            lanes: HashMap::new(),
            lines: Default::default(),
            busy: BTreeSet::new(),
            rows: BTreeMap::new(),
            bytes: 0,
        }
    }

    pub fn owned(&self) -> Partitions {
        self.owned
    }

    /// Sends only from these partitions from now on. What is on its way runs to its end, but does not go again.
    pub fn own(&mut self, partitions: Partitions) {
        let lost = self.owned - partitions;
        self.owned = partitions;
        if lost.is_empty() {
            return;
        }
        let lanes = self
            .lanes
            .iter()
            .filter(|(_, lane)| lost.contains(lane.partition));
        for key in lanes.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.empty_lane(&key);
            if let Some(lane) = self.lanes.get_mut(&key)
                && lane.state == LaneState::Sending
            {
                lane.state = LaneState::Leaving;
            }
        }
    }

    /// Whether nothing is left of partitions that are no longer owned.
    pub fn is_drained(&self) -> bool {
        self.rows
            .values()
            .all(|&partition| self.owned.contains(partition))
    }

    pub fn room(&self) -> Size {
        Size {
            rows: self.limits.window.rows.saturating_sub(self.rows.len()),
            bytes: self.limits.window.bytes.saturating_sub(self.bytes),
        }
    }

    /// Whether a scan is worth its statement.
    pub fn wants_scan(&self) -> bool {
        let (room, all) = (self.room(), self.limits.window);
        room.rows >= all.rows / 8 && room.bytes >= all.bytes / 8 && !self.busy_keys_block_scan()
    }

    pub fn busy_keys_block_scan(&self) -> bool {
        self.busy.len() >= self.limits.busy_keys
    }

    /// Lets the oldest events of all keys compete again, if busy keys have stopped the scans.
    pub fn release_busy_keys(&mut self) {
        if self.busy_keys_block_scan() {
            for key in std::mem::take(&mut self.busy) {
                self.tidy(&key);
            }
        }
    }

    pub fn rows_after(&self, after: RowId) -> Vec<RowId> {
        let rows = self.rows.range(after..).map(|(row, _)| *row);
        rows.filter(|row| *row > after).collect()
    }

    pub fn busy_keys(&self) -> Vec<Key> {
        self.busy.iter().map(|key| Key::clone(key)).collect()
    }

    /// The busy keys whose lanes are half empty.
    pub fn refills(&self) -> impl Iterator<Item = KeyScan> {
        let (most, room) = (self.limits.lane, self.room());
        let refill = move |key: &Arc<Key>| {
            let lane = self.lanes.get(key)?;
            let low = lane.waiting.len() <= most.rows / 2 && lane.bytes <= most.bytes / 2;
            (low && room.rows > 0 && room.bytes > 0).then(|| KeyScan {
                key: Key::clone(key),
                after: lane.last_row,
                limit: ((most.bytes - lane.bytes) / lane.last_size.max(1))
                    .clamp(1, most.rows - lane.waiting.len()),
            })
        };
        self.busy
            .iter()
            .filter_map(refill)
            .take(self.limits.busy_keys)
    }

    /// A refill found the end of this key's pending events.
    pub fn caught_up(&mut self, key: &Key) {
        self.busy.remove(key);
        self.tidy(key);
    }

    /// `previous` is the pending event before it in its key, as of the read that found it or later.
    pub fn admit(&mut self, item: Item<T>, previous: Option<Uuid>) -> Admission {
        if !self.owned.contains(item.partition) || self.rows.contains_key(&item.event.row) {
            return Admission::Left;
        }
        let (key, most) = (item.key.clone(), self.limits.lane);
        let lane = self.lanes.get(&key);
        if lane.is_some_and(|lane| lane.state == LaneState::Holding) {
            return Admission::Left;
        }
        if lane.is_some_and(|lane| lane.waiting.len() >= most.rows || lane.bytes >= most.bytes) {
            self.busy.insert(key);
            return Admission::Left;
        }
        let is_known =
            |id| lane.is_some_and(|lane| lane.known.iter().rev().any(|known| *known == id));
        if !previous.is_none_or(is_known) {
            self.caught_up(&key);
            return Admission::Gap;
        }

        self.rows.insert(item.event.row, item.partition);
        self.bytes += item.size;
        let lane = self.lanes.entry(key.clone()).or_insert_with(|| Lane {
            waiting: VecDeque::new(),
            bytes: 0,
            state: LaneState::Free,
            known: VecDeque::new(),
            last_row: item.event.row,
            last_size: 0,
            partition: item.partition,
        });
        lane.known.push_back(item.event.event_id);
        lane.last_row = item.event.row;
        lane.last_size = item.size;
        lane.bytes += item.size;
        lane.waiting.push_back(item);
        self.line_up(&key);
        Admission::Taken
    }

    /// About how many keys have an event that can go now.
    pub fn in_line(&self, line: Line) -> usize {
        self.lines[line as usize].len()
    }

    /// The next event to send. Its key sends nothing else until the item is handed back, to
    /// [`confirmed`](Self::confirmed), [`failed`](Self::failed) or [`unanswered`](Self::unanswered).
    pub fn take(&mut self, line: Line) -> Option<Item<T>> {
        while let Some(key) = self.lines[line as usize].pop_front() {
            if let Some(lane) = self.lanes.get_mut(&key)
                && lane.state == LaneState::InLine
                && let Some(item) = lane.waiting.pop_front()
            {
                lane.state = LaneState::Sending;
                lane.bytes -= item.size;
                return Some(item);
            }
        }
        None
    }

    pub fn confirmed(&mut self, item: &Item<T>) {
        self.bytes -= item.size;
        self.set_state(&item.key, LaneState::Free);
        self.line_up(&item.key);
    }

    /// The key's later events leave the window. They are read again once the hold has ended.
    pub fn failed(&mut self, item: &Item<T>) {
        self.bytes -= item.size;
        self.set_state(&item.key, LaneState::Holding);
        self.empty_lane(&item.key);
        self.forget(&item.key, item.event.event_id);
    }

    /// It may or may not have arrived, so it goes again before anything else of its key.
    /// If its partition was lost meanwhile, it is left for a sweep to find.
    pub fn unanswered(&mut self, item: Item<T>) -> Admission {
        let (key, mut was_lost) = (item.key.clone(), false);
        if let Some(lane) = self.lanes.get_mut(&key) {
            was_lost = std::mem::take(&mut lane.state) == LaneState::Leaving;
            lane.bytes += item.size;
            lane.waiting.push_front(item);
        }
        if was_lost {
            self.empty_lane(&key);
            return Admission::Gap;
        }
        self.line_up(&key);
        Admission::Taken
    }

    /// The mark of a confirmed event is stored.
    pub fn marked(&mut self, event: EventRef) {
        self.rows.remove(&event.row);
    }

    /// No read that is still running can name this marked event as a previous one.
    pub fn forget(&mut self, key: &Key, event_id: Uuid) {
        if let Some(lane) = self.lanes.get_mut(key)
            && let Some(place) = lane.known.iter().position(|known| *known == event_id)
        {
            lane.known.remove(place);
        }
        self.tidy(key);
    }

    /// The hold of a failed event is stored, so reads leave its key out.
    pub fn held(&mut self, key: &Key, event: EventRef) {
        self.rows.remove(&event.row);
        self.set_state(key, LaneState::Free);
        self.tidy(key);
    }

    fn set_state(&mut self, key: &Key, state: LaneState) {
        if let Some(lane) = self.lanes.get_mut(key) {
            lane.state = state;
        }
    }

    fn line_up(&mut self, key: &Arc<Key>) {
        if let Some(lane) = self.lanes.get_mut(key)
            && lane.state == LaneState::Free
            && let Some(next) = lane.waiting.front()
        {
            lane.state = LaneState::InLine;
            let line = next.attempts.map_or(Line::Fresh, |_| Line::Retries);
            self.lines[line as usize].push_back(key.clone());
        }
    }

    fn empty_lane(&mut self, key: &Key) {
        if let Some(lane) = self.lanes.get_mut(key) {
            // The waiting events are the latest that were admitted.
            lane.known
                .truncate(lane.known.len().saturating_sub(lane.waiting.len()));
            for item in lane.waiting.drain(..) {
                self.rows.remove(&item.event.row);
            }
            self.bytes -= std::mem::take(&mut lane.bytes);
            if lane.state == LaneState::InLine {
                lane.state = LaneState::Free;
            }
        }
        self.caught_up(key);
    }

    fn tidy(&mut self, key: &Key) {
        let idle = |lane: &Lane<T>| lane.state == LaneState::Free && lane.known.is_empty();
        if self.lanes.get(key).is_some_and(idle) && !self.busy.contains(key) {
            self.lanes.remove(key);
        }
    }
}

#[cfg(test)]
mod model;
