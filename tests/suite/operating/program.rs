//! `outbox migrate`, `relay` and `status`, and what they say to bad input.

use outbox_tests::{
    Backlog, EXCHANGE, Engine, Process, TestDb, TestRabbit, assert_each_key_in_order, engine_tests,
    password_of, tier_tests, with_password,
};
use serde_json::Value;

use super::{backdate, migrated, on, outbox, run};

tier_tests!(brokers [Postgres, Mysql, Sqlite]: it_migrates_relays_and_reports, the_printed_migration_works);
tier_tests!(brokers: mistakes_are_named_and_passwords_are_not);
engine_tests!([Postgres, Mysql]: a_wrong_database_password_is_named);

async fn it_migrates_relays_and_reports(engine: Engine) {
    let (db, rabbit) = (TestDb::new(engine).await, TestRabbit::new().await);
    on(&db, "status").await.fails_with("outbox migrate");
    on(&db, "migrate --service orders").await.ok();
    Backlog::new(10, 10).insert(&db).await;
    backdate(&db, 1).await;

    let status = on(&db, "status --json").await.json();
    assert_eq!(
        [
            &status["pending"],
            &status["relays"],
            &status["held_keys"],
            &status["dead"]
        ],
        [100, 0, 0, 0]
    );
    for lag in ["max_lag_seconds", "avg_lag_seconds"] {
        assert!(
            (86_000.0..87_000.0).contains(&status[lag].as_f64().unwrap()),
            "{status}"
        );
    }
    assert_eq!(on(&db, "status --max-lag 10s").await.code, 1);
    on(&db, "status --max-lag 2d").await.ok();

    rabbit.subscribe("all", EXCHANGE, "#").await;
    let mut relay = Process::spawn(
        outbox(db.url(), "relay")
            .env("BROKER_URL", rabbit.url())
            .env("OUTBOX_LOG_FORMAT", "json"),
    );
    assert_each_key_in_order(&rabbit.take("all", 100).await, 10, 10);
    assert_eq!(on(&db, "status --json").await.json()["relays"], 1);
    relay.terminate();
    assert!(relay.wait().await.success());
    for line in relay.lines() {
        assert!(serde_json::from_str::<Value>(&line).unwrap()["level"].is_string());
    }
    let status = on(&db, "status --json --max-lag 1s").await.json();
    assert_eq!([&status["pending"], &status["relays"]], [0, 0]);
}

async fn the_printed_migration_works(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute(&on(&db, "migrate --print --service it's").await.ok())
        .await;
    assert_eq!(on(&db, "status --json").await.json()["service"], "it's");
}

async fn a_wrong_database_password_is_named(engine: Engine) {
    let db = TestDb::new(engine).await;
    let said = run(outbox(&with_password(db.url(), "hunter2"), "status"))
        .await
        .fails_with("password");
    assert!(!said.contains("hunter2"), "{said}");
}

async fn mistakes_are_named_and_passwords_are_not() {
    for (url, cause) in [
        ("\"postgres://me:hunter2@127.0.0.1/db\"", "no quotes"),
        ("postgres://me:hunter2#x@127.0.0.1/db", "percent-encode"),
        ("postgres://me:1/hunter2@127.0.0.1/db", "percent-encode"),
        ("sqlite:///no/such/folder/a.db", "cannot open"),
    ] {
        let said = run(outbox(url, "status")).await.fails_with(cause);
        assert!(!said.contains("hunter2"), "{said}");
    }
    let ((db, _), rabbit) = (
        migrated(Engine::Sqlite, "orders").await,
        TestRabbit::new().await,
    );
    let wrong = with_password(rabbit.url(), "hunter2");
    let said = on(&db, &format!("relay --broker-url {wrong}"))
        .await
        .fails_with("ACCESS_REFUSED");
    assert!(!said.contains("hunter2"), "{said}");
    on(&db, "status --max-lag 10").await.fails_with("--max-lag");
    on(&db, "cleanup --keep-published soon")
        .await
        .fails_with("7d");

    let mut help = outbox(db.url(), "relay --help");
    help.env("BROKER_URL", rabbit.url())
        .env("OUTBOX_TOKEN", "hunter2");
    let help = run(help).await.ok();
    assert!(
        !help.contains("hunter2") && !help.contains(&format!(":{}@", password_of(rabbit.url()))),
        "{help}"
    );
}
