//! How much a database reads for the relay, by its own counters.

use outbox_core::Outbox;
use outbox_runtime::{Broker, Relay};
use outbox_tests::{Backlog, Engine, Process, TestDb, eventually, tier_tests};
use sea_orm::{ConnectionTrait, DbBackend, Statement};

use super::Bench;

tier_tests!(brokers:
    statistics_of_an_empty_table_make_no_read_grow_with_the_backlog,
    statistics_of_a_published_table_make_no_read_grow_with_the_backlog,
    statistics_of_one_pending_key_make_no_read_grow_with_the_backlog,
);
tier_tests!(databases: mysql_does_not_read_a_keys_backlog_for_each_of_its_rows);

const EVENTS: i64 = 20_000;

async fn statistics_of_an_empty_table_make_no_read_grow_with_the_backlog() {
    drain_after_analyzing(0, "now()").await;
}

async fn statistics_of_a_published_table_make_no_read_grow_with_the_backlog() {
    drain_after_analyzing(50_000, "now() - interval '1 hour'").await;
}

async fn statistics_of_one_pending_key_make_no_read_grow_with_the_backlog() {
    drain_after_analyzing(50_000, "NULL").await;
}

async fn mysql_does_not_read_a_keys_backlog_for_each_of_its_rows() {
    let (db, _) = crate::operating::migrated(Engine::Mysql, "orders").await;
    Backlog::new(1, 2000).insert(&db).await;
    // With one connection, that session's counters have all of the relay's work.
    let outbox = Outbox::new(db.pool(1).await);
    let broker = Broker::connect("local:").await.unwrap();
    let relay = Relay::builder(&outbox, &broker).allow_unrouted("#");
    let _relay = relay.start().await.unwrap();
    let published = "outbox_events WHERE published_at IS NOT NULL";
    eventually("some are published", async || {
        db.count(published).await >= 100
    })
    .await;

    let show = "SHOW SESSION STATUS LIKE 'Handler_read_next'";
    let show = Statement::from_string(DbBackend::MySql, show);
    let counter = outbox.db().query_one_raw(show).await.unwrap().unwrap();
    let read: String = counter.try_get_by_index(1).unwrap();
    // The first scan alone has 128 rows.
    let read: i64 = read.parse().unwrap();
    assert!((100..128 * 2000).contains(&read), "{read} rows were read");
}

async fn drain_after_analyzing(old_rows: i64, published_at: &str) {
    let bench = Bench::new(Engine::Postgres).await;
    let history = format!(
        "ALTER TABLE outbox_events SET (autovacuum_enabled = off); \
         INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, published_at) \
         SELECT 'Order', 'k0', 'Changed', '0', {published_at} FROM generate_series(1, {old_rows}); \
         ANALYZE; \
         UPDATE outbox_events SET published_at = now() - interval '1 hour' WHERE published_at IS NULL"
    );
    bench.db.execute(&history).await;
    Backlog::new(1000, 20).insert(&bench.db).await;

    let mut relay = Process::spawn(bench.command().env("PGAPPNAME", "counted"));
    let arrived = async || bench.rabbit.depth(super::QUEUE).await as i64 >= EVENTS;
    eventually("the backlog arrives", arrived).await;
    relay.terminate();
    assert!(relay.wait().await.success());
    // A session reports its counters at the latest when it ends.
    let sessions =
        "pg_stat_activity WHERE datname = current_database() AND application_name = 'counted'";
    eventually("its sessions end", async || {
        bench.db.count(sessions).await == 0
    })
    .await;

    // A plan that walks the backlog for each row or batch reads far more.
    let read = rows_read(&bench.db, "outbox_events").await;
    assert!(
        (EVENTS..12 * EVENTS + old_rows).contains(&read),
        "{read} rows were read"
    );
}

/// From the table and through its indexes.
pub(crate) async fn rows_read(db: &TestDb, table: &str) -> i64 {
    let read = format!(
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = '{table}'"
    );
    db.scalar(&read).await
}
