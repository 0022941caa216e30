//! How far a member has come in its queue. Plain state with no I/O.
//!
//! A queue delivers in order, and numbers the deliveries of a channel from 1. So all that it held at
//! some moment is among the first deliveries: those received soon after, and as many as were waiting.

use tokio::time::Instant;

use super::acks::Tag;
use crate::broker::goals::Goals;
use crate::broker::seam::Progress;

/// One look at the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Look {
    /// Just before the question.
    pub at: Instant,
    pub waiting: u64,
    /// Whether this member was subscribed by then.
    pub is_subscribed: bool,
    /// The last delivery of those that the queue had sent when it answered, or a later one.
    pub received: Tag,
    pub received_at: Instant,
}

#[derive(Debug)]
pub(super) struct Tracker {
    joined: Instant,
    /// Only the member that gets deliveries knows that no other holds some.
    active_since: Option<Instant>,
    goals: Goals,
}

impl Tracker {
    pub fn new(joined: Instant) -> Self {
        Self {
            joined,
            active_since: None,
            goals: Goals::default(),
        }
    }

    pub fn observe(&mut self, look: Look, first_open: Option<Tag>) -> Progress {
        if self.active_since.is_some_and(|since| since <= look.at) {
            self.goals.add(look.at, look.received + look.waiting);
        }
        if look.received > 0 {
            self.active_since.get_or_insert(look.received_at);
        }
        let settled = first_open.map_or(look.received, |open| look.received.min(open - 1));
        let caught_up = self.goals.reach(settled);
        if self.active_since.is_none() {
            return Progress::Idle {
                since: self.joined,
                at: look.at,
                is_caught_up: look.is_subscribed && look.waiting == 0,
            };
        }
        caught_up.map_or(Progress::Unknown, Progress::CaughtUp)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn look(at: Instant, waiting: u64, received: Tag) -> Look {
        Look {
            at,
            waiting,
            is_subscribed: true,
            received,
            received_at: at,
        }
    }

    #[test]
    fn a_busy_member_catches_up_with_each_look_once_it_has_settled_what_waited_then() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut tracker = Tracker::new(start);
        let mut observe = |second, waiting, received, first_open| {
            tracker.observe(look(at(second), waiting, received), first_open)
        };
        assert_eq!(observe(0, 500, 1, Some(1)), Progress::Unknown);
        assert_eq!(observe(1, 500, 100, Some(1)), Progress::Unknown);
        assert_eq!(observe(2, 500, 700, Some(600)), Progress::Unknown);
        assert_eq!(observe(3, 500, 800, Some(601)), Progress::CaughtUp(at(1)));
        // The queue is purged.
        assert_eq!(observe(4, 0, 800, None), Progress::CaughtUp(at(4)));
    }

    #[test]
    fn a_member_that_stands_by_never_vouches_for_an_empty_queue() {
        let at = Instant::now();
        let mut tracker = Tracker::new(at);
        let idle = |is_caught_up| Progress::Idle {
            since: at,
            at,
            is_caught_up,
        };
        let standing_by = Look {
            is_subscribed: false,
            ..look(at, 0, 0)
        };
        assert_eq!(tracker.observe(standing_by, None), idle(false));
        assert_eq!(tracker.observe(look(at, 3, 0), None), idle(false));
        assert_eq!(tracker.observe(look(at, 0, 0), None), idle(true));
    }
}
