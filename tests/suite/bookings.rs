//! The axum example, as its README uses it.

use outbox_tests::{Engine, Process, TestDb, TestRabbit, eventually_equals, program, tier_tests};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::monitoring::http::{curl, get};

tier_tests!(release: it_runs_with_no_server, it_runs_on_postgres_and_rabbitmq);

const WISH: &str = r#"{"show": "hamlet", "seats": 2}"#;

async fn it_runs_with_no_server() {
    books_and_stops_cleanly(&TestDb::new(Engine::Sqlite).await, "local:").await;
}

async fn it_runs_on_postgres_and_rabbitmq() {
    let rabbit = TestRabbit::new().await;
    books_and_stops_cleanly(&TestDb::new(Engine::Postgres).await, rabbit.url()).await;
}

/// Gives its address too.
async fn start(db: &TestDb, broker: &str) -> (Process, String) {
    let settings = [
        ("DATABASE_URL", db.url()),
        ("BROKER_URL", broker),
        ("LISTEN", "127.0.0.1:0"),
    ];
    let mut service = Process::spawn(program("bookings").envs(settings));
    let line = service.wait_for_line("listening on http://").await;
    (service, line.rsplit('/').next().unwrap().to_owned())
}

async fn wait_for_seats(address: &str, seats: i64) {
    let taken =
        async || get(&format!("http://{address}/shows/hamlet")).await.json()["seats_taken"].clone();
    eventually_equals("the seats", seats, taken).await;
}

async fn books_and_stops_cleanly(db: &TestDb, broker: &str) {
    let (mut service, address) = start(db, broker).await;
    let post = async |path: &str, body| {
        let arguments = ["-H", "content-type: application/json", "-d", body];
        curl(&format!("http://{address}{path}"), &arguments)
            .await
            .status
    };
    assert_eq!(post("/bookings", WISH).await, 201);
    assert_eq!(post("/bookings", WISH).await, 201);
    assert_eq!(
        post("/bookings", r#"{"show": "hamlet", "seats": 0}"#).await,
        422
    );
    wait_for_seats(&address, 4).await;
    assert_eq!(post("/bookings/1/cancel", "").await, 204);
    assert_eq!(post("/bookings/1/cancel", "").await, 422);
    assert_eq!(post("/bookings/9/cancel", "").await, 404);
    wait_for_seats(&address, 2).await;

    // A request that has begun when the signal comes.
    let mut client = TcpStream::connect(&address).await.unwrap();
    let head = format!(
        "POST /bookings HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         expect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        WISH.len()
    );
    client.write_all(head.as_bytes()).await.unwrap();
    client.read_u8().await.unwrap();
    service.terminate();
    service.wait_for_line("stopping").await;
    client.write_all(WISH.as_bytes()).await.unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();

    assert!(answer.contains("201 Created"), "{answer}");
    assert!(service.wait().await.success());
    assert!(!service.output().contains("ERROR"));
    assert_eq!(db.count("outbox_relays").await, 0);
    let (_service, address) = start(db, broker).await;
    wait_for_seats(&address, 4).await;
}
