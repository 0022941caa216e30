//! Groups as durable consumers: take-overs, trimming and shards.

use std::ops::RangeInclusive;

use futures_util::StreamExt;
use outbox_runtime::Broker;
use outbox_tests::{Backlog, PATIENCE, Proxy, TestNats, eventually, eventually_equals, tier_tests};
use serde_json::{Value, json};

use super::bench;
use crate::consuming::handlers::{Act, Script};
use crate::consuming::{Bench, GROUP};

tier_tests!(brokers:
    one_instance_reads_and_its_successor_first_takes_what_was_unacknowledged,
    messages_that_another_client_took_are_still_applied_in_order,
    the_stream_keeps_what_any_group_has_not_read,
    a_deleted_consumer_or_stream_is_made_again,
    instances_share_shards_whose_number_changes_under_load,
    a_slow_message_keeps_no_other_key_waiting,
    a_stopped_group_passes_over_nothing_after_the_stream_has_lost_its_end,
    a_consumer_whose_return_to_the_start_was_cut_short_is_made_by_the_next_group,
);

async fn send(bench: &Bench, keys: usize, numbers: RangeInclusive<usize>) {
    let backlog = Backlog::new(keys, 0);
    Backlog { numbers, ..backlog }.insert(&bench.producer).await;
}

async fn wait_for_depth(bench: &Bench, depth: u64) {
    let found = async || bench.broker.queue(GROUP).await.unwrap().unwrap().depth;
    eventually_equals("the depth", depth, found).await;
}

async fn one_instance_reads_and_its_successor_first_takes_what_was_unacknowledged() {
    let (bench, _) = bench().await;
    let link = Proxy::to(bench.nats.as_ref().unwrap().url()).await;
    let through_link = Broker::connect(link.url()).await.unwrap();
    let stalling = Script::default();
    stalling.set("k01", Act::Stall);
    let first = bench.builder_on(&through_link).state(stalling.clone());
    let _first = first.handler_timeout(PATIENCE).start().await.unwrap();
    send(&bench, 5, 1..=3).await;
    stalling.wait_for_calls("k01", 1).await;

    let _second = bench.consumer().await;
    send(&bench, 5, 4..=4).await;
    stalling.wait_for_calls("k44", 1).await;
    assert!(bench.script.calls("k44").is_empty());

    link.refuse();
    link.cut();
    send(&bench, 5, 5..=6).await;
    bench.script.wait_for_calls("k46", 1).await;
    stalling.clear("k01");
    bench.expect_backlog(5, 6).await;
    wait_for_depth(&bench, 0).await;
}

async fn messages_that_another_client_took_are_still_applied_in_order() {
    let (bench, nats) = bench().await;
    let take = async |count: usize| {
        let (subject, inbox) = (
            "$JS.API.CONSUMER.MSG.NEXT.OUTBOX_EVENTS.stock~order",
            nats.client.new_inbox(),
        );
        let taken = nats.client.subscribe(inbox.clone()).await.unwrap();
        let request = json!({ "batch": count }).to_string();
        nats.client
            .publish_with_reply(subject, inbox, request.into())
            .await
            .unwrap();
        taken
    };
    send(&bench, 3, 1..=3).await;
    assert_eq!(take(7).await.take(7).count().await, 7);
    let _consumer = bench.consumer().await;
    bench.expect_backlog(3, 3).await;

    let mut beside = take(1000).await;
    send(&bench, 3, 4..=30).await;
    bench.expect_backlog(3, 30).await;
    assert!(beside.next().await.unwrap().reply.is_some());
    wait_for_depth(&bench, 0).await;
}

async fn the_stream_keeps_what_any_group_has_not_read() {
    let (bench, nats) = bench().await;
    bench
        .broker
        .declare_group("idle", ["Invoice"])
        .await
        .unwrap();
    let _consumer = bench.consumer().await;
    bench.send_all(&["a1", "a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    let invoice = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Invoice', 'i', 'Opened', '{}')";
    bench.producer.execute(invoice).await;
    bench.wait_until_published().await;
    bench.send_all(&["a3"]).await;
    bench.expect("a", &["a1", "a2", "a3"]).await;
    eventually_equals("what is stored", 2, async || nats.stored().await).await;
    assert_eq!(
        &*nats.message(3).await.subject,
        "outbox.events.invoice.opened"
    );

    assert_eq!(
        bench
            .broker
            .remove_group("idle")
            .await
            .unwrap()
            .unwrap()
            .depth,
        1
    );
    assert_eq!(
        nats.stream().await["config"]["subjects"],
        json!(["outbox.events.order.*"])
    );
    eventually_equals("all but the last is trimmed", 1, async || {
        nats.stored().await
    })
    .await;
}

async fn a_deleted_consumer_or_stream_is_made_again() {
    let (bench, nats) = bench().await;
    nats.api("CONSUMER.DELETE.{}.stock~order", Value::Null)
        .await;
    bench.send_all(&["a1"]).await;
    bench.wait_until_published().await;
    let _instances = (bench.consumer().await, bench.consumer().await);
    bench.expect("a", &["a1"]).await;

    nats.api("CONSUMER.DELETE.{}.stock~order", Value::Null)
        .await;
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    wait_for_depth(&bench, 0).await;

    nats.api("STREAM.DELETE.{}", Value::Null).await;
    bench.send_all(&["a3", "a4", "a5"]).await;
    bench.expect("a", &["a1", "a2", "a3", "a4", "a5"]).await;
}

/// As after a power cut, where the group's place reached the disk and the last two messages did not.
async fn a_stopped_group_passes_over_nothing_after_the_stream_has_lost_its_end() {
    let (bench, nats) = bench().await;
    let mut config = nats.api("CONSUMER.INFO.{}.stock~order", Value::Null).await["config"].take();
    config["opt_start_seq"] = 3.into();
    nats.api("CONSUMER.DELETE.{}.stock~order", Value::Null)
        .await;
    let ahead = json!({ "stream_name": TestNats::STREAM, "config": config });
    nats.api("CONSUMER.DURABLE.CREATE.{}.stock~order", ahead)
        .await;
    bench.nats.as_ref().unwrap().restart().await;
    bench.send_all(&["a1", "a2", "a3"]).await;
    eventually("the relay names the cause", async || {
        assert_eq!(nats.stored().await, 0);
        (bench.relay.health().to_string()).contains("has lost its last messages")
    })
    .await;

    // Any group mends it for all.
    let declared = bench.broker.declare_group("other", ["Invoice"]).await;
    declared.unwrap();
    bench.wait_until_published().await;
    let _consumer = bench.consumer().await;
    bench.expect("a", &["a1", "a2", "a3"]).await;
    wait_for_depth(&bench, 0).await;
}

async fn a_consumer_whose_return_to_the_start_was_cut_short_is_made_by_the_next_group() {
    let (bench, nats) = bench().await;
    let mut config = nats.api("CONSUMER.INFO.{}.stock~order", Value::Null).await["config"].take();
    (config["name"], config["durable_name"]) = ("stock~order~".into(), "stock~order~".into());
    let stand_in = json!({ "stream_name": TestNats::STREAM, "config": config });
    nats.api("CONSUMER.DURABLE.CREATE.{}.stock~order~", stand_in)
        .await;
    nats.api("CONSUMER.DELETE.{}.stock~order", Value::Null)
        .await;

    let declared = bench.broker.declare_group("other", ["Order"]).await;
    declared.unwrap();
    assert_eq!(nats.consumers().await, ["other~order", "stock~order"]);
}

async fn instances_share_shards_whose_number_changes_under_load() {
    let (bench, nats) = bench().await;
    let (_first, other, mut sent) = (bench.consumer().await, Script::default(), 0);
    let second = bench.builder().state(other.clone()).shards(3);
    let second = second.start().await.unwrap();
    eventually("both instances read shards", async || {
        sent += 1;
        send(&bench, 8, sent..=sent).await;
        bench.expect_backlog(8, sent).await;
        let has_read =
            |script: &Script| (0..8).any(|key| !script.calls(&format!("k{key}{sent}")).is_empty());
        has_read(&bench.script) && has_read(&other)
    })
    .await;
    let shards = [0, 1, 2].map(|shard| format!("stock~order~{shard}-of-3"));
    eventually_equals("the consumers", shards, async || nats.consumers().await).await;

    second.shutdown().await.unwrap();
    send(&bench, 8, sent + 1..=sent + 2).await;
    bench.expect_backlog(8, sent + 2).await;
    wait_for_depth(&bench, 0).await;
    let audit = bench.library_audit().await;
    eventually("the audit is complete", async || {
        audit.run(|_| {}).await.unwrap().is_complete()
    })
    .await;
}

async fn a_slow_message_keeps_no_other_key_waiting() {
    let (bench, _) = bench().await;
    bench.script.set("a1", Act::Stall);
    let _consumer = bench
        .builder()
        .handler_timeout(PATIENCE * 2)
        .start()
        .await
        .unwrap();
    bench.send_all(&["a1"]).await;
    bench.script.wait_for_calls("a1", 1).await;
    // More than the prefetch.
    send(&bench, 110, 1..=3).await;
    eventually_equals("the effects", 330, async || bench.db.count("effects").await).await;
    wait_for_depth(&bench, 331).await;

    bench.script.clear("a1");
    wait_for_depth(&bench, 0).await;
}
