//! The tables in another schema, and the migrations inside an application's own migrator.

use futures_util::future::try_join_all;
use outbox_core::{Migrations, Outbox};
use outbox_runtime::Admin;
use outbox_tests::{Backlog, Engine, TestDb, engine_tests, tier_tests};
use sea_orm::{ConnectOptions, Database, TransactionTrait};
use sea_orm_migration::prelude::*;

use super::{assert_refused, note, open};
use crate::consuming::Bench;
use crate::operating::on;

engine_tests!(the_migrations_join_a_migrator);
engine_tests!([Mysql, Sqlite]: a_schema_is_refused);
tier_tests!(databases:
    the_tables_live_in_another_schema,
    the_printed_sql_uses_the_schema
);

const SCHEMA: &str = "Side-Car";
const IN_PUBLIC: &str = "pg_tables WHERE schemaname = 'public' AND tablename <> 'effects'";

async fn searching(db: &TestDb, path: &str) -> Outbox {
    let mut options = ConnectOptions::new(db.url());
    options.set_schema_search_path(path).sqlx_logging(false);
    Outbox::new(Database::connect(options).await.unwrap())
}

async fn the_tables_live_in_another_schema() {
    let mut bench = Bench::local(Engine::Postgres).await;
    bench.db = TestDb::new(Engine::Postgres).await;
    let db = &bench.db;
    crate::consuming::handlers::create_effects(db).await;
    let (plain, placed) = (open(db.url(), 8).await, Migrations::new().schema(SCHEMA));
    try_join_all((0..8).map(|_| placed.run(&plain)))
        .await
        .unwrap();
    let unseen = Admin::new(&plain).status().await;
    assert_refused(unseen, "add that to the search path");
    (on(db, "migrate").await).fails_with("are in the schema \"Side-Car\"");

    bench.outbox = searching(db, &format!("public,{SCHEMA}")).await;
    // A table that is made again goes beside the others.
    db.execute(&format!("DROP TABLE \"{SCHEMA}\".processed_events"))
        .await;
    bench.outbox.migrate().await.unwrap();
    let _consumer = bench.consumer().await;
    Backlog::new(2, 3).insert(&bench.producer).await;

    bench.expect_backlog(2, 3).await;
    assert_eq!(db.count(IN_PUBLIC).await, 0);
    let status = on(db, &format!("status --json --schema {SCHEMA}")).await;
    assert_eq!(status.json()["pending"], 6);
    let second = on(db, "migrate --schema public").await;
    assert!(
        second.code == 0 && second.err.contains("a second outbox"),
        "{second:?}"
    );
    (on(db, "migrate --schema a\";b").await).fails_with("letters, digits");
}

async fn the_printed_sql_uses_the_schema() {
    let db = TestDb::new(Engine::Postgres).await;
    let sql = on(&db, &format!("migrate --print --schema {SCHEMA}"))
        .await
        .ok();

    db.execute(&sql).await;
    db.execute(&sql).await;
    let (unplaced, client) = (on(&db, "migrate --print").await.ok(), db.pool(1).await);
    assert_refused(
        client.execute_unprepared(&unplaced).await,
        "in another schema",
    );

    assert_eq!(db.count(IN_PUBLIC).await, 0);
    let mut uow = searching(&db, SCHEMA).await.begin().await.unwrap();
    uow.emit(note("hello")).unwrap();
    uow.commit().await.unwrap();
}

async fn a_schema_is_refused(engine: Engine) {
    let db = TestDb::new(engine).await;
    for words in ["migrate", "migrate --print", "status"] {
        (on(&db, &format!("{words} --schema side")).await).fails_with("only PostgreSQL");
    }
}

#[derive(DeriveMigrationName)]
struct Notes;

#[async_trait::async_trait]
impl MigrationTrait for Notes {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        // It comes after ours.
        let create = "CREATE TABLE notes AS SELECT service FROM outbox_schema";
        manager
            .get_connection()
            .execute_unprepared(create)
            .await
            .map(drop)
    }

    async fn down(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let db = manager.get_connection();
        db.execute_unprepared("DROP TABLE notes").await.map(drop)
    }
}

struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        let mut all = Migrations::new().service("joined").steps();
        all.push(Box::new(Notes));
        all
    }
}

async fn the_migrations_join_a_migrator(engine: Engine) {
    let db = TestDb::new(engine).await;
    let outbox = open(db.url(), 1).await;
    let transaction = outbox.db().begin().await.unwrap();
    assert_refused(Migrator::up(&transaction, None).await, "not a transaction");
    transaction.rollback().await.unwrap();

    Migrator::up(outbox.db(), None).await.unwrap();
    let mut uow = outbox.begin().await.unwrap();
    uow.emit(note("hello")).unwrap();
    uow.commit().await.unwrap();
    Migrator::refresh(outbox.db()).await.unwrap();

    assert_eq!(db.count("notes WHERE service = 'joined'").await, 1);
    assert_eq!(
        db.count("seaql_migrations WHERE version = 'outbox_v1'")
            .await,
        1
    );
    assert_eq!(db.count("outbox_events").await, 1);
}
