//! Rows past a limit, and servers at one of theirs.

use std::time::Duration;

use lapin::types::{AMQPValue, FieldTable};
use outbox_core::Outbox;
use outbox_runtime::{Broker, Consumer, Part, Relay};
use outbox_tests::{
    EXCHANGE, Engine, Process, TestDb, TestRabbit, assert_each_key_in_order, connect, eventually,
    tier_tests,
};
use sea_orm::ConnectionTrait;
use serde_json::json;

use super::{Bench, QUEUE, problem, recovery};
use crate::consuming::handlers::{self, Script};
use crate::operating::on;

tier_tests!(brokers [Postgres, Sqlite]: a_row_of_100_mib_is_held_unread_and_every_reader_agrees);
tier_tests!(brokers [Postgres, Mysql, Sqlite]: the_limit_on_payloads_is_a_setting, long_headers_arrive_whole_or_hold_their_key);
tier_tests!(brokers:
    a_byte_that_is_not_utf_8_holds_only_its_key,
    a_broker_at_its_connection_limit_is_an_outage,
    a_database_out_of_connections_is_named,
    copies_for_other_queues_back_off_and_the_reason_says_so,
);

const INSERT: &str =
    "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload)";

async fn reason(bench: &Bench) -> String {
    bench.wait_for_held_keys(1).await;
    let select = "SELECT last_error FROM outbox_held_keys";
    bench.db.scalar(select).await
}

async fn a_row_of_100_mib_is_held_unread_and_every_reader_agrees(engine: Engine) {
    let bench = Bench::new(engine).await;
    let payload = match engine {
        Engine::Postgres => "to_json(repeat('x', 100 << 20))",
        _ => "'\"' || hex(zeroblob(50 << 20)) || '\"'",
    };
    let insert = format!("{INSERT} SELECT 'Order', 'huge', 'Changed', {payload}");
    bench.db.execute(&insert).await;
    bench.write(5, 1..=5).await;

    let relay = Process::spawn(&mut bench.command());

    let reason = reason(&bench).await;
    assert!(
        reason.contains("104857602 bytes, over the relay's limit of 16777216"),
        "{reason}"
    );
    bench.wait_for_pending(1).await;
    assert_each_key_in_order(&bench.rabbit.drain(QUEUE).await, 5, 5);
    assert!(relay.peak_memory() < 100, "{} MiB", relay.peak_memory());
    drop(relay);

    let listing = on(
        &bench.db,
        "events --aggregate-type Order --aggregate-id huge",
    )
    .await
    .ok();
    assert!(listing.contains("too large to read"), "{listing}");
    let export = on(&bench.db, "export").await;
    assert!(
        export.err.contains("lacks the payload") && export.out.len() < 100_000,
        "{}",
        export.err
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, export.out).unwrap();
    let local = Broker::connect("local:").await.unwrap();
    let group = Consumer::builder("stock", &bench.outbox, &local).handlers(handlers::usual());
    let replay = group.state(Script::default()).replay_all();
    let refusal = replay.check(file.path()).await.unwrap_err().to_string();
    assert!(refusal.contains("too large to export"), "{refusal}");
}

async fn the_limit_on_payloads_is_a_setting(engine: Engine) {
    let bench = Bench::new(engine).await;
    let start = async |limit| bench.builder().await.payload_limit(limit).start().await;
    let refusal = start(usize::MAX).await.unwrap_err().to_string();
    assert!(refusal.contains("128 MiB"), "{refusal}");
    bench.write(1, 1..=10).await;

    // Only the tenth has 8 bytes.
    let strict = start(7).await.unwrap();
    assert!(reason(&bench).await.contains("8 bytes"));
    bench.wait_for_pending(1).await;
    strict.shutdown().await.unwrap();

    let _relay = start(8).await.unwrap();
    bench.all_arrive(1, 10).await;
}

async fn long_headers_arrive_whole_or_hold_their_key(engine: Engine) {
    let bench = Bench::new(engine).await;
    bench.write(100, 1..=2).await;
    let note = "é".repeat(5000);
    let set = |note: &str| format!(r#"UPDATE outbox_events SET headers = '{{"note":"{note}"}}'"#);
    bench.db.execute(&set(&note)).await;
    let too_long = set(&note.repeat(30)) + " WHERE aggregate_id = 'k99'";
    bench.db.execute(&too_long).await;

    let _relay = bench.relay().await;

    bench.wait_for_pending(2).await;
    assert!(reason(&bench).await.contains("over the limit of 16384"));
    let arrivals = bench.rabbit.drain(QUEUE).await;
    assert_each_key_in_order(&arrivals, 99, 2);
    assert!(
        arrivals
            .iter()
            .all(|it| it.header("note").as_ref() == Some(&note))
    );
    let export = on(&bench.db, "export").await;
    assert_eq!(export.err.matches("is not exported whole").count(), 2);
    assert_eq!(export.out.matches(r#""flaw":"its headers"#).count(), 2);
}

async fn a_byte_that_is_not_utf_8_holds_only_its_key() {
    let db = TestDb::new(Engine::Postgres).await;
    let sql_ascii = "UPDATE pg_database SET encoding = 0 WHERE datname = current_database()";
    db.execute(sql_ascii).await;
    let bench = Bench::on(db, TestRabbit::new().await).await;
    bench.write(20, 1..=5).await;
    let latin_1 = r"convert_from('\x22e922'::bytea, 'SQL_ASCII')::json";
    let insert = format!("{INSERT} SELECT 'Order', 'old', 'Changed', {latin_1}");
    bench.outbox.db().execute_unprepared(&insert).await.unwrap();
    bench.write(20, 6..=10).await;

    let _relay = bench.relay().await;

    bench.wait_for_pending(1).await;
    assert!(reason(&bench).await.contains("not UTF-8"));
    assert_each_key_in_order(&bench.rabbit.drain(QUEUE).await, 20, 10);
}

async fn a_broker_at_its_connection_limit_is_an_outage() {
    let bench = Bench::new(Engine::Postgres).await;
    let limit = "vhost-limits/{vhost}/max-connections";
    bench
        .rabbit
        .api("PUT", limit, Some(json!({"value": 0})))
        .await;
    bench.write(3, 1..=3).await;

    let relay = bench.relay().await;

    let reason = problem(&relay, Part::Broker).await;
    assert!(reason.contains("connection limit"), "{reason}");
    bench.rabbit.api("DELETE", limit, None).await;
    recovery(&relay).await;
    bench.all_arrive(3, 3).await;
}

async fn a_database_out_of_connections_is_named() {
    let bench = Bench::new(Engine::Postgres).await;
    let role = bench.db.name();
    let create = format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'secret' CONNECTION LIMIT 0; \
         GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}"
    );
    bench.db.execute(&create).await;
    bench.write(3, 1..=3).await;
    let (_, place) = bench.db.url().split_once('@').unwrap();
    let url = format!("postgres://{role}:secret@{place}");

    let mut relay = Process::spawn(bench.command().env("DATABASE_URL", &url));

    relay.wait_for_line("too many connections").await;
    bench
        .db
        .execute(&format!("ALTER ROLE {role} CONNECTION LIMIT -1"))
        .await;
    bench.all_arrive(3, 3).await;
    drop(relay);

    // The same once it runs, in a pool of the application's.
    let outbox = Outbox::new(connect(&url, 4).await);
    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    let relay = Relay::builder(&outbox, &broker).start().await.unwrap();
    bench
        .db
        .execute(&format!("ALTER ROLE {role} CONNECTION LIMIT 0"))
        .await;
    let end =
        format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'");
    eventually("health names the cause", async || {
        bench.db.execute(&end).await;
        relay.health().to_string().contains("too many connections")
    })
    .await;
}

async fn copies_for_other_queues_back_off_and_the_reason_says_so() {
    let bench = Bench::new(Engine::Postgres).await;
    let mut full = FieldTable::default();
    full.insert("x-max-length".into(), 0.into());
    full.insert(
        "x-overflow".into(),
        AMQPValue::LongString("reject-publish".into()),
    );
    bench.rabbit.declare_queue_with("full", full).await;
    bench.rabbit.bind("full", EXCHANGE, "#").await;
    bench.write(1, 1..=1).await;

    let (first, longest) = (Duration::from_millis(100), Duration::from_millis(500));
    let _relay = bench
        .builder()
        .await
        .backoff(first, longest)
        .start()
        .await
        .unwrap();

    assert!(reason(&bench).await.contains("get a copy at each attempt"));
    let resting = "outbox_held_keys WHERE retry_at > clock_timestamp() + '1 s'";
    eventually("it waits past the usual back-off", async || {
        bench.db.count(resting).await == 1
    })
    .await;
    bench.rabbit.delete_queue("full").await;
    assert!(bench.all_arrive(1, 1).await > 0);
}
