//! Adoption beside writers and other instances, and after it was cut short.

use std::cell::Cell;

use futures_util::future::try_join_all;
use outbox_tests::{Backlog, Engine, Logs, TestDb, engine_tests, eventually, soon, tier_tests};
use sea_orm::{ConnectionTrait, IsolationLevel, Statement, TransactionTrait};

use super::{OLD_INSERT, assert_each_row_has_its_own_event_id, hand_made, migrate};
use crate::operating::add_published;
use crate::writing::open;

engine_tests!(
    writers_go_on_while_a_large_table_is_adopted,
    ten_instances_adopt_at_once
);
engine_tests!([Postgres, Mysql]:
    writers_do_not_queue_behind_its_wait_for_an_open_transaction,
    an_old_poller_that_skips_locked_rows_keeps_its_order,
);
tier_tests!(databases: a_run_that_dies_while_it_builds_an_index_is_simply_run_again);

/// A million rows on PostgreSQL, and 100,000 on the others.
async fn writers_go_on_while_a_large_table_is_adopted(engine: Engine) {
    let db = hand_made(engine).await;
    add_published(&db, if engine == Engine::Postgres { 6 } else { 5 }, 1).await;
    let rows = db.count("outbox_events").await;
    // A rewrite would give it a new file.
    let file = match engine {
        Engine::Postgres => "SELECT pg_relation_filenode('outbox_events')::int8",
        Engine::Mysql => "SELECT COUNT(*) FROM outbox_events WHERE id = 1",
        Engine::Sqlite => "SELECT rootpage FROM sqlite_schema WHERE name = 'outbox_events'",
    };
    let before: i64 = db.scalar(file).await;
    let (writer, done) = (open(db.url(), 1).await, Cell::new(false));

    let adopting = async {
        migrate(&db).await.unwrap();
        done.set(true);
    };
    let writing = async {
        let (mut written, mut half_way) = (0, 0);
        while !done.get() {
            writer.db().execute_unprepared(OLD_INSERT).await.unwrap();
            written += 1;
            let unfinished = format!(
                "UPDATE outbox_events SET tries = 1 WHERE id = {rows} AND event_id IS NULL"
            );
            // It fails until the column is there.
            if let Ok(result) = writer.db().execute_unprepared(&unfinished).await {
                half_way += result.rows_affected();
            }
        }
        (written, half_way)
    };
    let ((), (written, half_way)) = tokio::join!(adopting, writing);

    assert!(
        half_way > 1,
        "no write was committed while rows got their ids"
    );
    assert_eq!(db.scalar::<i64>(file).await, before);
    let pending = db.count("outbox_events WHERE published_at IS NULL").await;
    assert_eq!(
        (pending, db.count("outbox_events").await),
        (written, rows + written)
    );
    assert_each_row_has_its_own_event_id(&db).await;
}

async fn an_old_poller_that_skips_locked_rows_keeps_its_order(engine: Engine) {
    let db = hand_made(engine).await;
    add_published(&db, 4, 1).await;
    Backlog::new(50, 600).insert(&db).await;
    let (poller, done) = (db.pool(1).await, Cell::new(false));
    let id = if engine == Engine::Mysql {
        "CAST(id AS SIGNED)"
    } else {
        "id"
    };
    let claim = format!(
        "SELECT {id} FROM outbox_events WHERE published_at IS NULL ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"
    );
    let claim = Statement::from_string(poller.get_database_backend(), claim);

    let adopting = async {
        migrate(&db).await.unwrap();
        done.set(true);
    };
    let polling = async {
        let mut sent = Vec::new();
        while !done.get() {
            let round = async {
                let transaction = poller.begin().await?;
                let Some(row) = transaction.query_one_raw(claim.clone()).await? else {
                    return Ok(None);
                };
                let id: i64 = row.try_get_by_index(0)?;
                let mark = format!("UPDATE outbox_events SET published_at = now() WHERE id = {id}");
                transaction.execute_unprepared(&mark).await?;
                transaction.commit().await.map(|()| Some(id))
            };
            sent.extend(round.await.unwrap());
        }
        sent
    };
    let ((), sent) = tokio::join!(adopting, polling);

    assert!(sent.len() > 1 && sent.is_sorted(), "{sent:?}");
    assert_each_row_has_its_own_event_id(&db).await;
}

async fn ten_instances_adopt_at_once(engine: Engine) {
    let db = hand_made(engine).await;
    add_published(&db, 4, 1).await;

    try_join_all((0..10).map(|_| migrate(&db))).await.unwrap();

    assert_eq!(db.count("outbox_schema").await, 1);
    db.execute(OLD_INSERT).await;
    assert_each_row_has_its_own_event_id(&db).await;
}

async fn writers_do_not_queue_behind_its_wait_for_an_open_transaction(engine: Engine) {
    let db = hand_made(engine).await;
    let slow = db.pool(1).await.begin().await.unwrap();
    slow.execute_unprepared(OLD_INSERT).await.unwrap();

    let writing = async {
        let logs = Logs::capture();
        logs.wait_for_line("waiting for a transaction").await;
        soon("another writer commits", db.execute(OLD_INSERT)).await;
        slow.commit().await.unwrap();
    };
    let (migrated, ()) = tokio::join!(migrate(&db), writing);

    migrated.unwrap();
    assert_eq!(db.count("outbox_events").await, 2);
    assert_each_row_has_its_own_event_id(&db).await;
}

async fn a_run_that_dies_while_it_builds_an_index_is_simply_run_again() {
    let db = hand_made(Engine::Postgres).await;
    db.execute(OLD_INSERT).await;
    // An index build waits for older snapshots.
    let pool = db.pool(1).await;
    let snapshot = pool.begin_with_config(Some(IsolationLevel::RepeatableRead), None);
    let snapshot = snapshot.await.unwrap();
    snapshot.execute_unprepared("SELECT 1").await.unwrap();
    let unfinished = async |db: &TestDb| db.count("pg_index WHERE NOT indisvalid").await;

    let killing = async {
        eventually("an index is begun", async || unfinished(&db).await == 1).await;
        let kill = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                    WHERE datname = current_database() AND query LIKE 'CREATE INDEX%'";
        db.execute(kill).await;
    };
    tokio::join!(migrate(&db), killing).0.unwrap_err();
    let ids = "SELECT event_id::text FROM outbox_events WHERE id = 1";
    let given: String = db.scalar(ids).await;
    db.execute(OLD_INSERT).await;
    snapshot.commit().await.unwrap();

    migrate(&db).await.unwrap();

    assert_eq!(unfinished(&db).await, 0);
    assert_eq!(
        db.count("pg_indexes WHERE tablename = 'outbox_events'")
            .await,
        9
    );
    assert_eq!(db.scalar::<String>(ids).await, given);
    assert_each_row_has_its_own_event_id(&db).await;
}
