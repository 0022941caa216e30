//! Behind PgBouncer in transaction mode, where each statement may get another session.

use outbox_core::Outbox;
use outbox_runtime::{Broker, Relay};
use outbox_tests::{
    Backlog, EXCHANGE, Engine, Logs, Server, TestDb, TestRabbit, assert_each_key_in_order, connect,
    tier_tests,
};

use super::{Bench, QUEUE};

tier_tests!(faults: relays_migrate_share_hold_and_hand_over_through_a_pooler);

async fn relays_migrate_share_hold_and_hand_over_through_a_pooler() {
    let db = TestDb::new(Engine::Postgres).await;
    let pooler = Server::pgbouncer(&db).await;
    let pooled = Outbox::new(connect(pooler.url(), 12).await);
    pooled.migrate().await.unwrap();
    let bench = Bench::on(db, TestRabbit::new().await).await;

    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    let start = async || {
        let builder = Relay::builder(&pooled, &broker);
        let lease = std::time::Duration::from_secs(3600);
        builder.lease(lease).start().await.unwrap()
    };
    let (first, _others) = (start().await, [start().await, start().await]);
    bench.wait_for_shares(3).await;
    let unrouted = Backlog {
        aggregate: "Invoice",
        ..Backlog::new(20, 30)
    };
    unrouted.insert(&bench.db).await;
    bench.write(100, 1..=20).await;
    // The notification lands in sessions that nobody listens on any more.
    pooled.waker().wake(pooled.database());
    bench.wait_for_held_keys(20).await;

    first.shutdown().await.unwrap();
    bench.write(100, 21..=30).await;
    bench.rabbit.bind(QUEUE, EXCHANGE, "invoice.#").await;
    assert_eq!(
        assert_each_key_in_order(&bench.arrivals().await, 120, 30),
        0
    );
    assert_eq!(Logs::capture().containing("is waiting for"), [""; 0]);

    // The relay's planner settings must not stay in a session that the application gets next.
    let leaked = "DO $$ BEGIN ASSERT current_setting('synchronous_commit') = 'on' \
                  AND current_setting('enable_seqscan') = 'on'; END $$";
    for _ in 0..20 {
        sea_orm::ConnectionTrait::execute_unprepared(pooled.db(), leaked)
            .await
            .unwrap();
    }
}
