//! A consumer whose database or broker goes away.

use outbox_core::Outbox;
use outbox_runtime::{Broker, Consumer, Part};
use outbox_tests::{
    Backlog, EXCHANGE, Engine, Logs, Proxy, connect, engine_tests, eventually, tier_tests,
};

use super::handlers::{self, Act};
use super::{Bench, GROUP};
use crate::writing::pools::make_read_only;

engine_tests!([Postgres, Mysql]:
    an_outage_of_the_database_uses_no_attempt_and_logs_two_lines,
    a_commit_whose_answer_is_lost_takes_effect_once,
    a_connection_that_only_reads_costs_no_attempt,
);
tier_tests!(brokers:
    a_standby_takes_over_from_an_instance_that_has_lost_its_database,
    a_member_on_kafka_takes_over_from_one_that_has_lost_its_database,
);
tier_tests!(faults:
    a_consumer_that_starts_with_no_broker_or_loses_it_keeps_the_order,
    a_deleted_queue_or_exchange_is_declared_again,
);

/// One failed attempt would make a message dead.
async fn strict(bench: &Bench, outbox: &Outbox, broker: &Broker) -> Consumer {
    let consumer = Consumer::builder(GROUP, outbox, broker)
        .handlers(handlers::usual())
        .state(bench.script.clone())
        .max_attempts(1);
    consumer.start().await.unwrap()
}

async fn wait_for_trouble(consumer: &Consumer, part: Part) {
    let names_it = async || {
        consumer
            .health()
            .problems()
            .iter()
            .any(|found| found.part == part)
    };
    eventually(&format!("health names the {part}"), names_it).await;
}

async fn an_outage_of_the_database_uses_no_attempt_and_logs_two_lines(engine: Engine) {
    let bench = Bench::local(engine).await;
    let link = Proxy::to(bench.db.url()).await;
    let outbox = Outbox::new(connect(link.url(), 8).await);
    let consumer = strict(&bench, &outbox, &bench.broker).await;
    bench.script.set("a1", Act::Stall);
    bench.send_all(&["a1", "a2"]).await;
    bench.script.wait_for_calls("a1", 1).await;

    link.refuse();
    bench.script.clear("a1");
    wait_for_trouble(&consumer, Part::Database).await;
    let tries = link.connections();
    eventually("it tries again", async || link.connections() > tries + 4).await;
    link.restore();

    bench.expect("a", &["a1", "a2"]).await;
    eventually("it is healthy", async || consumer.health().is_ok()).await;
    for line in [
        "stock is waiting for the database",
        "stock has the database back",
    ] {
        assert_eq!(Logs::capture().containing(line).len(), 1, "{line}");
    }
}

async fn a_commit_whose_answer_is_lost_takes_effect_once(engine: Engine) {
    let bench = Bench::local(engine).await;
    let link = Proxy::to(bench.db.url()).await;
    let outbox = Outbox::new(connect(link.url(), 8).await);
    let _consumer = strict(&bench, &outbox, &bench.broker).await;
    bench.script.set("a1", Act::Stall);
    bench.send_all(&["a1", "a2"]).await;
    bench.script.wait_for_calls("a1", 1).await;

    link.cut_after("COMMIT");
    bench.script.clear("a1");
    link.wait_for_match().await;
    bench.expect("a", &["a1", "a2"]).await;
    assert_eq!(bench.script.calls("a1").len(), 1);
}

async fn a_consumer_that_starts_with_no_broker_or_loses_it_keeps_the_order() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let link = Proxy::to(bench.rabbit.as_ref().unwrap().url()).await;
    link.refuse();
    let broker = Broker::connect(link.url()).await.unwrap();
    let consumer = strict(&bench, &bench.outbox, &broker).await;
    wait_for_trouble(&consumer, Part::Broker).await;
    bench.script.set("k35", Act::Stall);
    Backlog::new(10, 30).insert(&bench.producer).await;
    link.restore();

    bench.script.wait_for_calls("k35", 1).await;
    link.strand();
    bench.script.clear("k35");
    wait_for_trouble(&consumer, Part::Broker).await;
    link.cut();
    bench.expect_backlog(10, 30).await;
    eventually("it is healthy", async || consumer.health().is_ok()).await;
}

async fn a_deleted_queue_or_exchange_is_declared_again() {
    let bench = Bench::rabbitmq(Engine::Postgres).await;
    let (_consumer, rabbit) = (bench.consumer().await, bench.rabbit.as_ref().unwrap());
    rabbit.delete_queue(GROUP).await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;

    rabbit.delete_exchange(EXCHANGE).await;
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
}

async fn a_connection_that_only_reads_costs_no_attempt(engine: Engine) {
    let bench = Bench::local(engine).await;
    let outbox = Outbox::new(bench.db.pool(1).await);
    let _consumer = strict(&bench, &outbox, &bench.broker).await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;

    make_read_only(outbox.db(), engine).await;
    bench.send_all(&["a2"]).await;

    bench.expect("a", &["a1", "a2"]).await;
}

async fn a_standby_takes_over_from_an_instance_that_has_lost_its_database() {
    another_takes_over(Bench::rabbitmq(Engine::Postgres).await).await;
}

async fn a_member_on_kafka_takes_over_from_one_that_has_lost_its_database() {
    another_takes_over(Bench::kafka(Engine::Postgres).await).await;
}

async fn another_takes_over(bench: Bench) {
    let link = Proxy::to(bench.db.url()).await;
    let outbox = Outbox::new(connect(link.url(), 8).await);
    let first = strict(&bench, &outbox, &bench.broker).await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    let second = strict(&bench, &bench.outbox, &bench.broker).await;

    link.refuse();
    Backlog::new(20, 5).insert(&bench.producer).await;
    eventually("all take effect", async || {
        bench.db.count("effects").await > 100
    })
    .await;
    bench.expect_backlog(20, 5).await;

    link.restore();
    second.shutdown().await.unwrap();
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    eventually("it is healthy", async || first.health().is_ok()).await;
}
