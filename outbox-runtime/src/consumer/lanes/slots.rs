//! Which key gets the next free slot. Keys take turns, but trouble gets only a part of the room.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::{Pool, Room, SLOW};
use crate::group::parked::{Due, Pace};
use crate::message::Key;

/// Parked messages above this size are loaded only while they fit into [`RETRY_BYTES`] together.
const LARGE: usize = 256 << 10;
const RETRY_BYTES: usize = 32 << 20;

/// With only one slot, a slow retry lets this many other turns go first.
const PATIENCE: u64 = 1000;

/// A key that cannot start keeps only its own line waiting.
pub(super) type Line = (Pool, Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Usual,
    Large,
    /// They get half of their pool's slots at most.
    Slow,
    /// Each has no company that has just begun. So if the process dies, it is clear over which
    /// message, and yet one that hangs keeps no other waiting.
    Suspects,
}

impl Kind {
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

struct Use {
    room: Room,
    taken: usize,
    slow: usize,
}

pub(super) struct Slots {
    pools: BTreeMap<Pool, Use>,
    taken: BTreeMap<Key, Taken>,
    /// Each key with the number of its turn. One may have stopped wanting a slot since.
    lines: BTreeMap<Line, VecDeque<(u64, Key)>>,
    turns: u64,
    bytes: usize,
    /// The suspect that began last, and when, while it runs.
    suspect: Option<(Key, Instant)>,
}

impl Slots {
    pub fn new(pools: &BTreeMap<Pool, Room>) -> Self {
        let unused = |room| Use {
            room,
            taken: 0,
            slow: 0,
        };
        Self {
            pools: pools
                .iter()
                .map(|(pool, room)| (*pool, unused(*room)))
                .collect(),
            taken: BTreeMap::new(),
            lines: BTreeMap::new(),
            turns: 0,
            bytes: 0,
            suspect: None,
        }
    }

    pub fn room(&self, pool: Pool) -> Room {
        self.pools[&pool].room
    }

    pub fn is_full(&self, pool: Pool) -> bool {
        let Use { room, taken, .. } = self.pools[&pool];
        taken >= room.slots
    }

    /// Whether some delivery could start, if the broker sent it.
    pub fn has_room(&self) -> bool {
        (self.pools.iter()).any(|(pool, it)| it.room.gets_deliveries && !self.is_full(*pool))
    }

    pub fn line_up(&mut self, line: Line, key: Key) {
        self.turns += 1;
        self.lines
            .entry(line)
            .or_default()
            .push_back((self.turns, key));
    }

    /// Takes the key whose turn it is out of its line. `size` is that of a key's due message.
    pub fn next(
        &mut self,
        now: Instant,
        size: impl Fn(&Key) -> Option<usize>,
    ) -> Option<(Line, Key)> {
        let is_young = |since: Instant| now < since + SLOW;
        if (self.suspect.as_ref()).is_some_and(|(_, since)| is_young(*since)) {
            return None;
        }
        let fits = |key| self.bytes == 0 || self.bytes + size(key).unwrap_or(0) <= RETRY_BYTES;
        let ready = self
            .lines
            .iter()
            .filter_map(|(&line @ (pool, kind), keys)| {
                let (turn, key) = keys.front().filter(|_| !self.is_full(pool))?;
                let Use { room, slow, .. } = self.pools[&pool];
                let (is_ready, delay) = match kind {
                    Kind::Usual => (true, 0),
                    Kind::Large | Kind::Suspects => (fits(key), 0),
                    Kind::Slow if room.slots == 1 => (true, PATIENCE),
                    Kind::Slow => (slow < room.slots / 2 && fits(key), 0),
                };
                is_ready.then_some((turn + delay, line))
            });
        let (_, line) = ready.min_by_key(|(turn, _)| *turn)?;
        // It keeps its turn, so the others end or grow old, and it cannot starve.
        if line.1 == Kind::Suspects && self.taken.values().any(|taken| is_young(taken.since)) {
            return None;
        }
        let (_, key) = self.lines.get_mut(&line)?.pop_front()?;
        Some((line, key))
    }

    pub fn take(&mut self, key: Key, line @ (pool, kind): Line, bytes: usize, since: Instant) {
        let bytes = if bytes > LARGE { bytes } else { 0 };
        self.bytes += bytes;
        self.pools.entry(pool).and_modify(|it| {
            it.taken += 1;
            it.slow += usize::from(kind == Kind::Slow);
        });
        if kind == Kind::Suspects {
            self.suspect = Some((key.clone(), since));
        }
        self.taken.insert(key, Taken { line, bytes, since });
    }

    pub fn free(&mut self, key: &Key) {
        if let Some(Taken {
            line: (pool, kind),
            bytes,
            ..
        }) = self.taken.remove(key)
        {
            self.bytes -= bytes;
            self.pools.entry(pool).and_modify(|it| {
                it.taken -= 1;
                it.slow -= usize::from(kind == Kind::Slow);
            });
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
        let (suspects, usual) = ((Pool::Shared, Kind::Suspects), (Pool::Own(0), Kind::Usual));
        let pools = [suspects.0, usual.0].map(|pool| (pool, Room::of(4)));
        let (mut slots, start) = (Slots::new(&pools.into()), Instant::now());
        for (line, id) in [(suspects, "a"), (suspects, "b"), (usual, "c")] {
            slots.line_up(line, key(id));
        }
        for (now, id) in [(start, "a"), (start + SLOW, "b")] {
            assert_eq!(slots.next(now, |_| None), Some((suspects, key(id))));
            slots.take(key(id), suspects, 0, now);
            assert_eq!(slots.next(now + SLOW / 2, |_| None), None);
        }
        slots.free(&key("b"));
        assert_eq!(slots.next(start + SLOW, |_| None), Some((usual, key("c"))));
    }
}
