//! A table with the name of ours, where ours takes its place and the old writers insert into that.

use outbox_core::{Mapping, Migrations};
use outbox_runtime::Admin;
use outbox_tests::{Engine, engine_tests};

use sea_orm::ConnectionTrait;

use super::{objects, payloads, spelled, with_table};
use crate::writing::open;

engine_tests!([Mysql, Sqlite]:
    the_old_poller_finds_nothing_and_a_row_that_is_marked_never_goes,
    a_column_that_has_lost_its_default_makes_no_row_count_as_sent,
    a_table_whose_new_rows_would_be_misread_is_refused,
);

const TABLE: &str =
    "CREATE TABLE outbox_events (id $serial, aggregate_type varchar(99), aggregate_id varchar(99),
                     event_type varchar(99), payload text, sent_on varchar(99))";

fn mapping(sent: &str, mark: &str) -> Mapping {
    Mapping::new("outbox_events")
        .aggregate_type("aggregate_type")
        .aggregate_id("aggregate_id")
        .event_type("event_type")
        .payload("payload")
        .order_by("id")
        .sent(sent)
        .mark_sent("sent_on", mark)
}

fn insert(payload: u8, column: &str, value: &str) -> String {
    format!(
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, {column})
         VALUES ('Order', 'a', 'Changed', '{payload}', {value})"
    )
}

async fn the_old_poller_finds_nothing_and_a_row_that_is_marked_never_goes(engine: Engine) {
    let db = with_table(engine, TABLE).await;
    // This is also true of a row that names no such column.
    let mapping = mapping("COALESCE(sent_on, 'long ago') <> ''", "'Monday'");
    let (outbox, migrations) = (open(db.url(), 1).await, Migrations::new());
    db.execute(&insert(1, "sent_on", "''")).await;
    migrations.move_in(&outbox, &mapping).await.unwrap();

    db.execute(&insert(2, "sent_on", "''")).await;
    db.execute(&insert(3, "sent_on", "'Sunday'")).await;
    db.execute(&insert(4, "correlation_id", "'a new writer'"))
        .await;
    assert_eq!(payloads(&db, "published_at IS NULL").await, ["1", "2", "4"]);
    assert_eq!(payloads(&db, "sent_on = 'Monday'").await, ["1", "2", "4"]);

    // An old job that purges marked rows takes no unsent one. We still can.
    let purge = "DELETE FROM outbox_events WHERE sent_on <> ''";
    let purged = outbox.db().execute_unprepared(purge).await;
    assert_eq!(purged.is_ok(), engine == Engine::Sqlite, "{purged:?}");
    assert_eq!(payloads(&db, "published_at IS NULL").await, ["1", "2", "4"]);
    Admin::new(&outbox).erase("Order", "a").await.unwrap();
    assert_eq!(db.count("outbox_events").await, 0);

    migrations.finish_move(&outbox, &mapping).await.unwrap();
    assert_eq!(objects(&db, "outbox_move").await, 0);
    db.execute(&insert(5, "correlation_id", "NULL")).await;
}

async fn a_column_that_has_lost_its_default_makes_no_row_count_as_sent(engine: Engine) {
    let table = TABLE.replace("payload text", "payload text, tries_left int DEFAULT 3");
    let db = with_table(engine, &table).await;
    let mapping = mapping("tries_left IS NULL", "'Monday'").mark_sent("tries_left", "NULL");
    let moved = Migrations::new()
        .move_in(&open(db.url(), 1).await, &mapping)
        .await;
    moved.unwrap();
    db.execute(&insert(1, "sent_on", "''")).await;
    assert_eq!(payloads(&db, "published_at IS NULL").await, ["1"]);
}

async fn a_table_whose_new_rows_would_be_misread_is_refused(engine: Engine) {
    let usual = || mapping("sent_on IS NOT NULL", "'Monday'");
    let by = |sent| mapping(sent, "'Monday'").mark_sent("published_at", "'2026-01-01'");
    let db = with_table(engine, TABLE).await;
    let outbox = open(db.url(), 1).await;
    for (column, mapping, cause) in [
        (
            "note text",
            mapping("sent_on IS NULL", "null"),
            "its mark is NULL",
        ),
        ("created_at bigint", usual(), "created_at holds numbers"),
        ("created_at real", usual(), "which is not a time"),
        (
            "published_at text",
            by("published_at <> ''"),
            "sent is not `published_at IS NOT NULL`",
        ),
        (
            "published_at varchar(30) DEFAULT ''",
            by("published_at IS NOT NULL"),
            "published_at has a default",
        ),
        ("token int UNIQUE", usual(), "its unique index"),
    ] {
        let table = TABLE.replace("payload text", &format!("payload text, {column}"));
        db.execute("DROP TABLE outbox_events").await;
        db.execute(&spelled(engine, &table)).await;
        db.execute(&insert(1, column.split(' ').next().unwrap(), "86400"))
            .await;
        let before = objects(&db, "").await;
        let moved = Migrations::new().move_in(&outbox, &mapping).await;
        let error = moved.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(objects(&db, "").await, before);
    }
}
