//! The billing example, as its README uses it.

use outbox_tests::{Engine, Process, TestDb, TestRabbit, eventually_equals, program, tier_tests};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::monitoring::http::curl;
use crate::privileges::{login, user_of};

tier_tests!(release: it_runs_with_no_server, it_runs_on_postgres_and_rabbitmq);

const GOOD: &str = r#"{"seats": 2, "card": "good"}"#;
const DECLINED: &str = r#"{"seats": 2, "card": "declined"}"#;

/// No time-out comes while a test runs, unless the test moves it.
const DAY_MS: &str = "86400000";

async fn it_runs_with_no_server() {
    let db = TestDb::new(Engine::Sqlite).await;
    bills_and_stops_cleanly(&db, db.url(), "local:").await;
}

async fn it_runs_on_postgres_and_rabbitmq() {
    let (db, rabbit) = (TestDb::new(Engine::Postgres).await, TestRabbit::new().await);
    // Row-level security passes over a superuser.
    let url = login(&db).await;
    db.execute(&format!("GRANT ALL ON SCHEMA public TO {}", user_of(&db)))
        .await;
    bills_and_stops_cleanly(&db, &url, rabbit.url()).await;
}

struct Service {
    process: Process,
    address: String,
}

impl Service {
    async fn start(db: &str, broker: &str) -> Self {
        let settings = [
            ("DATABASE_URL", db),
            ("BROKER_URL", broker),
            ("LISTEN", "127.0.0.1:0"),
            ("DAY_MS", DAY_MS),
        ];
        let mut process = Process::spawn(program("billing").envs(settings));
        let line = process.wait_for_line("listening on http://").await;
        Self {
            process,
            address: line.rsplit('/').next().unwrap().to_owned(),
        }
    }

    async fn post(&self, tenant: &str, path: &str, body: &str) -> u16 {
        let arguments = [
            "-H",
            &format!("tenant: {tenant}"),
            "-H",
            "content-type: application/json",
            "-d",
            body,
        ];
        curl(
            &format!("http://{}/customers/{path}", self.address),
            &arguments,
        )
        .await
        .status
    }

    /// Waits for the subscription's and the invoice's status, the number of lines, and what the ledger says is due.
    async fn expect(&self, tenant: &str, customer: &str, wanted: Value) {
        let (url, header) = (
            format!("http://{}/customers/{customer}", self.address),
            format!("tenant: {tenant}"),
        );
        eventually_equals(customer, wanted, async || {
            let it = curl(&url, &["-H", &header]).await.json();
            let lines = it["invoice"]["lines"].as_array().map(Vec::len);
            json!([
                it["subscription"]["status"],
                it["invoice"]["status"],
                lines,
                it["ledger"]["due_cents"]
            ])
        })
        .await;
    }
}

/// Waits for this many scheduled events, and makes them due.
async fn time_out(db: &TestDb, count: i64) {
    let waiting = "outbox_scheduled_events WHERE due_at > 0";
    eventually_equals("the time-outs", count, async || db.count(waiting).await).await;
    db.execute("UPDATE outbox_scheduled_events SET due_at = 0")
        .await;
}

async fn bills_and_stops_cleanly(db: &TestDb, url: &str, broker: &str) {
    let mut service = Service::start(url, broker).await;
    for (tenant, customer, wish) in [
        ("acme", "ada", GOOD),
        ("acme", "bo", GOOD),
        ("acme", "cy", DECLINED),
        ("zeta", "ada", DECLINED),
    ] {
        assert_eq!(service.post(tenant, customer, wish).await, 201);
    }
    assert_eq!(service.post("acme", "ada", GOOD).await, 409);
    assert_eq!(service.post("a:b", "ada", GOOD).await, 400);
    assert_eq!(
        service
            .post("acme", "di", r#"{"seats": 0, "card": "good"}"#)
            .await,
        422
    );
    assert_eq!(service.post("zeta", "bo/cancel", "").await, 404);
    assert_eq!(service.post("acme", "bo/cancel", "").await, 204);
    assert_eq!(service.post("acme", "bo/cancel", "").await, 422);

    time_out(db, 3).await;
    service
        .expect("acme", "ada", json!(["active", "paid", 2, 0]))
        .await;
    service
        .expect("acme", "bo", json!(["cancelled", null, null, 0]))
        .await;
    time_out(db, 2).await;
    service
        .expect("acme", "cy", json!(["active", "open", 3, 2200]))
        .await;
    assert_eq!(service.post("acme", "cy/pay", "").await, 204);
    assert_eq!(service.post("acme", "cy/pay", "").await, 422);
    service
        .expect("acme", "cy", json!(["active", "paid", 3, 0]))
        .await;
    for _ in 0..3 {
        time_out(db, 1).await;
    }
    service
        .expect("zeta", "ada", json!(["active", "written_off", 5, 0]))
        .await;
    assert_eq!(db.count("outbox_scheduled_events").await, 0);

    // A request that has begun when the signal comes.
    let mut client = TcpStream::connect(&service.address).await.unwrap();
    let head = format!(
        "POST /customers/eve HTTP/1.1\r\nhost: localhost\r\ntenant: acme\r\ncontent-type: application/json\r\n\
         expect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        GOOD.len()
    );
    client.write_all(head.as_bytes()).await.unwrap();
    client.read_u8().await.unwrap();
    service.process.terminate();
    service.process.wait_for_line("stopping").await;
    client.write_all(GOOD.as_bytes()).await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();

    assert!(answer.contains("201 Created"), "{answer}");
    assert!(service.process.wait().await.success());
    assert!(!service.process.output().contains("ERROR"));
    assert_eq!(db.count("outbox_relays").await, 0);
    time_out(db, 1).await;
    let service = Service::start(url, broker).await;
    service
        .expect("acme", "eve", json!(["active", "paid", 2, 0]))
        .await;
}
