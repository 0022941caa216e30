//! PostgreSQL fails over to a synchronous standby, under a relay and a consumer that go on.

use std::convert::identity;
use std::time::Duration;

use outbox_runtime::{Broker, Consumer, RelayBuilder};
use outbox_tests::{
    Engine, Logs, Server, TestDb, TestRabbit, assert_each_key_in_order, eventually,
    eventually_equals, tier_tests,
};
use sea_orm::ConnectionTrait;

use crate::consuming::handlers::{self, Script};
use crate::relaying::{Bench, QUEUE, recovery};

tier_tests!(faults: under_polling, under_cdc);

async fn under_polling() {
    fail_over(identity, 0).await;
}

async fn under_cdc() {
    fail_over(RelayBuilder::cdc, 1).await;
}

async fn fail_over(mode: fn(RelayBuilder) -> RelayBuilder, slots: usize) {
    let server = Server::start(Engine::Postgres).await;
    let bench = Bench::on(TestDb::on(&server).await, TestRabbit::new().await).await;
    handlers::create_effects(&bench.db).await;
    server.standby().await;
    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    let group = Consumer::builder("stock", &bench.outbox, &broker).handlers(handlers::usual());
    let consumer = group
        .state(Script::default())
        .max_attempts(1)
        .start()
        .await
        .unwrap();
    let relay = mode(bench.builder().await).allow_unrouted("stock.#");
    let relay = relay.start().await.unwrap();
    let followed = async || {
        Logs::capture()
            .containing("follows the database's log")
            .len()
    };
    eventually_equals("the log's readers", slots, &followed).await;
    bench.write(10, 1..=5).await;
    bench.wait_for_pending(0).await;
    bench.write(10, 6..=20).await;

    // This commit is in the primary's log, and never reaches the standby.
    let pool = bench.db.pool(1).await;
    server.stop_standby().await;
    let doomed = tokio::spawn(async move {
        let insert = r#"INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload)
                        VALUES ('Order', 'ghost', 'Changed', '{"n":1}')"#;
        pool.execute_unprepared(insert).await
    });
    let waiting = "pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%ghost%'";
    eventually("the commit waits", async || {
        bench.db.count(waiting).await == 1
    })
    .await;
    let logged: String = bench
        .db
        .scalar("SELECT pg_current_wal_flush_lsn()::text")
        .await;
    let read = format!("pg_stat_replication WHERE sent_lsn >= '{logged}'");
    eventually("the log's readers have it", async || {
        bench.db.count(&read).await as usize == slots
    })
    .await;
    // Two polls, in which nothing may happen.
    tokio::time::sleep(Duration::from_secs(2)).await;
    server.fail_over().await;
    doomed.await.unwrap().unwrap_err();

    bench.write(10, 21..=25).await;
    eventually("all take effect", async || {
        bench.db.count("effects").await >= 250
    })
    .await;
    bench.wait_for_pending(0).await;
    for key in 0..10 {
        let names = format!("SELECT name FROM effects WHERE order_id = 'k{key}' ORDER BY seq");
        let in_order = Vec::from_iter((1..=25).map(|n| format!("k{key}{n}")));
        assert_eq!(bench.db.column::<String>(&names).await, in_order);
    }
    assert_each_key_in_order(&bench.rabbit.drain(QUEUE).await, 10, 25);
    recovery(&relay).await;
    eventually("the consumer is healthy", async || {
        consumer.health().is_ok()
    })
    .await;
    eventually("the log is followed again", async || {
        followed().await >= 2 * slots
    })
    .await;
}
