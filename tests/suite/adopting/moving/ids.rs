//! The ids that moved rows get.

use outbox_core::{Mapping, Migrations, Outbox};
use outbox_tests::{Engine, TestDb, engine_tests};

engine_tests!(an_id_that_repeats_is_refused_until_the_mapping_asks_for_new_ones);

async fn an_id_that_repeats_is_refused_until_the_mapping_asks_for_new_ones(engine: Engine) {
    let (db, id) = (TestDb::new(engine).await, uuid::Uuid::new_v4());
    db.execute("CREATE TABLE changes (id VARCHAR(36), version INT, PRIMARY KEY (id, version))")
        .await;
    db.execute(&format!(
        "INSERT INTO changes VALUES ('{id}', 1), ('{id}', 2)"
    ))
    .await;
    let outbox = Outbox::new(db.connect().await);
    let mapping = Mapping::new("changes")
        .aggregate_type("'Order'")
        .aggregate_id("id")
        .event_type("'Changed'")
        .payload("version")
        .order_by("version")
        .sent("1 = 0")
        .no_mark();

    let refusal = Migrations::new()
        .move_in(&outbox, &mapping)
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("the same in several rows"), "{refusal}");
    Migrations::new()
        .move_in(&outbox, &mapping.event_id("NULL"))
        .await
        .unwrap();
    assert_eq!(
        db.count("(SELECT DISTINCT event_id FROM outbox_events) AS ids")
            .await,
        2
    );
}
