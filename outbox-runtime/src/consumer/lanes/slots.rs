//! Which key gets the next free slot. Keys take turns, but trouble gets only a part of the room.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::SLOW;
use crate::group::parked::{Due, Pace};
use crate::message::Key;

/// Parked messages above this size are loaded only while they fit into [`RETRY_BYTES`] together.
const LARGE: usize = 256 << 10;
const RETRY_BYTES: usize = 32 << 20;

/// With only one slot, a slow retry lets this many other turns go first.
const PATIENCE: u64 = 1000;

/// A key that cannot start keeps only its own line waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    Usual,
    Large,
    /// They get half of the slots at most.
    Slow,
    /// Each has no company that has just begun. So if the process dies, it is clear over which
    /// message, and yet one that hangs keeps no other waiting.
    Suspects,
}

impl Line {
    pub const ALL: [Self; 4] = [Self::Usual, Self::Large, Self::Slow, Self::Suspects];

    pub fn of(due: &Due) -> Self {
        match due.pace {
            Pace::Suspect => Self::Suspects,
            Pace::Slow => Self::Slow,
            Pace::Usual if due.size > LARGE => Self::Large,
            Pace::Usual => Self::Usual,
        }
    }
}

struct Taken {
    line: Line,
    bytes: usize,
    since: Instant,
}

pub(super) struct Slots {
    count: usize,
    taken: BTreeMap<Key, Taken>,
    /// Each key with the number of its turn. One may have stopped wanting a slot since.
    lines: [VecDeque<(u64, Key)>; Line::ALL.len()],
    turns: u64,
    bytes: usize,
    slow: usize,
    /// The suspect that began last, and when, while it runs.
    suspect: Option<(Key, Instant)>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            taken: BTreeMap::new(),
            lines: Default::default(),
            turns: 0,
            bytes: 0,
            slow: 0,
            suspect: None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.taken.len() < self.count
    }

    pub fn line_up(&mut self, line: Line, key: Key) {
        self.turns += 1;
        self.lines[line as usize].push_back((self.turns, key));
    }

    /// Takes the key whose turn it is out of its line. `size` is that of a key's due message.
    pub fn next(
        &mut self,
        now: Instant,
        size: impl Fn(&Key) -> Option<usize>,
    ) -> Option<(Line, Key)> {
        let is_young = |since: Instant| now < since + SLOW;
        if !self.has_room()
            || self
                .suspect
                .as_ref()
                .is_some_and(|(_, since)| is_young(*since))
        {
            return None;
        }
        let fits = |key| self.bytes == 0 || self.bytes + size(key).unwrap_or(0) <= RETRY_BYTES;
        let ready = Line::ALL.into_iter().filter_map(|line| {
            let (turn, key) = self.lines[line as usize].front()?;
            let (is_ready, delay) = match line {
                Line::Usual => (true, 0),
                Line::Large | Line::Suspects => (fits(key), 0),
                Line::Slow if self.count == 1 => (true, PATIENCE),
                Line::Slow => (self.slow < self.count / 2 && fits(key), 0),
            };
            is_ready.then_some((turn + delay, line))
        });
        let (_, line) = ready.min_by_key(|(turn, _)| *turn)?;
        // It keeps its turn, so the others end or grow old, and it cannot starve.
        if line == Line::Suspects && self.taken.values().any(|taken| is_young(taken.since)) {
            return None;
        }
        self.lines[line as usize]
            .pop_front()
            .map(|(_, key)| (line, key))
    }

    pub fn take(&mut self, key: Key, line: Line, bytes: usize, since: Instant) {
        let bytes = if bytes > LARGE { bytes } else { 0 };
        self.bytes += bytes;
        self.slow += usize::from(line == Line::Slow);
        if line == Line::Suspects {
            self.suspect = Some((key.clone(), since));
        }
        self.taken.insert(key, Taken { line, bytes, since });
    }

    pub fn free(&mut self, key: &Key) {
        if let Some(Taken { line, bytes, .. }) = self.taken.remove(key) {
            self.bytes -= bytes;
            self.slow -= usize::from(line == Line::Slow);
            self.suspect.take_if(|(suspect, _)| suspect == key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspect_starts_alone_and_one_that_hangs_keeps_no_other_waiting() {
        let key = |id: &str| Key {
            aggregate_type: "Order".into(),
            aggregate_id: id.into(),
        };
        let (mut slots, start) = (Slots::new(4), Instant::now());
        for (line, id) in [
            (Line::Suspects, "a"),
            (Line::Suspects, "b"),
            (Line::Usual, "c"),
        ] {
            slots.line_up(line, key(id));
        }
        for (now, id) in [(start, "a"), (start + SLOW, "b")] {
            assert_eq!(slots.next(now, |_| None), Some((Line::Suspects, key(id))));
            slots.take(key(id), Line::Suspects, 0, now);
            assert_eq!(slots.next(now + SLOW / 2, |_| None), None);
        }
        slots.free(&key("b"));
        assert_eq!(
            slots.next(start + SLOW, |_| None),
            Some((Line::Usual, key("c")))
        );
    }
}
