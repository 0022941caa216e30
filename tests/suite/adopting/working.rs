//! An adopted table keeps every promise, for its old writers and for new ones.

use outbox_core::{DomainEvent, Error, Outbox};
use outbox_runtime::{Admin, EventFilter, Part, Retention};
use outbox_tests::{Backlog, Engine, Proxy, TestDb, TestRabbit, engine_tests, tier_tests};
use sea_orm::{ConnectionTrait, Statement};

use super::{
    OLD_INSERT, adopted, assert_each_row_has_its_own_event_id, hand_made, migrate, textbook,
};
use crate::operating::{days_ago, on};
use crate::relaying::{Bench, QUEUE, problem};

tier_tests!(brokers [Postgres, Mysql, Sqlite]:
    pending_rows_are_sent_and_published_ones_are_not,
    a_payload_keeps_its_bytes_though_the_column_would_not,
    keys_that_differ_in_case_or_a_space_do_not_hold_each_other,
);
engine_tests!(an_old_writers_prepared_statement_keeps_working);
engine_tests!([Postgres, Sqlite]: a_row_that_would_stop_the_relay_is_refused);
tier_tests!(brokers:
    its_indexes_are_those_of_a_new_table,
    on_mysql_no_event_goes_out_without_an_id,
    a_column_that_mysql_stamps_keeps_its_times,
    other_usual_columns_are_kept_and_used,
    debezium_is_refused_until_the_columns_are_converted,
);

async fn pending_rows_are_sent_and_published_ones_are_not(engine: Engine) {
    let db = hand_made(engine).await;
    db.execute(OLD_INSERT).await;
    let long_ago = days_ago(engine, 10);
    db.execute(&format!(
        "UPDATE outbox_events SET published_at = {long_ago}"
    ))
    .await;
    Backlog::new(20, 10).insert(&db).await;

    let ran = on(&db, "migrate").await;
    assert!(
        ran.err.contains("stay until a relay names a retention"),
        "{ran:?}"
    );
    ran.ok();

    let bench = Bench::on(db, TestRabbit::new().await).await;
    bench.write(20, 11..=20).await;
    assert_eq!(on(&bench.db, "status --json").await.json()["pending"], 400);
    assert_each_row_has_its_own_event_id(&bench.db).await;
    let _relay = bench.builder().await.start().await.unwrap();
    assert_eq!(bench.all_arrive(20, 20).await, 0);

    on(&bench.db, "cleanup --keep-published 7d").await.ok();
    assert_eq!(bench.db.count("outbox_events_archive").await, 1);
    assert_eq!(on(&bench.db, "export").await.ok().lines().count(), 401);
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
struct OrderNoted {
    #[event(key)]
    zebra: i64,
    a: String,
    large: f64,
}

async fn note(outbox: &Outbox, text: &str) -> Result<String, Error> {
    let event = OrderNoted {
        zebra: 1,
        a: text.into(),
        large: 1e30,
    };
    let written = serde_json::to_string(&event).unwrap();
    let mut uow = outbox.begin().await?;
    uow.emit(event)?;
    uow.commit().await.map(|()| written)
}

async fn a_payload_keeps_its_bytes_though_the_column_would_not(engine: Engine) {
    let bench = Bench::on(hand_made(engine).await, TestRabbit::new().await).await;
    let mut written = Vec::new();
    for text in ["plain", "a NUL \0 and \\u0000 \\\0", &"长😀".repeat(3000)] {
        written.push(note(&bench.outbox, text).await.unwrap());
    }

    let _relay = bench.builder().await.start().await.unwrap();

    let received = bench.rabbit.take(QUEUE, 3).await;
    assert_eq!(Vec::from_iter(received.iter().map(|m| m.text())), written);
    bench.wait_for_pending(0).await;
    let long_ago = days_ago(engine, 10);
    let backdate = format!("UPDATE outbox_events SET published_at = {long_ago}");
    bench.db.execute(&backdate).await;
    let admin = Admin::new(&bench.outbox);
    admin.clean_events(Retention::new()).await.unwrap();
    let archive = admin.events(&EventFilter::new()).await.unwrap().events;
    assert!(archive.iter().all(|event| event.archived));
    let archived = archive.into_iter().map(|event| event.payload);
    assert!(archived.eq(written.into_iter().map(String::into_bytes)));
}

async fn keys_that_differ_in_case_or_a_space_do_not_hold_each_other(engine: Engine) {
    let bench = Bench::on(hand_made(engine).await, TestRabbit::new().await).await;
    // No relay can send version 0.
    let insert = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, event_version) \
         VALUES ('Order', 'a', 'Changed', '1', 0), ('Order', 'A', 'Changed', '2', 1), \
         ('Order', 'a ', 'Changed', '3', 1), ('ORDER', 'a', 'Changed', '4', 1), ('Order', 'a', 'Changed', '5', 1)";
    bench.db.execute(insert).await;

    let _relay = bench.builder().await.start().await.unwrap();

    bench.wait_for_held_keys(1).await;
    bench.wait_for_pending(2).await;
    let received = bench.rabbit.drain(QUEUE).await;
    let mut payloads = Vec::from_iter(received.iter().map(|message| message.text()));
    payloads.sort_unstable();
    assert_eq!(payloads, ["2", "3", "4"]);
    let admin = Admin::new(&bench.outbox);
    let of_one_key = admin.events(&EventFilter::new().aggregate_id("A")).await;
    assert_eq!(of_one_key.unwrap().events.len(), 1);
    let held = admin.held(&Default::default()).await.unwrap().keys;
    assert!(admin.discard_held(held[0].event_id, "bad").await.unwrap());
    assert_eq!(bench.rabbit.take(QUEUE, 1).await[0].text(), "5");
}

async fn an_old_writers_prepared_statement_keeps_working(engine: Engine) {
    let db = hand_made(engine).await;
    let writer = db.pool(1).await;
    // As SeaORM inserts a model.
    let (sql, payload) = match engine {
        Engine::Mysql => (
            "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', '1', 'Changed', ?)",
            "{}".into(),
        ),
        _ => (
            "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
             VALUES ('Order', '1', 'Changed', $1) RETURNING id, aggregate_type, payload, created_at",
            serde_json::json!({}).into(),
        ),
    };
    let insert = Statement::from_sql_and_values(writer.get_database_backend(), sql, [payload]);
    writer.query_all_raw(insert.clone()).await.unwrap();

    migrate(&db).await.unwrap();

    writer.query_all_raw(insert).await.unwrap();
    assert_eq!(db.count("outbox_events").await, 2);
    assert_each_row_has_its_own_event_id(&db).await;
}

async fn a_row_that_would_stop_the_relay_is_refused(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute(&textbook(engine).replace("TEXT NOT NULL", "TEXT"))
        .await;
    if engine == Engine::Sqlite {
        // It only looks like a trigger on UPDATE.
        db.execute("CREATE TABLE onboarded (n); CREATE TRIGGER t AFTER INSERT ON outbox_events BEGIN UPDATE onboarded SET n = 1; END").await;
    }
    migrate(&db).await.unwrap();
    let writer = db.pool(1).await;
    let insert = async |values: &str| {
        let columns = "aggregate_type, event_type, payload, aggregate_id, event_id, event_version";
        let sql = format!(
            "INSERT INTO outbox_events ({columns}) VALUES ('Order', 'Changed', '{{}}', {values})"
        );
        writer.execute_unprepared(&sql).await
    };
    let id = uuid::Uuid::new_v4();

    for bad in [
        format!("NULL, '{id}', 1"),
        format!("'{}', '{id}', 1", "é".repeat(128)),
        format!("'a', '{id}', 'one'"),
        "'a', '01ARZ3NDEKTSV4RRFFQ69G5FAV', 1".into(),
    ] {
        insert(&bad).await.expect_err(&bad);
    }

    insert(&format!("'a', '{id}', 1")).await.unwrap();
    assert_eq!(db.count("outbox_events").await, 1);
}

async fn on_mysql_no_event_goes_out_without_an_id() {
    let bench = Bench::on(hand_made(Engine::Mysql).await, TestRabbit::new().await).await;
    let (db, writer) = (&bench.db, bench.outbox.db());
    let is_mariadb = db.count("DUAL WHERE VERSION() LIKE '%MariaDB%'").await == 1;
    let unnamed =
        "INSERT INTO outbox_events VALUES (NULL, 'Order', '1', 'Changed', '{}', NOW(), NULL, 0)";
    assert_eq!(writer.execute_unprepared(unnamed).await.is_ok(), is_mariadb);
    assert_each_row_has_its_own_event_id(db).await;
    db.execute(OLD_INSERT).await;
    db.execute("UPDATE outbox_events SET event_id = NULL").await;

    let relay = bench.builder().await.start().await.unwrap();

    let reason = problem(&relay, Part::Database).await;
    assert!(
        reason.contains("the row with id 1 is not a UUID"),
        "{reason}"
    );
    assert!(bench.rabbit.drain(QUEUE).await.is_empty());
    db.execute("UPDATE outbox_events SET event_id = UUID()")
        .await;
    bench.wait_for_pending(0).await;
}

async fn a_column_that_mysql_stamps_keeps_its_times() {
    let db = hand_made(Engine::Mysql).await;
    db.execute("ALTER TABLE outbox_events ADD `Last``Change` DATETIME DEFAULT '2025-01-01' ON UPDATE CURRENT_TIMESTAMP").await;
    db.execute(OLD_INSERT).await;

    migrate(&db).await.unwrap();

    assert_eq!(
        db.count("outbox_events WHERE `Last``Change` = '2025-01-01'")
            .await,
        1
    );
    assert_each_row_has_its_own_event_id(&db).await;
}

async fn its_indexes_are_those_of_a_new_table() {
    let postgres =
        "SELECT indexdef FROM pg_indexes WHERE tablename = 'outbox_events' ORDER BY indexname";
    let mysql = "SELECT CAST(CONCAT(index_name, ' ', column_name) AS BINARY) FROM information_schema.statistics \
         WHERE table_schema = DATABASE() AND table_name = 'outbox_events' ORDER BY index_name, seq_in_index";
    let sqlite = "SELECT sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = 'outbox_events' ORDER BY name";
    for (engine, indexes, kept) in [
        (Engine::Postgres, postgres, 1),
        (Engine::Mysql, mysql, 1),
        (Engine::Sqlite, sqlite, 0),
    ] {
        let ((old, _), new) = (adopted(engine).await, TestDb::new(engine).await);
        migrate(&new).await.unwrap();
        let (theirs, ours): (Vec<String>, Vec<String>) = (old.column(indexes).await.into_iter())
            .partition(|index: &String| index.contains("outbox_events_pending_hand_made"));
        assert_eq!(ours, new.column::<String>(indexes).await);
        assert_eq!(theirs.len(), kept);
    }
}

async fn other_usual_columns_are_kept_and_used() {
    let db = TestDb::new(Engine::Postgres).await;
    let id = uuid::Uuid::new_v4().to_string();
    db.execute(&format!(
        "CREATE TABLE outbox_events (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, event_id uuid NOT NULL UNIQUE, \
         aggregate_type text, aggregate_id text, event_type text, payload json, headers jsonb, \
         created_at timestamp NOT NULL, published_at timestamp); \
         INSERT INTO outbox_events VALUES (DEFAULT, '{id}', 'order', '7', 'order.paid', '{{ }}', '{{\"tenant\":\"acme\"}}', '2024-05-06 07:08:09')"
    ))
    .await;
    let bench = Bench::on(db, TestRabbit::new().await).await;
    let proxy = Proxy::to(bench.db.url()).await;
    let writer = crate::writing::open(proxy.url(), 1).await;
    proxy.cut_after("COMMIT");
    let Err(Error::CommitUnknown(commit)) = note(&writer, "new").await else {
        panic!("the answer was not lost");
    };
    assert!(writer.settle(&commit).await.unwrap());

    let _relay = bench.builder().await.start().await.unwrap();

    let received = bench.rabbit.take(QUEUE, 2).await;
    let old = received.iter().find(|message| message.id() == id).unwrap();
    assert_eq!(old.text(), "{ }");
    assert_eq!(old.header("tenant").unwrap(), "acme");
    let time = old.header("cloudEvents_time").unwrap();
    assert_eq!(time, "2024-05-06T07:08:09.000000Z");
}

async fn debezium_is_refused_until_the_columns_are_converted() {
    let (db, outbox) = adopted(Engine::Postgres).await;
    let written = note(&outbox, "\0").await.unwrap();

    let said = on(&db, "debezium start").await.fails_with("adopted table");

    db.execute(said.split('`').nth(1).unwrap()).await;
    let stored = "SELECT payload::text FROM outbox_events";
    assert_eq!(db.scalar::<String>(stored).await, written);
    // With no relay running, the next obstacle is that event.
    let next = on(&db, "debezium start --wait 1s").await;
    assert!(next.code == 2 && next.err.contains("still"), "{next:?}");
}
