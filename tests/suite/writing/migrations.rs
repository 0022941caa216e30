//! Creating the tables, and meeting tables of another version.

use futures_util::future::try_join_all;
use outbox_core::{Error, Migrations, Outbox};
use outbox_tests::{Engine, TestDb, engine_tests, local_tests};
use sea_orm::{ConnectionTrait, Database};

use super::{Bank, assert_refused, deposit, note, open};

engine_tests!(
    ten_instances_migrate_at_once,
    migrating_again_keeps_the_rows_and_waits_for_no_writer,
    the_printed_sql_works_statement_by_statement_and_twice,
    a_missing_schema_stops_the_commit_and_says_what_to_run,
    a_newer_schema_is_refused_and_left_alone,
    the_service_is_named_after_the_database_until_renamed,
);
local_tests!(an_sqlite_database_in_memory_works);

const AWKWARD_NAME: &str = r"it's \ $1 ? 订单";

async fn commit_note(outbox: &Outbox) -> Result<(), Error> {
    let mut uow = outbox.begin().await?;
    uow.emit(note("hello"))?;
    uow.commit().await
}

async fn service(outbox: &Outbox) -> String {
    outbox_runtime::Admin::new(outbox)
        .status()
        .await
        .unwrap()
        .service
}

fn printed(outbox: &Outbox, service: Option<&str>) -> String {
    let migrations = service
        .into_iter()
        .fold(Migrations::new(), Migrations::service);
    migrations.sql(outbox.db().get_database_backend()).unwrap()
}

async fn ten_instances_migrate_at_once(engine: Engine) {
    let db = TestDb::new(engine).await;
    let mut instances = Vec::new();
    for _ in 0..10 {
        instances.push(open(db.url(), 1).await);
    }

    let starts = instances.into_iter().map(|outbox| {
        tokio::spawn(async move {
            outbox.migrate().await?;
            commit_note(&outbox).await
        })
    });

    for outcome in try_join_all(starts).await.unwrap() {
        outcome.unwrap();
    }
    assert_eq!(db.count("outbox_schema").await, 1);
    assert_eq!(db.count("outbox_events").await, 10);
}

async fn migrating_again_keeps_the_rows_and_waits_for_no_writer(engine: Engine) {
    let bank = Bank::new(engine).await;
    commit_note(&bank.outbox).await.unwrap();
    let writer = bank.begin().await;
    let locking = "UPDATE outbox_events SET event_version = 1";
    writer.execute_unprepared(locking).await.unwrap();

    outbox_tests::soon("it migrates", bank.outbox.migrate())
        .await
        .unwrap();
    writer.commit().await.unwrap();

    // As after a first run that was cut short.
    bank.execute("DELETE FROM outbox_schema; DROP TABLE outbox_events_archive")
        .await;
    bank.outbox.migrate().await.unwrap();
    assert_eq!(bank.count("outbox_events").await, 1);
    assert_eq!(bank.count("outbox_events_archive").await, 0);
}

async fn the_printed_sql_works_statement_by_statement_and_twice(engine: Engine) {
    let db = TestDb::new(engine).await;
    let outbox = open(db.url(), 1).await;
    let sql = printed(&outbox, Some(AWKWARD_NAME));

    let (client, mut statement) = (outbox.db(), String::new());
    for piece in sql.split_inclusive(";\n") {
        statement += piece;
        // The body of a function stays whole.
        if statement.matches("$$").count().is_multiple_of(2) {
            client
                .execute_unprepared(&std::mem::take(&mut statement))
                .await
                .unwrap();
        }
    }
    commit_note(&outbox).await.unwrap();
    db.execute(&sql).await;

    assert_eq!(service(&outbox).await, AWKWARD_NAME);
    assert_eq!(db.count("outbox_events").await, 1);
}

async fn a_missing_schema_stops_the_commit_and_says_what_to_run(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute("CREATE TABLE notes (id INT)").await;
    let outbox = open(db.url(), 1).await;
    let mut uow = outbox.begin().await.unwrap();
    let write = "INSERT INTO notes VALUES (1)";
    uow.execute_unprepared(write).await.unwrap();
    uow.emit(note("hello")).unwrap();

    assert_refused(uow.commit().await, "run `outbox migrate`");

    assert_eq!(db.count("notes").await, 0);
    outbox.migrate().await.unwrap();
    commit_note(&outbox).await.unwrap();
    db.execute("DROP TABLE outbox_events").await;
    let dropped = commit_note(&outbox).await;
    assert!(matches!(dropped, Err(Error::SchemaMissing)), "{dropped:?}");
    // The advice must be good here too.
    outbox.migrate().await.unwrap();
    commit_note(&outbox).await.unwrap();
}

async fn a_newer_schema_is_refused_and_left_alone(engine: Engine) {
    let bank = Bank::new(engine).await;
    bank.execute("UPDATE outbox_schema SET version = 99").await;
    let mut uow = bank.begin().await;
    deposit(&mut uow, 5).await;

    let advice = "at version 99 and this program needs version 1: upgrade the program";
    assert_refused(uow.commit().await, advice);
    assert_refused(bank.outbox.migrate().await, advice);
    bank.execute(&printed(&bank.outbox, None)).await;

    assert_eq!(bank.count("outbox_schema WHERE version = 99").await, 1);
    bank.assert_untouched().await;
}

async fn the_service_is_named_after_the_database_until_renamed(engine: Engine) {
    let bank = Bank::new(engine).await;
    let outbox = &bank.outbox;
    assert_eq!(service(outbox).await, bank.name());

    Migrations::new()
        .service(AWKWARD_NAME)
        .run(outbox)
        .await
        .unwrap();
    outbox.migrate().await.unwrap();
    bank.execute(&printed(outbox, None)).await;

    assert_refused(
        Migrations::new().service(" ").run(outbox).await,
        "it is empty",
    );
    assert_refused(
        Migrations::new().service("a\nb").run(outbox).await,
        "control character",
    );
    assert_refused(
        Migrations::new().service("x".repeat(256)).run(outbox).await,
        "limit of 255",
    );
    assert_eq!(service(outbox).await, AWKWARD_NAME);
}

async fn an_sqlite_database_in_memory_works() {
    let outbox = Outbox::new(Database::connect("sqlite::memory:").await.unwrap());
    outbox.migrate().await.unwrap();
    commit_note(&outbox).await.unwrap();
    assert_eq!(service(&outbox).await, "main");
}
