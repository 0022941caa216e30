//! When to stop waiting for Debezium. Plain state with no I/O.
//!
//! The oldest pending events are watched together. While some of them go, the connector is only
//! behind. Once it has been connected and sent none for a while, it has passed the rest over. If
//! that is wrong, they are sent twice, by two senders that both keep each key's order.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::db::EventRef;

pub(super) struct Waiting {
    timeout: Duration,
    /// In the order of their ids.
    watched: Vec<EventRef>,
    quiet_since: Option<Instant>,
}

impl Waiting {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            watched: Vec::new(),
            quiet_since: None,
        }
    }

    pub fn observe(&mut self, now: Instant, oldest: &[EventRef], is_connected: bool) {
        let (pending, before): (HashSet<_>, _) = (oldest.iter().collect(), self.watched.len());
        (self.watched).retain(|event| is_connected && pending.contains(event));
        if self.watched.len() < before || self.watched.is_empty() {
            self.quiet_since = is_connected.then_some(now);
        }
        if self.watched.is_empty() && is_connected {
            self.watched = oldest.to_vec();
        }
    }

    /// The first of the events that were passed over.
    pub fn take_overdue(&mut self, now: Instant, most: usize) -> Vec<EventRef> {
        match self.quiet_since {
            Some(since) if now >= since + self.timeout => {
                self.watched.drain(..most.min(self.watched.len())).collect()
            }
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::db::RowId;

    #[test]
    fn only_a_connected_connector_that_sends_none_of_the_oldest_has_passed_them_over() {
        let (began, mut waiting) = (Instant::now(), Waiting::new(Duration::from_secs(7)));
        let mut overdue = |second, rows: &[i64], is_connected| {
            let event = |&row: &i64| EventRef {
                row: RowId(row),
                event_id: uuid::Uuid::nil(),
            };
            let now = began + Duration::from_secs(second);
            waiting.observe(now, &Vec::from_iter(rows.iter().map(event)), is_connected);
            Vec::from_iter(waiting.take_overdue(now, 9).iter().map(|event| event.row.0))
        };
        assert_eq!(overdue(0, &[1, 2, 3], true), [0; 0]);
        assert_eq!(overdue(10, &[1, 2, 3], false), [0; 0], "it is down");
        assert_eq!(overdue(20, &[1, 2, 3], true), [0; 0], "it is just back");
        assert_eq!(overdue(30, &[2, 3, 4], true), [0; 0], "it is behind");
        assert_eq!(overdue(37, &[2, 3, 5], true), [2, 3]);
        assert_eq!(overdue(38, &[5], true), [0; 0]);
    }
}
