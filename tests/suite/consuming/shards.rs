//! A group on RabbitMQ whose instances share its shards.

use outbox_runtime::{Consumer, Part};
use outbox_tests::{
    Backlog, EXCHANGE, Engine, Proxy, eventually, eventually_equals, local_tests, tier_tests,
};

use super::handlers::{self, Act, Script};
use super::{Bench, GROUP};

tier_tests!(brokers [Postgres, Mysql, Sqlite]: instances_share_the_shards_and_take_over_from_each_other);
tier_tests!(brokers:
    the_number_changes_under_load_and_instances_that_disagree_follow_the_last,
    the_old_queues_are_read_to_their_end_before_the_new_ones,
    a_message_with_no_partition_arrives_and_health_names_its_source,
    a_new_database_finds_the_shards_that_the_broker_has,
    a_group_with_shards_is_declared_inspected_audited_and_removed,
);
local_tests!(a_number_of_shards_out_of_range_is_refused);

/// A bench whose group has no queue yet.
async fn bench(engine: Engine) -> Bench {
    let bench = Bench::rabbitmq(engine).await;
    bench.broker.remove_group(GROUP).await.unwrap();
    bench
}

async fn wait_for_shards(bench: &Bench, count: u64) {
    eventually_equals(
        "the shards, the unread ones and the next number",
        (count, 0, None),
        async || {
            let group = bench.admin().status().await.unwrap().groups.remove(0);
            (group.shards, group.unread_shards, group.next_shards)
        },
    )
    .await;
}

/// Waits until the instances have this many shards each, from the most to the fewest.
async fn wait_for_shares(bench: &Bench, shares: &[i64]) {
    let select = "SELECT COUNT(*) FROM outbox_shards WHERE instance IS NOT NULL GROUP BY instance ORDER BY 1 DESC";
    eventually_equals("the shares", shares, async || {
        bench.db.column::<i64>(select).await
    })
    .await;
}

async fn queues(bench: &Bench) -> Vec<String> {
    let queues = bench
        .rabbit
        .as_ref()
        .unwrap()
        .api("GET", "queues/{vhost}", None)
        .await;
    let names = queues
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap());
    let mut names = Vec::from_iter(
        names
            .filter_map(|name| name.strip_prefix(GROUP))
            .map(str::to_owned),
    );
    names.sort();
    names
}

async fn send(bench: &Bench, keys: usize, numbers: std::ops::RangeInclusive<usize>) {
    Backlog {
        numbers,
        ..Backlog::new(keys, 0)
    }
    .insert(&bench.producer)
    .await;
}

async fn instances_share_the_shards_and_take_over_from_each_other(engine: Engine) {
    let bench = bench(engine).await;
    let link = Proxy::to(bench.rabbit.as_ref().unwrap().url()).await;
    let through_link = outbox_runtime::Broker::connect(link.url()).await.unwrap();
    let (scripts, mut instances) = ([(); 3].map(|()| Script::default()), Vec::<Consumer>::new());
    for (script, broker) in scripts
        .iter()
        .zip([&through_link, &bench.broker, &bench.broker])
    {
        let group = bench.builder_on(broker).state(script.clone()).shards(5);
        instances.push(group.start().await.unwrap());
    }
    wait_for_shares(&bench, &[2, 2, 1]).await;
    send(&bench, 30, 1..=3).await;
    bench.expect_backlog(30, 3).await;
    for script in &scripts {
        assert!((0..30).any(|key| !script.calls(&format!("k{key}1")).is_empty()));
    }

    // One keeps its database and loses the broker, and then another stops.
    send(&bench, 30, 4..=6).await;
    link.refuse();
    link.cut();
    wait_for_shares(&bench, &[3, 2]).await;
    send(&bench, 30, 7..=9).await;
    instances.pop().unwrap().shutdown().await.unwrap();
    bench.expect_backlog(30, 9).await;
    wait_for_shares(&bench, &[5]).await;
    assert!(instances[1].health().is_ok());
    link.restore();
    wait_for_shares(&bench, &[3, 2]).await;
}

async fn the_number_changes_under_load_and_instances_that_disagree_follow_the_last() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let (mut instances, mut sent) = (vec![bench.consumer().await], 0);
    for count in [3, 1] {
        instances.push(bench.builder().shards(count).start().await.unwrap());
        eventually("the number has changed", async || {
            sent += 1;
            send(&bench, 4, sent..=sent).await;
            bench.admin().status().await.unwrap().groups[0].shards == count as u64
        })
        .await;
        sent += 1;
        send(&bench, 4, sent..=sent).await;
        bench.expect_backlog(4, sent).await;
        let left = match count {
            1 => vec!["", ".dead-letters"],
            _ => vec![
                ".dead-letters",
                ".shard-0-of-3",
                ".shard-1-of-3",
                ".shard-2-of-3",
                ".shards",
            ],
        };
        eventually_equals("the queues", left, async || queues(&bench).await).await;
    }
    assert!(instances.iter().all(|instance| instance.health().is_ok()));
}

async fn the_old_queues_are_read_to_their_end_before_the_new_ones() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    bench.script.set("k01", Act::Stall);
    send(&bench, 3, 1..=2).await;
    bench.wait_until_published().await;
    let group = bench.builder().handler_timeout(outbox_tests::PATIENCE * 3);
    let _consumer = group.shards(2).start().await.unwrap();
    let filling = "outbox_groups WHERE next_shards = 2 AND resharded_at IS NOT NULL";
    eventually_equals("the new queues are bound", 1, async || {
        bench.db.count(filling).await
    })
    .await;
    send(&bench, 3, 3..=4).await;
    bench.expect("k2", &["k21", "k22", "k23", "k24"]).await;
    let group = bench.admin().status().await.unwrap().groups.remove(0);
    assert_eq!((group.shards, group.next_shards), (1, Some(2)));

    bench.script.clear("k01");
    wait_for_shards(&bench, 2).await;
    send(&bench, 3, 5..=5).await;
    bench.expect_backlog(3, 5).await;
}

async fn a_message_with_no_partition_arrives_and_health_names_its_source() {
    let bench = bench(Engine::Postgres).await;
    let consumer = bench.builder().shards(4).start().await.unwrap();
    let mut headers = lapin::types::FieldTable::default();
    let attributes = [
        ("id", "7"),
        ("source", "legacy"),
        ("type", "Changed"),
        ("aggregatetype", "Order"),
        ("subject", "a"),
    ];
    for (name, value) in attributes {
        headers.insert(
            format!("cloudEvents_{name}").into(),
            lapin::types::AMQPValue::LongString(value.into()),
        );
    }
    let properties = lapin::BasicProperties::default().with_headers(headers);
    let rabbit = bench.rabbit.as_ref().unwrap();
    rabbit
        .publish(EXCHANGE, "order.changed", properties, br#"{"n":1}"#)
        .await;

    bench.expect("a", &["a1"]).await;
    let problem = consumer.health().problems()[0].clone();
    assert_eq!(problem.part, Part::Queue);
    assert!(
        problem.reason.contains(r#"a message from "legacy" lacks"#),
        "{problem:?}"
    );
}

async fn a_group_with_shards_is_declared_inspected_audited_and_removed() {
    let bench = bench(Engine::Postgres).await;
    let group = || bench.member().handlers(handlers::usual());
    group().shards(3).declare().await.unwrap();
    bench.broker.declare_group(GROUP, ["Order"]).await.unwrap();
    send(&bench, 12, 1..=1).await;
    let queue = async || {
        bench
            .broker
            .queue(GROUP)
            .await
            .unwrap()
            .map(|it| (it.depth, it.consumers))
    };
    eventually_equals("the sum of the queues", Some((12, 0)), queue).await;
    assert_eq!(
        bench.admin().status().await.unwrap().groups[0].unread_shards,
        3
    );

    let lost = "stock.shard-1-of-3";
    let channel = bench.rabbit.as_ref().unwrap().channel().await;
    let lost = channel
        .queue_purge(lost.into(), Default::default())
        .await
        .unwrap();
    assert!(lost > 0);
    let consumer = group().start().await.unwrap();
    let producer = outbox_core::Outbox::new(bench.producer.connect().await);
    eventually_equals("the audit", (u64::from(lost), 0), async || {
        let report = bench
            .admin()
            .audit(GROUP)
            .producer(&producer)
            .run(|_| {})
            .await
            .unwrap();
        (report.missing, report.unchecked)
    })
    .await;

    consumer.shutdown().await.unwrap();
    eventually_equals("it has left", Some((0, 0)), queue).await;
    bench.broker.remove_group(GROUP).await.unwrap();
    assert_eq!(queue().await, None);
    eventually_equals("the queues", [""; 0], async || queues(&bench).await).await;
}

async fn a_new_database_finds_the_shards_that_the_broker_has() {
    let bench = bench(Engine::Postgres).await;
    let unmigrated = outbox_tests::TestDb::new(Engine::Sqlite).await;
    let unmigrated = outbox_core::Outbox::new(unmigrated.connect().await);
    let early = Consumer::builder(GROUP, &unmigrated, &bench.broker).handlers(handlers::usual());
    early.shards(4).declare().await.unwrap();
    send(&bench, 6, 1..=2).await;
    bench.wait_until_published().await;

    // It names no number, and the broker is down at its first start.
    let link = Proxy::to(bench.rabbit.as_ref().unwrap().url()).await;
    link.refuse();
    let through_link = outbox_runtime::Broker::connect(link.url()).await.unwrap();
    let _consumer = bench.builder_on(&through_link).start().await.unwrap();
    link.restore();
    bench.expect_backlog(6, 2).await;
    wait_for_shards(&bench, 4).await;
}

async fn a_number_of_shards_out_of_range_is_refused() {
    let bench = Bench::local(Engine::Sqlite).await;
    for count in [0, 33, 256] {
        let refusal = bench
            .builder()
            .shards(count)
            .start()
            .await
            .unwrap_err()
            .to_string();
        assert!(
            refusal.contains("the number of shards") && refusal.contains("from 1 to 32"),
            "{refusal}"
        );
    }
}
