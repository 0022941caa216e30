//! A move beside writers, pollers and other instances, and after it was cut short.

use std::cell::Cell;

use futures_util::future::join_all;
use outbox_core::{Mapping, Migrations, Moved};
use outbox_tests::{Engine, Logs, Proxy, TestDb, engine_tests, eventually, tier_tests};
use sea_orm::{ConnectionTrait, TransactionTrait};

use super::{JOBS, job, jobs, objects, payloads, with_table};
use crate::writing::open;

engine_tests!(busy_writers_lose_nothing_and_keep_their_order);
engine_tests!([Postgres, Mysql]:
    it_waits_for_a_late_commit_and_for_a_pollers_batch,
    a_run_that_was_cut_short_is_simply_run_again,
);
tier_tests!(databases: an_old_writer_needs_no_right_on_our_tables);

async fn start(url: &str, mapping: &Mapping) -> Result<Moved, outbox_core::Error> {
    Migrations::new()
        .move_in(&open(url, 1).await, mapping)
        .await
}

async fn busy_writers_lose_nothing_and_keep_their_order(engine: Engine) {
    let same_name = "CREATE TABLE outbox_events (id $serial, aggregate_type varchar(9), aggregate_id varchar(9), \
                     event_type varchar(9), payload text, done int)";
    beside_writers(&with_table(engine, JOBS).await, &jobs(), job).await;
    if engine != Engine::Postgres {
        let mapping = Mapping::new("outbox_events")
            .aggregate_type("aggregate_type")
            .aggregate_id("aggregate_id")
            .event_type("event_type")
            .payload("payload")
            .order_by("id")
            .sent("done = 1")
            .mark_sent("done", "1");
        let insert = |key: &str, n| {
            format!(
                "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, done) \
                 VALUES ('Order', '{key}', 'Changed', '{n}', 0)"
            )
        };
        beside_writers(&with_table(engine, same_name).await, &mapping, insert).await;
    }
}

/// Three writers take turns on two keys, while two instances start the move.
async fn beside_writers(db: &TestDb, mapping: &Mapping, insert: fn(&str, i64) -> String) {
    db.execute("CREATE TABLE counters (id int PRIMARY KEY, n bigint); INSERT INTO counters VALUES (0, 0), (1, 0)")
        .await;
    let (written, last) = (Cell::new(0), Cell::new(i64::MAX));
    let write = async |writer: i64| {
        let outbox = open(db.url(), 1).await;
        while written.get() < last.get() {
            let key = (writer + written.get()) % 2;
            let transaction = outbox.db().begin().await.unwrap();
            let update = format!("UPDATE counters SET n = n + 1 WHERE id = {key}");
            transaction.execute_unprepared(&update).await.unwrap();
            let select = format!("SELECT n FROM counters WHERE id = {key}");
            let select =
                sea_orm::Statement::from_string(transaction.get_database_backend(), select);
            let row = transaction.query_one_raw(select).await.unwrap().unwrap();
            let insert = insert(&key.to_string(), row.try_get_by_index(0).unwrap());
            transaction.execute_unprepared(&insert).await.unwrap();
            transaction.commit().await.unwrap();
            written.set(written.get() + 1);
            // SQLite's lock has no queue, so writers that never rest would keep it to themselves.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let moving = async {
        eventually("some rows are unsent", async || written.get() > 10).await;
        let ends = join_all([0, 1].map(|_| start(db.url(), mapping))).await;
        last.set(written.get() + 20);
        Vec::from_iter(ends.into_iter().map(Result::unwrap))
    };
    let (_, ends) = tokio::join!(join_all([0, 1, 2].map(write)), moving);

    let started = ends.iter().filter(|it| matches!(it, Moved::Started { .. }));
    assert_eq!(started.count(), 1, "{ends:?}");
    for key in 0..2 {
        let last: i64 = db
            .scalar(&format!("SELECT n FROM counters WHERE id = {key}"))
            .await;
        let wanted = Vec::from_iter((1..=last).map(|n| n.to_string()));
        assert_eq!(
            payloads(db, &format!("aggregate_id = '{key}'")).await,
            wanted
        );
    }
}

async fn it_waits_for_a_late_commit_and_for_a_pollers_batch(engine: Engine) {
    let writer = [job("a", 2), "SELECT 1".into()];
    let poller = [
        "SELECT id FROM jobs WHERE id = 1 FOR UPDATE".into(),
        "UPDATE jobs SET done = 1 WHERE id = 1".into(),
    ];
    for ([first, last], wanted) in [(writer, vec!["1", "2", "3"]), (poller, vec!["3"])] {
        let (db, logs) = (with_table(engine, JOBS).await, Logs::capture());
        db.execute(&job("a", 1)).await;
        let late = db.connect().await.begin().await.unwrap();
        late.execute_unprepared(&first).await.unwrap();

        let waits = || {
            logs.containing("waiting for a transaction that uses the old table")
                .len()
        };
        let before = waits();
        let meanwhile = async {
            eventually("the move waits", async || waits() > before).await;
            db.execute(&job("b", 3)).await;
            late.execute_unprepared(&last).await.unwrap();
            late.commit().await.unwrap();
        };
        let mapping = jobs();
        tokio::join!(start(db.url(), &mapping), meanwhile)
            .0
            .unwrap();
        assert_eq!(payloads(&db, "1 = 1").await, wanted);
    }
}

async fn a_run_that_was_cut_short_is_simply_run_again(engine: Engine) {
    let db = with_table(engine, JOBS).await;
    open(db.url(), 1).await.migrate().await.unwrap();
    let mut wanted = Vec::new();
    let mut write = async || {
        wanted.push(wanted.len().to_string());
        db.execute(&job("a", wanted.len() - 1)).await;
    };
    // Before the trigger, after it, and after the copy but before its mark.
    for statement in [
        "AFTER INSERT ON",
        "created_at) SELECT",
        "IS NOT TRUE) LIMIT 1",
    ] {
        write().await;
        let proxy = Proxy::to(db.url()).await;
        proxy.cut_before(statement);
        start(proxy.url(), &jobs()).await.unwrap_err();
        write().await;
        assert_eq!(db.count("outbox_events").await, 0, "{statement}");
        assert_eq!(db.count("jobs WHERE done = 1").await, 0, "{statement}");
    }
    start(db.url(), &jobs()).await.unwrap();
    write().await;

    // Another mapping is for new rows only.
    let renamed = jobs().event_type("'Renamed'").sent("done = 1 OR id < 1");
    assert_eq!(start(db.url(), &renamed).await.unwrap(), Moved::Remapped);
    write().await;
    assert_eq!(
        db.count("outbox_events WHERE event_type = 'Renamed'").await,
        1
    );

    let proxy = Proxy::to(db.url()).await;
    proxy.cut_before("DROP ");
    let (cut, whole) = (open(proxy.url(), 1).await, open(db.url(), 1).await);
    Migrations::new()
        .finish_move(&cut, &renamed)
        .await
        .unwrap_err();
    Migrations::new()
        .finish_move(&whole, &renamed)
        .await
        .unwrap();
    assert_eq!(objects(&db, "outbox_move").await, 0);
    assert_eq!(payloads(&db, "1 = 1").await, wanted);
}

async fn an_old_writer_needs_no_right_on_our_tables() {
    let db = with_table(Engine::Postgres, JOBS).await;
    start(db.url(), &jobs()).await.unwrap();
    let role = format!("{}_old", db.name());
    // The role ends with the transaction. Its own table of our name must not get the row.
    let transaction = db.connect().await.begin().await.unwrap();
    let write = format!(
        "CREATE ROLE {role}; GRANT INSERT ON jobs TO {role}; GRANT USAGE ON jobs_id_seq TO {role}; SET LOCAL ROLE {role}; \
         CREATE TEMP TABLE outbox_events (n int); {}; RESET ROLE; SELECT FROM public.outbox_events, jobs WHERE done = 1",
        job("a", 1)
    );
    let found = transaction.execute_unprepared(&write).await.unwrap();
    // The INSERT's row, and the SELECT's.
    assert_eq!(found.rows_affected(), 2);
    transaction.rollback().await.unwrap();
}
