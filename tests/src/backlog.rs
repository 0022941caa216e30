//! Numbered events, inserted as another program would, and the check of their arrival.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::{Received, TestDb};

/// The default exchange.
pub const EXCHANGE: &str = "outbox.events";

/// Events for the keys `k0`, `k1` and so on. Each payload is `{"n":N}`, counting within its key.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// `Order` by default. The event type is `Changed`, so the topic is `order.changed`.
    pub aggregate: &'static str,
    /// How many keys.
    pub keys: usize,
    /// The numbers of each key's events.
    pub numbers: RangeInclusive<usize>,
    /// How many events of a key come in a row. Reordering shows best among neighbours.
    pub burst: usize,
    /// Spaces at the end of each payload.
    pub padding: usize,
}

impl Backlog {
    /// The numbers from 1 to `per_key` for each key, in bursts of 5.
    pub fn new(keys: usize, per_key: usize) -> Self {
        Self {
            aggregate: "Order",
            keys,
            numbers: 1..=per_key,
            burst: 5,
            padding: 0,
        }
    }

    /// The INSERT statements, each of at most 2,000 rows or about 2 MB.
    pub fn statements(&self) -> Vec<String> {
        let (numbers, padding) = (
            self.numbers.clone().collect::<Vec<_>>(),
            " ".repeat(self.padding),
        );
        let mut rows = Vec::new();
        for burst in numbers.chunks(self.burst) {
            for key in 0..self.keys {
                let row = |n| {
                    format!(
                        "('{}', 'k{key}', 'Changed', '{{\"n\":{n}}}{padding}')",
                        self.aggregate
                    )
                };
                rows.extend(burst.iter().map(row));
            }
        }
        let insert =
            "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES";
        let chunks = rows.chunks((2_000_000 / (self.padding + 1)).clamp(1, 2000));
        chunks
            .map(|rows| format!("{insert} {}", rows.join(", ")))
            .collect()
    }

    /// Commits the events. No relay is woken.
    pub async fn insert(&self, db: &TestDb) {
        for statement in self.statements() {
            db.execute(&statement).await;
        }
    }
}

/// Asserts that there are `keys` keys, that each one's events first arrived as 1 to `per_key`, and
/// that a resent event kept its id. Gives the number of duplicates.
pub fn assert_each_key_in_order(received: &[Received], keys: usize, per_key: usize) -> usize {
    let mut ids = BTreeMap::<_, Vec<&str>>::new();
    for message in received {
        let key =
            ["cloudEvents_aggregatetype", "cloudEvents_subject"].map(|name| message.header(name));
        let number = message.json()["n"].as_u64().expect("a numbered event") as usize;
        let ids = ids.entry(key.clone()).or_default();
        match ids.get(number - 1) {
            Some(first) => assert_eq!(*first, message.id(), "{key:?} {number} came with a new id"),
            None => {
                assert_eq!(number, ids.len() + 1, "{key:?} is out of order");
                ids.push(message.id());
            }
        }
    }
    assert_eq!(ids.len(), keys, "the number of keys that arrived");
    for (key, ids) in &ids {
        assert_eq!(
            ids.len(),
            per_key,
            "the number of events of {key:?} that arrived"
        );
    }
    received.len() - keys * per_key
}
