//! The inbox's statement is planned once for each connection, perhaps while its tables are empty.

use outbox_tests::{Backlog, Engine, eventually, server_tests};

use super::Bench;
use crate::relaying::plans::rows_read;

server_tests!(a_plan_made_for_an_empty_inbox_does_not_walk_a_full_one);

async fn a_plan_made_for_an_empty_inbox_does_not_walk_a_full_one() {
    let bench = Bench::local(Engine::Postgres).await;
    let freeze = "ALTER TABLE processed_events SET (autovacuum_enabled = off); ANALYZE";
    bench.db.execute(freeze).await;
    let _consumer = bench.consumer().await;
    Backlog::new(50, 20).insert(&bench.producer).await;

    let inserts = "SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 'processed_events'";
    eventually("the server has counted every event", async || {
        bench.db.scalar::<i64>(inserts).await >= 1000
    })
    .await;
    let read = rows_read(&bench.db, "processed_events").await;
    assert!(read < 5000, "{read} rows were read");
}
