//! Which scheduled events move into the outbox next. Time is passed in.
//!
//! A move that fails is halved until the event in the way is alone. That one is put off, and its key's
//! later ones with it, so each key's events go in the order of their times and no other key waits.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::message::Key;

/// The most events in one move, and the bytes that end it.
pub const MOVE_ROWS: usize = 500;
const MOVE_BYTES: u64 = 8 << 20;

/// The most events that a read passes over because they are put off.
const PASSED_OVER: usize = 10_000;

/// A scheduled event, as far as the plan cares.
pub trait Due {
    fn key(&self) -> &Key;
    fn size(&self) -> u64;
}

#[derive(Debug)]
pub struct Releases {
    rows: usize,
    put_off: HashMap<Key, Instant>,
    passed_over: usize,
}

impl Releases {
    pub fn new() -> Self {
        Self {
            rows: MOVE_ROWS,
            put_off: HashMap::new(),
            passed_over: 0,
        }
    }

    /// How many of the earliest events to read.
    pub fn limit(&self) -> usize {
        MOVE_ROWS + self.passed_over
    }

    /// Picks the next move from the events that are due. Says too whether a longer read may find more.
    pub fn choose<T: Due>(&mut self, mut due: Vec<T>, now: Instant) -> (Vec<T>, bool) {
        let (read, limit) = (due.len(), self.limit());
        self.put_off.retain(|_, until| *until > now);
        due.retain(|event| !self.put_off.contains_key(event.key()));
        self.passed_over = (read - due.len()).min(PASSED_OVER);
        let mut bytes = 0;
        let fitting = due.iter().take(self.rows).take_while(|event| {
            bytes += event.size();
            bytes - event.size() < MOVE_BYTES
        });
        due.truncate(fitting.count());
        (due, read == limit && self.limit() > limit)
    }

    pub fn moved(&mut self) {
        self.rows = (self.rows * 2).min(MOVE_ROWS);
    }

    /// Gives the event, if it was alone and so is put off for `pause`.
    pub fn failed<'a, T: Due>(
        &mut self,
        events: &'a [T],
        pause: Duration,
        now: Instant,
    ) -> Option<&'a T> {
        self.rows = (events.len() / 2).max(1);
        let [alone] = events else { return None };
        self.put_off.insert(alone.key().clone(), now + pause);
        Some(alone)
    }

    /// When the first key that is put off may be tried again.
    pub fn next_retry(&self) -> Option<Instant> {
        self.put_off.values().min().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Due for (Key, u32) {
        fn key(&self) -> &Key {
            &self.0
        }

        fn size(&self) -> u64 {
            100
        }
    }

    #[test]
    fn an_event_that_cannot_move_keeps_back_its_own_key_alone() {
        let key = |id: u32| Key {
            aggregate_id: id.to_string(),
            ..Key::default()
        };
        // More of the stuck key's events than one read has come first.
        let mut table = Vec::from_iter((0..2000).map(|n| (key(if n < 600 { 0 } else { n }), n)));
        let (mut plan, now, pause) = (Releases::new(), Instant::now(), Duration::from_secs(1));
        loop {
            let read = table.iter().take(plan.limit()).cloned().collect();
            match plan.choose(read, now) {
                (events, false) if events.is_empty() => break,
                (events, _) if events.is_empty() => {}
                (events, _) if events[0].1 == 0 => drop(plan.failed(&events, pause, now)),
                (events, _) => {
                    table.retain(|event| !events.contains(event));
                    plan.moved();
                }
            }
        }
        assert_eq!(
            Vec::from_iter(table.iter().map(|it| it.1)),
            Vec::from_iter(0..600)
        );
        assert_eq!(plan.next_retry(), Some(now + pause));
        assert_eq!(plan.choose(table, now + pause).0[0].1, 0);
    }
}
