//! Tables as public projects have them, each from its first dry run to its finish.

use outbox_tests::{EXCHANGE, Engine, Process, TestRabbit, eventually_equals, tier_tests};
use sea_orm::ConnectionTrait;
use serde_json::Value;

use super::{move_in, objects, spelled, with_table};
use crate::operating::{on, outbox};

tier_tests!(brokers [Postgres, Mysql, Sqlite]: eight_shapes_move_in);

struct Shape {
    table: &'static str,
    columns: &'static str,
    /// An old writer's columns and values.
    insert: &'static str,
    /// The old poller's assignment, and its condition for a row to send.
    poller: Option<(&'static str, &'static str)>,
    mapping: &'static str,
    topic: &'static str,
}

const SHAPES: [Shape; 8] = [
    // Debezium's.
    Shape {
        table: "outbox",
        columns: "id $uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL,
                  type varchar(255) NOT NULL, payload $json",
        insert: "VALUES ('{id}', 'Order', '{key}', 'OrderPaid', '{payload}')",
        poller: None,
        mapping: r#"
            aggregate_type = "aggregatetype"
            aggregate_id = "aggregateid"
            event_type = "type"
            payload = "payload"
            sent = "true"
            mark_sent = {}"#,
        topic: "order.paid",
    },
    Shape {
        table: "outboxes",
        columns: "id $uuid PRIMARY KEY, aggregate_type varchar(255) NOT NULL, aggregate_id varchar(255) NOT NULL,
                  event_type varchar(255) NOT NULL, payload $json NOT NULL, created_at $time NOT NULL, published_at $time",
        insert: "VALUES ('{id}', 'Order', '{key}', 'OrderPaid', '{payload}', '{time}', NULL)",
        poller: Some(("published_at = created_at", "published_at IS NULL")),
        mapping: r#"
            aggregate_type = "aggregate_type"
            aggregate_id = "aggregate_id"
            event_type = "event_type"
            payload = "payload"
            created_at = "created_at"
            order_by = "created_at"
            sent = "published_at IS NOT NULL"
            mark_sent = { published_at = "CURRENT_TIMESTAMP" }"#,
        topic: "order.paid",
    },
    Shape {
        table: "outbox_events",
        columns: "id $serial, aggregate_type varchar(255) NOT NULL, aggregate_id $uuid NOT NULL, event_type varchar(255) NOT NULL,
                  payload text NOT NULL, created_at $time NOT NULL, processed boolean NOT NULL",
        insert: "(aggregate_type, aggregate_id, event_type, payload, created_at, processed)
                 VALUES ('Order', '00000000-0000-4000-8000-00000000000{key}', 'OrderPaid', '{payload}', '{time}', false)",
        poller: Some(("processed = true", "NOT processed")),
        mapping: r#"
            aggregate_type = "aggregate_type"
            aggregate_id = "aggregate_id"
            event_type = "event_type"
            payload = "payload"
            order_by = "id"
            sent = "processed"
            mark_sent = { processed = "true" }"#,
        topic: "order.paid",
    },
    // Prisma's.
    Shape {
        table: "OutboxEvent",
        columns: "id varchar(191) PRIMARY KEY, `aggregateId` varchar(191) NOT NULL, `eventName` varchar(191) NOT NULL,
                  payload text NOT NULL, status varchar(20) NOT NULL DEFAULT 'PENDING', `createdAt` $time NOT NULL",
        insert: "(id, `aggregateId`, `eventName`, payload, `createdAt`) VALUES ('cuid{id}', '{key}', 'OrderPaid', '{payload}', '{time}')",
        poller: Some(("status = 'SENT'", "status = 'PENDING'")),
        mapping: r#"
            aggregate_type = "'Order'"
            aggregate_id = '`aggregateId`'
            event_type = '`eventName`'
            payload = "payload -- it is text"
            order_by = '`createdAt`, id'
            sent = "status = 'SENT'"
            mark_sent = { status = "'SENT'" }"#,
        topic: "order.paid",
    },
    // Rails's.
    Shape {
        table: "outbox_events",
        columns: "id $serial, aggregate_type varchar(255) NOT NULL, aggregate_id bigint NOT NULL, event_type varchar(255) NOT NULL,
                  payload $json NOT NULL, published_at $time, created_at $time NOT NULL, updated_at $time NOT NULL",
        insert: "(aggregate_type, aggregate_id, event_type, payload, published_at, created_at, updated_at)
                 VALUES ('Order', {key}, 'OrderPaid', '{payload}', NULL, '{time}', '{time}')",
        poller: Some(("published_at = created_at", "published_at IS NULL")),
        mapping: r#"
            aggregate_type = "aggregate_type"
            aggregate_id = "aggregate_id"
            event_type = "event_type"
            payload = "payload"
            created_at = "created_at"
            order_by = "id"
            sent = "published_at IS NOT NULL"
            mark_sent = { published_at = "CURRENT_TIMESTAMP", updated_at = "CURRENT_TIMESTAMP" }"#,
        topic: "order.paid",
    },
    // Django's, which writes a UUID without dashes.
    Shape {
        table: "published",
        columns: "id $uuid PRIMARY KEY, destination varchar(255) NOT NULL, body $json NOT NULL, headers $json,
                  added $time NOT NULL, status int NOT NULL",
        insert: r#"VALUES (REPLACE('{id}', '-', ''){cast}, 'orders.v1', '{payload}', '{"tenant": "north"}', '{time}', 1)"#,
        poller: Some(("status = 2", "status = 1")),
        mapping: r#"
            aggregate_type = "'Message'"
            aggregate_id = "destination"
            event_type = "'Published'"
            topic = "destination"
            payload = "body"
            headers = "headers"
            order_by = "added"
            sent = "status = 2"
            mark_sent = { status = "2" }"#,
        topic: "orders.v1",
    },
    Shape {
        table: "outbox_messages",
        columns: "id $identity, topic varchar(255) NOT NULL, payload $json NOT NULL, metadata $json, published_at $time",
        insert: r#"(topic, payload, metadata) VALUES ('orders.paid', '{payload}', '{"tenant": "north"}')"#,
        poller: Some(("published_at = CURRENT_TIMESTAMP", "published_at IS NULL")),
        mapping: r#"
            aggregate_type = "'Message'"
            aggregate_id = "'all'"
            event_type = "topic"
            topic = "topic"
            payload = "payload"
            headers = "metadata"
            order_by = "id"
            sent = "published_at IS NOT NULL"
            mark_sent = { published_at = "CURRENT_TIMESTAMP" }"#,
        topic: "orders.paid",
    },
    Shape {
        table: "outbox_message",
        columns: "id $serial, aggregate_type varchar(255) NOT NULL, aggregate_id bigint NOT NULL, event_type varchar(255) NOT NULL,
                  payload $json NOT NULL, status varchar(20) NOT NULL",
        insert: "(aggregate_type, aggregate_id, event_type, payload, status) VALUES ('Order', {key}, 'OrderPaid', '{payload}', 'NEW')",
        poller: Some(("status = 'DONE'", "status = 'NEW'")),
        mapping: r#"
            aggregate_type = "aggregate_type"
            aggregate_id = "aggregate_id"
            event_type = "event_type"
            payload = "payload"
            order_by = "id"
            sent = "status = 'DONE'"
            mark_sent = { status = "'DONE'" }"#,
        topic: "order.paid",
    },
];

/// Later rows have lower ones.
fn uuid_of(n: i64) -> String {
    format!("abcdef{:02}-0000-4000-8000-000000000000", 99 - n)
}

impl Shape {
    fn insert(&self, engine: Engine, n: i64) -> String {
        let cast = if engine == Engine::Postgres {
            "::uuid"
        } else {
            ""
        };
        let values = (self.insert.replace("{id}", &uuid_of(n)))
            .replace("{cast}", cast)
            .replace("{key}", &(n % 2).to_string())
            .replace("{payload}", &format!(r#"{{"n": {n}, "city": "Zürich"}}"#))
            .replace("{time}", &format!("2026-01-31 12:00:{n:02}"));
        spelled(engine, &format!("INSERT INTO `{}` {values}", self.table))
    }
}

async fn eight_shapes_move_in(engine: Engine) {
    let rabbit = TestRabbit::new().await;
    rabbit.subscribe("all", EXCHANGE, "#").await;
    for shape in &SHAPES {
        println!("moving {} ({})", shape.table, shape.columns);
        moves_in(engine, shape, &rabbit).await;
    }
}

async fn moves_in(engine: Engine, shape: &Shape, rabbit: &TestRabbit) {
    let table = spelled(engine, &format!("`{}`", shape.table));
    let db = with_table(engine, &format!("CREATE TABLE {table} ({})", shape.columns)).await;
    let mapping = spelled(
        engine,
        &format!("table = {:?}\n{}", shape.table, shape.mapping),
    );
    let (flags, events) = match (shape.table, engine) {
        ("outbox_events", Engine::Postgres) => ("--schema events", "events.outbox_events"),
        _ => ("", "outbox_events"),
    };
    let mut unsent = Vec::from_iter(2..8);
    for n in 0..2 {
        db.execute(&shape.insert(engine, n)).await;
    }
    match shape.poller {
        Some((mark, _)) => drop(db.execute(&format!("UPDATE {table} SET {mark}")).await),
        None => unsent.clear(),
    }
    // Where a time gives the order, neither the ids nor the rows' places do.
    let mut stored = unsent.clone();
    if shape.insert.contains("{id}") {
        stored.reverse();
    }
    for n in stored {
        db.execute(&shape.insert(engine, n)).await;
    }

    let before = objects(&db, "").await;
    let shown = move_in(&db, &mapping, &format!("--dry-run {flags}"))
        .await
        .ok();
    assert!(
        shown.contains(shape.topic) && shown.contains("Zürich"),
        "{shown}"
    );
    assert_eq!(objects(&db, "").await, before);

    let said = move_in(&db, &mapping, flags).await.ok();
    assert!(said.contains(&format!(": {}.", unsent.len())), "{said}");
    for n in 8..12 {
        let insert = shape.insert(engine, n);
        match shape.poller {
            Some(_) => db.execute(&insert).await,
            None => {
                db.execute(&format!("BEGIN; {insert}; DELETE FROM {table}; COMMIT"))
                    .await
            }
        };
        unsent.push(n);
    }
    db.execute(&format!("BEGIN; {}; ROLLBACK", shape.insert(engine, 12)))
        .await;
    assert!(move_in(&db, &mapping, flags).await.ok().contains("already"));
    // Where our table has taken its place, a poller that reads `published_at` reads ours.
    let has_our_mark = shape.table == events && shape.columns.contains("published_at");
    if let Some((_, wanted)) = shape.poller.filter(|_| !has_our_mark) {
        assert_eq!(db.count(&format!("{table} WHERE {wanted}")).await, 0);
    }
    assert!(
        !on(&db, &format!("migrate {flags}"))
            .await
            .ok()
            .contains("hand-made")
    );

    let mut relay = outbox(db.url(), &format!("relay {flags}"));
    let relay = Process::spawn(relay.env("BROKER_URL", rabbit.url()));
    let pending = format!("{events} WHERE published_at IS NULL");
    eventually_equals("the pending events", 0, async || db.count(&pending).await).await;
    drop(relay);
    let mut arrived = Vec::new();
    for message in rabbit.drain("all").await {
        let body: Value = serde_json::from_slice(&message.body).unwrap();
        let n = body["n"].as_i64().unwrap();
        assert_eq!(
            (&*message.routing_key, &body["city"]),
            (shape.topic, &"Zürich".into())
        );
        assert_eq!(
            message.id() == uuid_of(n),
            shape.columns.starts_with("id $uuid")
        );
        let has_tenant = format!("{:?}", message.properties.headers()).contains("tenant");
        assert_eq!(has_tenant, shape.insert.contains("tenant"));
        arrived.push(n);
    }
    if shape.insert.contains("{key}") {
        arrived.sort_by_key(|n| n % 2);
        unsent.sort_by_key(|n| n % 2);
    }
    assert_eq!(arrived, unsent);

    for _ in 0..2 {
        let said = move_in(&db, &mapping, &format!("--finish --yes {flags}"))
            .await
            .ok();
        assert!(said.contains(&format!("{}_retired", shape.table)), "{said}");
    }
    move_in(&db, &mapping, flags).await.ok();
    assert_eq!(objects(&db, "outbox_move").await, 0);
    let forgotten = shape.insert(engine, 13);
    db.connect()
        .await
        .execute_unprepared(&forgotten)
        .await
        .unwrap_err();
    assert_eq!(db.count(events).await, unsent.len() as i64);
}
