//! The latest moment that a reader has caught up with, where deliveries are numbered in order. Plain state with no I/O.

use std::collections::VecDeque;

use tokio::time::Instant;

/// The most moments that wait for their last delivery.
const MOST: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Goals {
    waiting: VecDeque<(Instant, u64)>,
    reached: Option<Instant>,
}

impl Goals {
    /// Notes the last delivery of what the broker had at a moment.
    pub fn add(&mut self, at: Instant, last_delivery: u64) {
        self.waiting.truncate(MOST - 1);
        self.waiting.push_back((at, last_delivery));
    }

    /// The latest moment that is reached, now that all deliveries up to this one are settled.
    pub fn reach(&mut self, settled: u64) -> Option<Instant> {
        // A purge takes what a goal waited for, so a later one may be reached first.
        if let Some(place) = self.waiting.iter().rposition(|(_, last)| *last <= settled) {
            self.reached = self.waiting.drain(..=place).next_back().map(|(at, _)| at);
        }
        self.reached
    }
}
