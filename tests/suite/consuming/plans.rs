//! The inbox's statement is planned once for each connection, perhaps while its tables are empty.

use outbox_tests::{Backlog, Engine, eventually, tier_tests};

use super::Bench;
use crate::relaying::plans::rows_read;

tier_tests!(databases: a_plan_made_for_an_empty_inbox_does_not_walk_a_full_one);

async fn a_plan_made_for_an_empty_inbox_does_not_walk_a_full_one() {
    let bench = Bench::local(Engine::Postgres).await;
    let freeze = "ALTER TABLE processed_events SET (autovacuum_enabled = off); \
                  ALTER TABLE outbox_parked_messages SET (autovacuum_enabled = off); ANALYZE";
    bench.db.execute(freeze).await;
    let _consumer = bench.consumer().await;
    Backlog::new(50, 4).insert(&bench.producer).await;
    bench.expect_backlog(50, 4).await;

    let park = "INSERT INTO outbox_parked_messages \
                (consumer_group, event_id, aggregate_type, aggregate_id, event_type, state, envelope, payload) \
                SELECT 'stock', gen_random_uuid(), 'Order', n, 'Changed', 'dead', '{}', '' FROM generate_series(1, 5000) n; \
                SELECT pg_stat_force_next_flush()";
    bench.db.execute(park).await;
    let pages = async |table: &str| {
        let sum = "SELECT idx_blks_hit + idx_blks_read FROM pg_statio_user_tables";
        let sql = format!("{sum} WHERE relname = '{table}'");
        bench.db.scalar::<i64>(&sql).await
    };
    let parking = pages("outbox_parked_messages").await;
    Backlog {
        numbers: 5..=20,
        ..Backlog::new(50, 0)
    }
    .insert(&bench.producer)
    .await;
    let inserts = "SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 'processed_events'";
    eventually("the server has counted every event", async || {
        bench.db.scalar::<i64>(inserts).await >= 1000
    })
    .await;

    // A walk of a whole index fetches no row, so its pages are counted too. One for each event would
    // read 4,000,000 parked rows, or 20,000 pages. The gauges read them all once every 5 s.
    for (table, most_rows, most_pages) in [
        ("processed_events", 50_000, 11_000),
        ("outbox_parked_messages", 500_000, parking + 15_000),
    ] {
        let (rows, pages) = (rows_read(&bench.db, table).await, pages(table).await);
        assert!(
            rows < most_rows && pages < most_pages,
            "{table}: {rows} rows and {pages} pages were read"
        );
    }
}
