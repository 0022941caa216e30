//! When a group was last caught up. Plain state with no I/O.
//!
//! A busy group is never at the end of its topics. So the ends are noted, and the group was caught
//! up as of a note once it has committed everything before them.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use super::offsets::Place;

/// The most notes that wait. Past this, every second one is dropped.
const NOTES: usize = 64;

/// One partition, as a group stands in it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    /// The first offset that Kafka still has.
    pub start: i64,
    pub committed: Option<i64>,
    pub end: i64,
}

impl Span {
    /// Where the group reads on. An offset that Kafka does not have sends it to the start.
    fn next(self) -> i64 {
        let kept = |offset: &i64| (self.start..=self.end).contains(offset);
        self.committed.filter(kept).unwrap_or(self.start)
    }

    pub fn lag(self) -> u64 {
        u64::try_from(self.end.saturating_sub(self.next())).unwrap_or(0)
    }
}

pub(super) type Spans = BTreeMap<Place, Span>;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// Oldest first, each with the ends of the partitions that had unread messages.
    notes: VecDeque<(Instant, Vec<(Place, i64)>)>,
}

impl Progress {
    /// Takes spans that were read after `at`. Returns the latest time that is newly caught up with.
    pub fn observe(&mut self, at: Instant, spans: &Spans) -> Option<Instant> {
        if self.notes.len() == NOTES {
            self.notes = self.notes.drain(..).step_by(2).collect();
        }
        let behind = spans.iter().filter(|(_, span)| span.lag() > 0);
        let ends = behind.map(|(place, span)| (place.clone(), span.end));
        self.notes.push_back((at, ends.collect()));

        // A partition that was deleted, or is shorter now, has no more to give.
        let is_reached = |(place, end): &(Place, i64)| {
            (spans.get(place)).is_none_or(|span| span.next() >= span.end.min(*end))
        };
        let latest = (self.notes.iter()).rposition(|(_, ends)| ends.iter().all(is_reached))?;
        self.notes.drain(..=latest).next_back().map(|(at, _)| at)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn spans(start: i64, committed: Option<i64>, end: i64) -> Spans {
        let span = Span {
            start,
            committed,
            end,
        };
        Spans::from([(("Order.events".into(), 0), span)])
    }

    #[test]
    fn a_group_that_is_always_behind_catches_up_with_earlier_times() {
        let (mut progress, began) = (Progress::default(), Instant::now());
        let time = |step: i64| began + Duration::from_secs(step.unsigned_abs());
        let mut latest = None;
        // It stays 1,000 looks behind, which is more than there are notes.
        for step in 1..5000 {
            let committed = (step - 1000).max(0);
            let reported = progress.observe(time(step), &spans(0, Some(committed), step));
            assert!(reported <= Some(time(committed)) && progress.notes.len() <= NOTES);
            latest = latest.max(reported);
        }
        assert!(latest > Some(time(2000)), "{latest:?}");
    }

    #[test]
    fn only_what_kafka_still_has_is_waited_for() {
        let now = Instant::now();
        for (spans, caught_up) in [
            (spans(9, Some(2), 9), true),
            (spans(8, Some(2), 9), false),
            (spans(9, None, 9), true),
            (spans(0, None, 1), false),
            (spans(0, Some(9), 1), false),
            (Spans::new(), true),
        ] {
            let reported = Progress::default().observe(now, &spans);
            assert_eq!(reported.is_some(), caught_up, "{spans:?}");
        }
    }
}
