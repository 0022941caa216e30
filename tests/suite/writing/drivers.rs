//! Typed events in the transactions of other drivers.

use std::error::Error;

use outbox_core::{DomainEvent, EventInsert, Outbox, SqlDialect};
use outbox_runtime::{Admin, EventFilter, EventRecord};
use outbox_tests::{Engine, TestDb, engine_tests, local_tests};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::models::{AccountChanged, AccountNoted};
use super::{Bank, assert_refused};

engine_tests!(
    the_row_is_the_one_that_a_unit_of_work_stores,
    an_adopted_table_keeps_the_exact_payload
);
engine_tests!([Postgres]: the_manuals_programs_run);
local_tests!(bad_input_is_refused, the_manual_shows_these_programs);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 3, topic = "account.odd")]
struct AccountRenamed {
    #[event(key)]
    id: i64,
    z: f64,
    a: String,
}

fn renamed(a: &str) -> AccountRenamed {
    AccountRenamed {
        id: 1,
        z: 1e21,
        a: a.into(),
    }
}

async fn insert(db: &TestDb, event: EventInsert) {
    macro_rules! run {
        ($dialect:ident, $pool:ident) => {{
            let insert = event.statement(SqlDialect::$dialect).unwrap();
            let query = insert
                .parameters
                .iter()
                .fold(sqlx::query(insert.sql), |query, value| query.bind(value));
            query.execute(db.connect().await.$pool()).await.unwrap();
        }};
    }
    match db.engine() {
        Engine::Postgres => run!(Postgres, get_postgres_connection_pool),
        Engine::Mysql => run!(Mysql, get_mysql_connection_pool),
        Engine::Sqlite => run!(Sqlite, get_sqlite_connection_pool),
    }
}

async fn stored(outbox: &Outbox) -> Vec<EventRecord> {
    Admin::new(outbox)
        .events(&EventFilter::new())
        .await
        .unwrap()
        .events
}

async fn the_row_is_the_one_that_a_unit_of_work_stores(engine: Engine) {
    let (bank, text) = (Bank::new(engine).await, "it's 长😀 \\ \0");
    let mut uow = bank
        .outbox
        .with_header("tenant", "Ærø")
        .unwrap()
        .with_correlation_id("r-7")
        .unwrap()
        .begin()
        .await
        .unwrap();
    uow.set_trace_context("00-1", Some("a=b")).unwrap();
    uow.emit(renamed(text)).unwrap();
    uow.commit().await.unwrap();

    let event = EventInsert::new(&renamed(text))
        .unwrap()
        .header("tenant", "Ærø")
        .unwrap();
    let event = event
        .correlation_id("r-7")
        .unwrap()
        .trace_context("00-1", Some("a=b"))
        .unwrap();
    let id = event.event_id();
    insert(&bank, event).await;
    insert(
        &bank,
        EventInsert::for_aggregate(7, &AccountChanged(1))
            .unwrap()
            .aggregate_version(4),
    )
    .await;

    let mut events = stored(&bank.outbox).await;
    (events[0].id, events[0].event_id, events[0].created_at) =
        (events[1].id, id, events[1].created_at);
    assert_eq!(events[0], events[1]);
    assert_eq!(bank.events().await[2], "7@4 1");
    assert_eq!(
        bank.count("outbox_events WHERE exact_payload IS NULL")
            .await,
        3
    );
}

async fn an_adopted_table_keeps_the_exact_payload(engine: Engine) {
    let (db, outbox) =
        crate::formats::load(1, engine, &["adopted", "tables", "adopted-rows"]).await;
    let mut uow = outbox.begin().await.unwrap();
    uow.schedule("now", renamed("\0 scheduled"), std::time::Duration::ZERO)
        .await
        .unwrap();
    uow.commit().await.unwrap();
    outbox_core::testing::TestOutbox::on(outbox.db().clone())
        .await
        .handlers(crate::consuming::handlers::usual())
        .state(crate::consuming::handlers::Script::default())
        .run()
        .await;

    insert(&db, EventInsert::new(&renamed("\0")).unwrap()).await;

    let payloads = Vec::from_iter(
        stored(&outbox)
            .await
            .into_iter()
            .rev()
            .take(2)
            .map(|it| it.payload),
    );
    assert_eq!(
        payloads,
        ["\0", "\0 scheduled"].map(|text| serde_json::to_vec(&renamed(text)).unwrap())
    );
}

async fn bad_input_is_refused() {
    let note = |text: &str| EventInsert::new(&AccountNoted(1, text.into())).unwrap();
    let statement = |event: EventInsert| event.statement(SqlDialect::Sqlite);
    assert_refused(
        statement(note(&"x".repeat(512 << 10))),
        "payload of event AccountNoted",
    );
    assert_refused(
        statement(note("text").payload_limit(5)),
        "over the limit of 5",
    );
    assert_refused(
        statement(note("").header("a", "x".repeat(20_000)).unwrap()),
        "header block",
    );
    assert_refused(note("").header("CC", "x"), "the broker uses it");
    assert_refused(
        EventInsert::new(&AccountRenamed {
            z: f64::NAN,
            ..renamed("")
        }),
        "JSON cannot hold",
    );
    assert_refused(
        EventInsert::for_aggregate(2, &renamed("")),
        r#"its key is "1""#,
    );
    assert_refused(
        statement(EventInsert::for_aggregate("k".repeat(256), &AccountChanged(1)).unwrap()),
        "aggregate id",
    );
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderPaid {
    cents: i64,
}

#[rustfmt::skip]
async fn pay_with_sqlx(pool: &sqlx::PgPool, id: i64) -> Result<(), Box<dyn Error>> {
    let mut transaction = pool.begin().await?;
    sqlx::query("UPDATE orders SET paid = true WHERE id = $1").bind(id).execute(&mut *transaction).await?;

    let event = EventInsert::for_aggregate(id, &OrderPaid { cents: 900 })?.header("tenant", "acme")?;
    let insert = event.statement(SqlDialect::Postgres)?;
    let query = insert.parameters.iter().fold(sqlx::query(insert.sql), |query, value| query.bind(value));
    query.execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

#[rustfmt::skip]
async fn pay_with_tokio_postgres(client: &mut tokio_postgres::Client, id: i64) -> Result<(), Box<dyn Error>> {
    let transaction = client.transaction().await?;
    transaction.execute("UPDATE orders SET paid = true WHERE id = $1", &[&id]).await?;

    let insert = EventInsert::for_aggregate(id, &OrderPaid { cents: 900 })?.statement(SqlDialect::Postgres)?;
    transaction.execute_raw(insert.sql, insert.parameters).await?;
    Ok(transaction.commit().await?)
}

async fn the_manuals_programs_run(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute(
        "CREATE TABLE orders AS SELECT id::int8, false AS paid FROM generate_series(1, 2) id",
    )
    .await;
    let (mut client, connection) = tokio_postgres::connect(bank.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);

    pay_with_sqlx(bank.outbox.db().get_postgres_connection_pool(), 1)
        .await
        .unwrap();
    pay_with_tokio_postgres(&mut client, 2).await.unwrap();

    assert_eq!(
        bank.events().await,
        [r#"1@0 {"cents":900}"#, r#"2@0 {"cents":900}"#]
    );
    assert_eq!(bank.count("orders WHERE paid").await, 2);
}

async fn the_manual_shows_these_programs() {
    let (page, source) = (
        include_str!("../../../docs/other-drivers.md"),
        include_str!("drivers.rs"),
    );
    let programs = page
        .split("\nasync fn ")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    assert_eq!(
        Vec::from_iter(programs.map(|program| source.contains(program))),
        [true; 2]
    );
}
