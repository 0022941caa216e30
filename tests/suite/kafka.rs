//! What is particular to Kafka. The tests that every broker must pass are in `consuming::brokers`.

mod addresses;
mod groups;
mod producing;
mod topics;

use outbox_core::Outbox;
use outbox_runtime::{Broker, Relay};
use outbox_tests::{Engine, TestDb, TestKafka, eventually_equals};

use crate::operating::migrated;

/// A producer with a running relay.
struct Source {
    db: TestDb,
    outbox: Outbox,
    relay: Relay,
}

impl Source {
    async fn to(url: &str) -> Self {
        let (db, outbox) = migrated(Engine::Sqlite, "orders").await;
        let broker = Broker::connect(url).await.unwrap();
        let relay =
            Relay::builder(&outbox, &broker).poll_interval(std::time::Duration::from_millis(20));
        let relay = relay.start().await.unwrap();
        Self { db, outbox, relay }
    }

    async fn wait_for_pending(&self, count: i64) {
        let pending = async || {
            self.db
                .count("outbox_events WHERE published_at IS NULL")
                .await
        };
        eventually_equals("the pending events", count, pending).await;
    }
}

/// Asserts that each key's events of a [`Backlog`](outbox_tests::Backlog) first arrived in order,
/// and gives the number of duplicates.
pub async fn assert_in_order(
    kafka: &TestKafka,
    aggregate: &str,
    keys: usize,
    per_key: u64,
) -> usize {
    let (records, mut last) = (
        kafka.read(aggregate).await,
        std::collections::BTreeMap::new(),
    );
    for record in &records {
        let payload: serde_json::Value = serde_json::from_str(&record.payload).unwrap();
        let (number, last) = (
            payload["n"].as_u64().unwrap(),
            last.entry(&record.key).or_insert(0),
        );
        assert!(
            number <= *last + 1,
            "{}: {number} came after {last}",
            record.key
        );
        *last = number.max(*last);
    }
    assert_eq!(Vec::from_iter(last.into_values()), vec![per_key; keys]);
    records.len() - keys * per_key as usize
}
