//! A table with the name of ours, where ours takes its place and the old writers insert into that.

use outbox_core::{Mapping, Migrations};
use outbox_tests::{Engine, engine_tests};

use super::{objects, payloads, with_table};
use crate::writing::open;

engine_tests!([Mysql, Sqlite]:
    the_old_poller_finds_nothing_and_a_row_that_is_marked_never_goes,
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

    migrations.finish_move(&outbox, &mapping).await.unwrap();
    assert_eq!(objects(&db, "outbox_move").await, 0);
    db.execute(&insert(5, "correlation_id", "NULL")).await;
}

async fn a_table_whose_new_rows_would_be_misread_is_refused(engine: Engine) {
    let table = TABLE.replace("payload text", "payload text, created_at bigint");
    let db = with_table(engine, &table).await;
    db.execute(&insert(1, "created_at", "1700000000000")).await;
    let (outbox, before) = (open(db.url(), 1).await, objects(&db, "").await);
    for (mapping, cause) in [
        (mapping("sent_on IS NULL", "null"), "its mark is NULL"),
        (
            mapping("sent_on IS NOT NULL", "'Monday'"),
            r#"its column created_at has "1700000000000", which is not a time"#,
        ),
    ] {
        let moved = Migrations::new().move_in(&outbox, &mapping).await;
        let error = moved.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(objects(&db, "").await, before);
}
