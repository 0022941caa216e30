//! What is particular to NATS. The conformance suite, the clusters and the fault run have the rest.

mod connecting;
mod groups;
mod publishing;

use outbox_core::Outbox;
use outbox_runtime::{Admin, HeldKey};
use outbox_tests::{Engine, TestNats, eventually_equals};

use crate::consuming::Bench;

async fn bench() -> (Bench, TestNats) {
    let bench = Bench::nats(Engine::Postgres).await;
    let nats = TestNats::on(bench.nats.as_ref().unwrap()).await;
    (bench, nats)
}

/// Waits until the producer holds this many keys, and gives them in the order of their ids.
async fn held(bench: &Bench, count: usize) -> Vec<HeldKey> {
    let admin = Admin::new(&Outbox::new(bench.producer.connect().await));
    let keys = async || admin.held(&Default::default()).await.unwrap().keys;
    eventually_equals("the held keys", count, async || keys().await.len()).await;
    let mut keys = keys().await;
    keys.sort_by(|one, other| one.aggregate_id.cmp(&other.aggregate_id));
    keys
}

#[track_caller]
fn assert_says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{text}");
}
