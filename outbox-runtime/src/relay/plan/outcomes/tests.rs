use uuid::Uuid;

use super::*;
use crate::db::RowId;
use crate::relay::plan::{Limits, Line, Partition, Partitions, Pattern};

/// A body that is only its topic.
impl Body for &str {
    fn topic(&self) -> &str {
        self
    }

    fn flaw(&self) -> Option<&str> {
        self.is_empty().then_some("it has no topic")
    }
}

/// Sends one event of each topic, each of its own key, and gives the topics that reached the broker.
fn send(
    topics: &[&'static str],
    answer: &PublishResult,
    now: Instant,
) -> (OutcomeTracker, Vec<&'static str>) {
    let allowed = vec![Pattern::parse("audit.*").unwrap()];
    let mut tracker = OutcomeTracker::new(
        Topics::new(allowed, Duration::from_secs(9)),
        Backoff::RECONNECT,
    );
    let (mut window, mut sent) = (Window::new(Limits::DEFAULT), Vec::new());
    window.own(Partitions::ALL);
    for (row, &body) in (1..).zip(topics) {
        let key = Arc::new(Key {
            aggregate_id: format!("{row}"),
            ..Key::default()
        });
        let event = EventRef {
            row: RowId(row),
            event_id: Uuid::new_v4(),
        };
        window.admit(
            Item {
                key,
                event,
                partition: Partition::of(0),
                size: 1,
                attempts: None,
                body,
            },
            None,
        );
        let item = window.take(Line::Fresh).unwrap();
        if let Some(item) = tracker.screen(item, &mut window, now) {
            sent.push(item.body);
            tracker.record(item, answer.clone(), &mut window, now);
        }
    }
    (tracker, sent)
}

#[test]
fn an_unrouted_topic_is_tried_once_for_all_its_keys_unless_it_is_allowed() {
    let (mut tracker, sent) = send(
        &["order.paid", "order.paid", "audit.seen"],
        &PublishResult::Unrouted,
        Instant::now(),
    );
    assert_eq!(sent, ["order.paid", "audit.seen"]);
    assert_eq!(tracker.newly_unrouted.len(), 1);
    let outcomes = tracker.take();
    assert_eq!(outcomes.holds.values().flatten().count(), 2);
    assert_eq!(outcomes.confirmed.len(), 1);
}

#[test]
fn a_flawed_event_is_held_without_being_sent_and_outcomes_wait_to_be_stored_together() {
    let now = Instant::now();
    let (mut tracker, sent) = send(&["", "order.paid"], &PublishResult::Confirmed, now);
    assert_eq!(sent, ["order.paid"]);
    assert_eq!(tracker.due(), Some(now + LONGEST_WAIT));
    let hold = tracker.take().holds.into_keys().next().unwrap();
    assert_eq!(
        (hold.cause, hold.attempts, &*hold.reason),
        (HoldCause::Refused, 1, "it has no topic")
    );
    assert_eq!(tracker.due(), None);
}
