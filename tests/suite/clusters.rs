//! Brokers of three nodes, harmed while events flow.

use std::cell::Cell;
use std::time::Duration;

use outbox_tests::{
    Backlog, Cluster, Engine, Server, ServerKind, TestDb, TestKafka, TestNats, TestRabbit,
    eventually, eventually_equals, tier_tests,
};
use tokio::sync::Mutex;

use crate::consuming::{Bench, GROUP};

tier_tests!(faults:
    rabbitmq_survives_a_killed_leader_restarts_and_a_pause,
    kafka_survives_a_killed_leader_restarts_and_a_pause,
    nats_survives_a_killed_leader_restarts_and_a_pause,
    a_kafka_partition_with_no_leader_holds_only_its_keys,
);

const KEYS: usize = 8;

/// Nine nodes at once would starve every other test.
static TURN: Mutex<()> = Mutex::const_new(());

/// Harms the cluster in each way while a writer goes on, and then checks every effect.
async fn survive(bench: &Bench, cluster: &Cluster, leader: &Server) {
    let _instances = (bench.consumer().await, bench.consumer().await);
    let (written, is_over) = (Cell::new(0), Cell::new(false));
    let write = async {
        while !is_over.get() {
            let next = written.get() + 1;
            let backlog = Backlog {
                numbers: next..=next,
                ..Backlog::new(KEYS, 0)
            };
            backlog.insert(&bench.producer).await;
            written.set(next);
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
    };
    let flows = async |when: &str| {
        let goal = ((written.get() + 2) * KEYS) as i64;
        let is_reached = async || bench.db.count("effects").await >= goal;
        eventually(&format!("events flow {when}"), is_reached).await;
    };
    let harm = async {
        flows("at first").await;
        leader.kill().await;
        flows("without the leader").await;
        leader.restart().await;
        for node in &cluster.nodes {
            flows("before a restart").await;
            node.stop().await;
            node.restart().await;
        }
        flows("after the restarts").await;
        cluster.nodes[0].pause().await;
        flows("beside a paused node").await;
        cluster.nodes[0].resume().await;
        flows("after the pause").await;
        is_over.set(true);
    };
    tokio::join!(write, harm);
    bench.expect_backlog(KEYS, written.get()).await;
}

async fn rabbitmq_survives_a_killed_leader_restarts_and_a_pause() {
    let _turn = TURN.lock().await;
    let cluster = Cluster::start(ServerKind::Rabbitmq).await;
    let rabbit = TestRabbit::on(&cluster.nodes[0]).await;
    let url = cluster.spread(rabbit.url());
    let bench = Bench::at(TestDb::new(Engine::Postgres).await, &url).await;
    let mut leader = None;
    eventually("the queue has a leader and three members", async || {
        let path = format!("queues/{{vhost}}/{GROUP}");
        let queue = rabbit.api("GET", &path, None).await;
        leader = queue["leader"]
            .as_str()
            .and_then(|name| cluster.named(name));
        leader.is_some()
            && queue["online"]
                .as_array()
                .is_some_and(|nodes| nodes.len() == 3)
    })
    .await;

    survive(&bench, &cluster, leader.unwrap()).await;
}

async fn kafka_survives_a_killed_leader_restarts_and_a_pause() {
    let _turn = TURN.lock().await;
    let cluster = Cluster::start(ServerKind::Kafka).await;
    let kafka = TestKafka::on(&cluster.nodes[0]);
    let url = cluster.spread(kafka.url());
    let bench = Bench::at(TestDb::new(Engine::Postgres).await, &url).await;
    assert_eq!(kafka.replicas("Order"), Some(3));

    let leader = kafka.leaders("Order")[0].unwrap();
    survive(&bench, &cluster, &cluster.nodes[leader]).await;
}

async fn nats_survives_a_killed_leader_restarts_and_a_pause() {
    let cluster = Cluster::start(ServerKind::Nats).await;
    let url = cluster.spread(cluster.nodes[0].url());
    let bench = Bench::at(TestDb::new(Engine::Postgres).await, &url).await;
    let stream = TestNats::on(&cluster.nodes[0]).await.stream().await;
    assert_eq!(stream["config"]["num_replicas"], 3);

    let leader = cluster.named(stream["cluster"]["leader"].as_str().unwrap());
    survive(&bench, &cluster, leader.unwrap()).await;
}

async fn a_kafka_partition_with_no_leader_holds_only_its_keys() {
    let _turn = TURN.lock().await;
    let cluster = Cluster::start(ServerKind::Kafka).await;
    let kafka = TestKafka::on(&cluster.nodes[0]);
    kafka.create("Order", 3).await;
    let url = cluster.spread(kafka.url());
    let bench = Bench::at(TestDb::new(Engine::Postgres).await, &url).await;
    let write = async |numbers| {
        let backlog = Backlog::new(30, 0);
        Backlog { numbers, ..backlog }.insert(&bench.producer).await;
    };
    write(1..=1).await;
    bench.wait_until_published().await;
    let lost = kafka
        .leaders("Order")
        .iter()
        .position(|node| *node == Some(2));
    let records = kafka.read("Order").await.into_iter();
    let orphans = records.filter(|record| Some(record.partition as usize) == lost);
    let mut orphans = Vec::from_iter(orphans.map(|record| record.key));
    orphans.sort();
    assert!((1..30).contains(&orphans.len()));

    cluster.nodes[2].kill().await;
    for number in 2..=3 {
        write(number..=number).await;
        let keys =
            "SELECT DISTINCT aggregate_id FROM outbox_events WHERE published_at IS NULL ORDER BY 1";
        let pending = async || bench.producer.column::<String>(keys).await;
        eventually_equals("the keys that wait", orphans.clone(), pending).await;
        let held = async || bench.producer.count("outbox_held_keys").await as usize;
        eventually_equals("the held keys", orphans.len(), held).await;
    }

    cluster.nodes[2].restart().await;
    let _consumer = bench.consumer().await;
    bench.expect_backlog(30, 3).await;
}
