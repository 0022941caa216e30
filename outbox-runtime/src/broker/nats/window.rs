//! How far a reader has come in its durable consumer. Plain state with no I/O.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio::time::Instant;

use crate::broker::goals::Goals;

/// A message's number in the stream, and the number of its delivery, which has no gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) struct Position {
    #[serde(rename = "stream_seq")]
    pub stream: u64,
    #[serde(rename = "consumer_seq")]
    pub delivery: u64,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    /// Every message up to here has been passed on, or is another shard's.
    pub head: Position,
    /// Those that are passed on and not acknowledged, each with the position before it.
    open: BTreeMap<u64, Position>,
    goals: Goals,
}

impl Window {
    pub fn open(&mut self, message: Position) {
        let before = std::mem::replace(&mut self.head, message);
        self.open.insert(message.stream, before);
    }

    pub fn close(&mut self, stream: u64) {
        self.open.remove(&stream);
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    /// One acknowledgement of this settles all before it.
    pub fn settled(&self) -> Position {
        *self.open.values().next().unwrap_or(&self.head)
    }

    /// Notes a look at the consumer, and gives the latest moment that the reader has caught up with.
    pub fn observe(&mut self, at: Instant, last_delivery: u64) -> Option<Instant> {
        self.goals.add(at, last_delivery);
        self.goals.reach(self.settled().delivery)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(stream: u64, delivery: u64) -> Position {
        Position { stream, delivery }
    }

    #[test]
    fn nothing_past_an_open_message_is_settled() {
        let mut window = Window::default();
        window.open(at(3, 1));
        window.open(at(7, 2));
        window.head = at(8, 3);
        window.close(7);
        assert_eq!(window.settled(), at(0, 0));
        window.open(at(9, 4));
        window.close(3);
        assert_eq!(window.settled(), at(8, 3));
    }

    #[test]
    fn a_moment_is_caught_up_with_once_what_waited_then_is_settled() {
        let (mut window, start) = (Window::default(), Instant::now());
        let second = |second| start + Duration::from_secs(second);
        window.open(at(5, 1));
        assert_eq!(window.observe(second(0), 1), None);
        window.close(5);
        assert_eq!(window.observe(second(1), 9), Some(second(0)));
        // The stream is purged.
        assert_eq!(window.observe(second(2), 1), Some(second(2)));
    }
}
