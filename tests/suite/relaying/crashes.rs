//! Servers that are killed, and a broker that is short of memory.

use std::time::Duration;

use outbox_core::Outbox;
use outbox_runtime::{Broker, Part, Relay};
use outbox_tests::{
    Engine, Proxy, Server, ServerKind, TestDb, TestRabbit, eventually, soon, tier_tests,
};

use super::{Bench, EXCHANGE, QUEUE, logged, problem, recovery};

tier_tests!(faults [Postgres, Mysql]: three_kills_of_the_database_lose_nothing);
tier_tests!(faults:
    three_kills_of_the_broker_lose_nothing,
    a_memory_alarm_is_named_and_waited_out
);

const KEYS: usize = 100;

/// Kills the server three times, each in the midst of a backlog, during 10,000 events.
async fn kill_three_times(bench: &Bench, server: &Server, part: Part) {
    let link = Proxy::to(bench.rabbit.url()).await;
    let mut options = sea_orm::ConnectOptions::new(bench.db.url());
    // The pool hides a refused connection for this long.
    options
        .acquire_timeout(Duration::from_secs(2))
        .sqlx_logging(false);
    let outbox = Outbox::new(sea_orm::Database::connect(options).await.unwrap());
    let builder = Relay::builder(&outbox, &Broker::connect(link.url()).await.unwrap());
    let builder = builder.backoff(Duration::from_millis(50), Duration::from_millis(200));
    let relay = builder.start().await.unwrap();

    for done in [0, 30, 60] {
        link.slow(Duration::from_millis(30));
        bench.write(KEYS, done + 1..=done + 30).await;
        bench.wait_for_published(KEYS * (done + 2)).await;
        server.kill().await;
        problem(&relay, part).await;
        link.restore();
        server.restart().await;
        // As a consumer does: RabbitMQ 3.10 can forget a binding made just before it is killed.
        bench.rabbit.bind(QUEUE, EXCHANGE, "order.#").await;
        recovery(&relay).await;
    }
    bench.write(KEYS, 91..=100).await;
    bench.all_arrive(KEYS, 100).await;
    relay.shutdown().await.unwrap();
}

async fn three_kills_of_the_database_lose_nothing(engine: Engine) {
    let server = Server::start(engine).await;
    let bench = Bench::on(TestDb::on(&server).await, TestRabbit::new().await).await;
    kill_three_times(&bench, &server, Part::Database).await;
}

async fn three_kills_of_the_broker_lose_nothing() {
    let server = Server::start(ServerKind::Rabbitmq).await;
    let db = TestDb::new(Engine::Postgres).await;
    let bench = Bench::on(db, TestRabbit::on(&server).await).await;
    kill_three_times(&bench, &server, Part::Broker).await;
}

async fn a_memory_alarm_is_named_and_waited_out() {
    let server = Server::start(ServerKind::Rabbitmq).await;
    let db = TestDb::new(Engine::Postgres).await;
    let bench = Bench::on(db, TestRabbit::on(&server).await).await;
    let builder = bench
        .builder()
        .await
        .shutdown_grace(Duration::from_millis(100));
    let first = builder.start().await.unwrap();

    server.raise_memory_alarm().await;
    bench.write(20, 1..=10).await;
    let reason = problem(&first, Part::Broker).await;
    assert!(
        reason.contains("alarm") && reason.contains("memory"),
        "{reason}"
    );
    soon("the relay stops", first.shutdown()).await.unwrap();

    // One that starts during the alarm keeps its connection past the deadline of a confirm.
    let link = Proxy::to(bench.rabbit.url()).await;
    let second = bench.builder_to(link.url()).await.start().await.unwrap();
    problem(&second, Part::Broker).await;
    let connections = link.connections();
    eventually("the alarm has lasted", async || {
        (chrono::Utc::now() - second.health().problems()[0].since).num_seconds() > 10
    })
    .await;
    assert!(bench.pending().await > 0);
    assert_eq!(bench.db.count("outbox_held_keys").await, 0);

    server.clear_memory_alarm().await;
    bench.all_arrive(20, 10).await;
    recovery(&second).await;
    assert_eq!(link.connections(), connections);
    assert_eq!(logged(Part::Broker), (2, 1));
}
