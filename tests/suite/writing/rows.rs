//! The table as other programs see it.

use std::collections::BTreeSet;

use outbox_core::DomainEvent;
use outbox_tests::{Engine, engine_tests};
use schemars::JsonSchema;
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{ConnectionTrait, DbErr};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Bank, event_column};

engine_tests!(
    four_columns_make_a_pending_event,
    keys_and_payloads_are_kept_byte_for_byte,
    a_row_id_is_never_used_again,
    the_table_refuses_a_row_that_could_not_be_sent,
);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(topic = "file.was.read", version = 3)]
struct FileRead {
    #[event(key)]
    path: String,
    a: f64,
    text: String,
}

async fn insert(bank: &Bank, id: &str, payload: &str) -> Result<(), DbErr> {
    let sql = format!(
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
         VALUES ('Order', '{id}', 'OrderPaid', '{payload}')"
    );
    bank.outbox.db().execute_unprepared(&sql).await.map(drop)
}

async fn four_columns_make_a_pending_event(engine: Engine) {
    let bank = Bank::new(engine).await;
    let payloads = [r#" {"z": 1e3,  "a": 1.10, "a": "🦀"} "#, "1.0", "null"];

    for payload in payloads {
        insert(&bank, "007", payload).await.unwrap();
    }

    assert_eq!(event_column(&bank, "payload").await, payloads);
    assert_eq!(event_column(&bank, "aggregate_id").await, ["007"; 3]);
    let ids = bank.column::<Uuid>("SELECT event_id FROM outbox_events");
    assert_eq!(BTreeSet::from_iter(ids.await).len(), 3);
    let pending = "outbox_events WHERE published_at IS NULL AND event_version = 1 \
                   AND created_at > '2020-01-01'";
    assert_eq!(bank.count(pending).await, 3);
}

async fn keys_and_payloads_are_kept_byte_for_byte(engine: Engine) {
    let bank = Bank::new(engine).await;
    let paths = [
        "a",
        "A",
        "a ",
        " a",
        "á",
        "a\u{301}",
        "🦀",
        "🐙",
        "1",
        "1.0",
        r"'\?$1",
        "\u{1}0\u{1}",
    ];
    let mut uow = bank.begin().await;
    let mut payloads = Vec::new();
    for path in paths {
        let (path, a, text) = (path.into(), 1e300, "\0 \"\\ \n 🦀".into());
        let event = FileRead { path, a, text };
        payloads.push(serde_json::to_string(&event).unwrap());
        uow.emit(event).unwrap();
    }
    uow.commit().await.unwrap();

    assert_eq!(event_column(&bank, "aggregate_id").await, paths);
    assert_eq!(event_column(&bank, "payload").await, payloads);
    for path in paths {
        let mut same = Query::select();
        same.column("id").from("outbox_events");
        same.and_where(Expr::col("aggregate_id").eq(path));
        let found = bank.outbox.db().query_all(&same).await.unwrap();
        assert_eq!(found.len(), 1, "{path:?}");
    }
    let described = "outbox_events WHERE aggregate_type = 'File' AND event_type = 'FileRead' \
                     AND topic = 'file.was.read' AND event_version = 3";
    assert_eq!(bank.count(described).await, 12);
}

async fn a_row_id_is_never_used_again(engine: Engine) {
    let bank = Bank::new(engine).await;
    insert(&bank, "1", "{}").await.unwrap();
    let first = bank.scalar::<i64>("SELECT id FROM outbox_events").await;

    bank.execute("DELETE FROM outbox_events").await;
    insert(&bank, "1", "{}").await.unwrap();

    assert!(bank.scalar::<i64>("SELECT id FROM outbox_events").await > first);
}

async fn the_table_refuses_a_row_that_could_not_be_sent(engine: Engine) {
    let bank = Bank::new(engine).await;

    insert(&bank, &"é".repeat(128), "{}").await.unwrap_err();
    let no_uuid = "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload) \
                   VALUES ('17', 'Order', '1', 'OrderPaid', '{}')";
    let refused = bank.outbox.db().execute_unprepared(no_uuid).await;

    refused.unwrap_err();
    assert_eq!(bank.count("outbox_events").await, 0);
}
