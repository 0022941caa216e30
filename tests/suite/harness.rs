//! The harness does what other tests rely on: it isolates them, and its faults are real.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use outbox_tests::{
    Certificates, ClientCertificate, Engine, Logs, Process, Proxy, Received, Server, ServerKind,
    TestDb, TestRabbit, connect, engine_tests, eventually, eventually_equals, local_tests, soon,
    tier_tests, with_host, with_password,
};
use sea_orm::{ConnectionTrait, Database, TransactionTrait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(300);

engine_tests!(databases_are_separate_and_read_alike);
engine_tests!([Postgres, Mysql]:
    a_database_needs_its_password_and_is_deleted_on_drop,
    a_commit_is_cut_before_or_after_the_server_sees_it,
);
tier_tests!(faults [Postgres, Mysql]: a_killed_database_returns_with_its_data, database_tls_checks_both_sides);
tier_tests!(faults:
    a_queue_gives_exactly_the_messages_asked_for,
    a_long_quorum_queue_is_read_in_order,
    a_private_broker_blocks_on_an_alarm_and_survives_a_kill,
    broker_tls_checks_both_sides,
    pgbouncer_shares_a_session_between_clients,
);
local_tests!(
    the_proxy_delays_silences_and_refuses,
    the_proxy_matches_bytes_across_reads,
    a_process_is_paused_resumed_and_ended,
    logs_hold_the_lines_of_this_test_only,
);

async fn databases_are_separate_and_read_alike(engine: Engine) {
    let (db, other) = (TestDb::new(engine).await, TestDb::new(engine).await);
    for db in [&db, &other] {
        db.execute("CREATE TABLE notes (id SMALLINT, body TEXT)")
            .await;
    }
    assert_eq!(
        db.execute("INSERT INTO notes VALUES (1, 'é🦀'), (2, NULL)")
            .await,
        2
    );

    assert_eq!(
        db.column::<i64>("SELECT id FROM notes ORDER BY id").await,
        [1, 2]
    );
    let bodies: Vec<Option<String>> = db.column("SELECT body FROM notes ORDER BY id").await;
    assert_eq!(bodies, [Some("é🦀".to_owned()), None]);
    assert!(
        db.scalar::<bool>("SELECT body IS NULL FROM notes WHERE id = 2")
            .await
    );
    assert_eq!(other.count("notes").await, 0);
}

async fn a_database_needs_its_password_and_is_deleted_on_drop(engine: Engine) {
    let db = TestDb::new(engine).await;
    let url = db.url().to_owned();
    assert!(
        Database::connect(with_password(&url, "wrong"))
            .await
            .is_err()
    );

    db.execute("CREATE TABLE notes (id INT)").await;
    let open = db.connect().await.begin().await.unwrap();
    open.execute_unprepared("INSERT INTO notes VALUES (1)")
        .await
        .unwrap();
    drop(db);
    assert!(Database::connect(url).await.is_err());
}

async fn a_commit_is_cut_before_or_after_the_server_sees_it(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute("CREATE TABLE notes (id INT)").await;
    let proxy = Proxy::to(db.url()).await;
    let connection = connect(proxy.url(), 1).await;
    let insert = async |id: u8| {
        let transaction = connection.begin().await.unwrap();
        let sql = format!("INSERT INTO notes VALUES ({id})");
        transaction.execute_unprepared(&sql).await.unwrap();
        transaction.commit().await
    };

    proxy.cut_before("COMMIT");
    insert(1).await.unwrap_err();
    proxy.cut_after("COMMIT");
    insert(2).await.unwrap_err();
    insert(3).await.unwrap();

    assert_eq!(proxy.matches(), 2);
    assert_eq!(
        db.column::<i64>("SELECT id FROM notes ORDER BY id").await,
        [2, 3]
    );
}

async fn a_killed_database_returns_with_its_data(engine: Engine) {
    let server = Server::start(engine).await;
    let db = TestDb::on(&server).await;
    db.execute("CREATE TABLE notes (id INT); INSERT INTO notes VALUES (1)")
        .await;
    let open = db.connect().await.begin().await.unwrap();
    open.execute_unprepared("INSERT INTO notes VALUES (2)")
        .await
        .unwrap();

    server.kill().await;
    open.commit().await.unwrap_err();
    server.restart().await;
    assert_eq!(db.column::<i64>("SELECT id FROM notes").await, [1]);

    server.stop().await;
    server.restart().await;
    assert_eq!(db.count("notes").await, 1);
}

async fn database_tls_checks_both_sides(engine: Engine) {
    let (trusted, stranger) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server = Server::start_tls(engine, &trusted, ClientCertificate::Required).await;
    let db = TestDb::on(&server).await;
    assert_eq!(db.scalar::<i64>("SELECT 1").await, 1);

    let other_authority = db.url().replace(
        &encoded(&trusted.ca().to_string_lossy()),
        &encoded(&stranger.ca().to_string_lossy()),
    );
    let (no_client_certificate, _) = db.url().split_once("&ssl-cert").unwrap();
    for url in [
        &other_authority,
        no_client_certificate,
        &with_host(db.url(), "127.0.0.1"),
    ] {
        assert!(Database::connect(url).await.is_err(), "{url} connected");
    }
}

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

async fn a_queue_gives_exactly_the_messages_asked_for() {
    let (rabbit, other) = (TestRabbit::new().await, TestRabbit::new().await);
    for rabbit in [&rabbit, &other] {
        rabbit.subscribe("audit", "events", "order.*").await;
    }
    for id in ["1", "2", "3"] {
        let properties = BasicProperties::default().with_message_id(id.into());
        rabbit
            .publish("events", "order.placed", properties, id)
            .await;
    }

    let first = rabbit.take("audit", 2).await;
    assert_eq!([first[0].id(), first[1].text()], ["1", "2"]);
    assert_eq!(rabbit.depth("audit").await, 1);
    assert_eq!(rabbit.drain("audit").await[0].json(), 3);
    assert_eq!(other.drain("audit").await, []);
}

async fn a_long_quorum_queue_is_read_in_order() {
    let rabbit = TestRabbit::new().await;
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    rabbit.declare_queue_with("audit", arguments).await;
    let bodies: Vec<_> = (0..2500).map(|number| number.to_string()).collect();
    let channel = rabbit.channel().await;
    for body in &bodies {
        let (options, properties) = Default::default();
        let publish = channel.basic_publish(
            "".into(),
            "audit".into(),
            options,
            body.as_bytes(),
            properties,
        );
        publish.await.unwrap();
    }
    channel.wait_for_confirms().await.unwrap();

    let mut messages = rabbit.take("audit", 1200).await;
    messages.extend(rabbit.drain("audit").await);
    assert_eq!(
        messages.iter().map(Received::text).collect::<Vec<_>>(),
        bodies
    );
}

async fn a_private_broker_blocks_on_an_alarm_and_survives_a_kill() {
    let server = Server::start(ServerKind::Rabbitmq).await;
    let rabbit = TestRabbit::on(&server).await;
    rabbit.subscribe("audit", "events", "#").await;

    server.raise_memory_alarm().await;
    let persistent = BasicProperties::default().with_delivery_mode(2);
    let mut publish = Box::pin(rabbit.publish("events", "order", persistent, "kept"));
    assert!(timeout(A_WHILE, &mut publish).await.is_err());
    server.clear_memory_alarm().await;
    publish.await;

    server.restart().await;
    assert_eq!(rabbit.take("audit", 1).await[0].text(), "kept");
}

async fn broker_tls_checks_both_sides() {
    let (trusted, stranger) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server =
        Server::start_tls(ServerKind::Rabbitmq, &trusted, ClientCertificate::Required).await;
    let rabbit = TestRabbit::on(&server).await;
    rabbit.declare_queue("audit").await;

    let mut anonymous = trusted.amqp_config();
    anonymous.identity = None;
    let mut distrusting = trusted.amqp_config();
    distrusting.cert_chain = stranger.amqp_config().cert_chain;
    for (url, tls) in [
        (rabbit.url(), anonymous),
        (rabbit.url(), distrusting),
        (&with_host(rabbit.url(), "127.0.0.1"), trusted.amqp_config()),
    ] {
        let runtime = lapin::runtime::default_runtime().unwrap();
        let connecting =
            lapin::Connection::connect_with_config(url, Default::default(), tls, runtime);
        soon("the handshake fails", connecting).await.unwrap_err();
    }
}

async fn pgbouncer_shares_a_session_between_clients() {
    let db = TestDb::new(Engine::Postgres).await;
    db.execute("CREATE TABLE sessions (pid INT)").await;
    let pgbouncer = Server::pgbouncer(&db).await;

    let mut clients = Vec::new();
    for _ in 0..12 {
        let client = connect(pgbouncer.url(), 1).await;
        client
            .execute_unprepared("INSERT INTO sessions VALUES (pg_backend_pid())")
            .await
            .unwrap();
        clients.push(client);
    }
    assert_eq!(db.count("sessions").await, 12);
    assert!(
        db.scalar::<i64>("SELECT COUNT(DISTINCT pid) FROM sessions")
            .await
            < 12
    );
}

/// A proxy in front of a server that echoes, and the proxy's address.
async fn echo_proxy() -> (Proxy, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::to(&format!("echo://{}", listener.local_addr().unwrap())).await;
    tokio::spawn(async move {
        loop {
            let (mut source, mut sink) = listener.accept().await.unwrap().0.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut source, &mut sink).await });
        }
    });
    let address = proxy.url().replace("echo://", "");
    (proxy, address)
}

async fn echo(stream: &mut TcpStream, byte: u8) -> std::io::Result<u8> {
    stream.write_u8(byte).await?;
    stream.read_u8().await
}

async fn the_proxy_delays_silences_and_refuses() {
    let (proxy, address) = echo_proxy().await;
    let dial = async || TcpStream::connect(&address).await.unwrap();
    let mut first = dial().await;

    proxy.slow(A_WHILE);
    let start = Instant::now();
    echo(&mut first, 1).await.unwrap();
    assert!(start.elapsed() >= 2 * A_WHILE);
    proxy.restore();

    proxy.go_silent();
    assert!(timeout(A_WHILE, echo(&mut first, 2)).await.is_err());
    proxy.restore();
    assert_eq!(first.read_u8().await.unwrap(), 2);

    proxy.strand();
    assert!(timeout(A_WHILE, echo(&mut first, 3)).await.is_err());
    let mut second = dial().await;
    echo(&mut second, 4).await.unwrap();

    proxy.refuse();
    echo(&mut second, 5).await.unwrap_err();
    echo(&mut dial().await, 6).await.unwrap_err();
    proxy.restore();
    echo(&mut dial().await, 7).await.unwrap();
}

async fn the_proxy_matches_bytes_across_reads() {
    let (proxy, address) = echo_proxy().await;
    let mut stream = TcpStream::connect(address).await.unwrap();
    proxy.cut_before("ab");
    echo(&mut stream, b'a').await.unwrap();
    echo(&mut stream, b'b').await.unwrap_err();
    proxy.wait_for_match().await;
}

async fn a_process_is_paused_resumed_and_ended() {
    let script = "trap 'echo leaving >&2; exit 3' TERM; echo ready; while :; do sleep 0.05; done";
    let mut command = Command::new("sh");
    let mut child = Process::spawn(command.args(["-c", script]));
    child.wait_for_line("ready").await;

    child.pause();
    let status = format!("/proc/{}/status", child.id());
    let stopped = async || {
        std::fs::read_to_string(&status)
            .unwrap()
            .contains("(stopped)")
    };
    eventually("the process is stopped", stopped).await;
    child.terminate();
    assert!(timeout(A_WHILE, child.wait()).await.is_err());
    child.resume();
    assert_eq!(child.wait().await.code(), Some(3));
    assert_eq!(child.lines(), ["ready", "leaving"]);

    let mut child = Process::spawn(&mut command);
    child.kill();
    assert_eq!(child.wait().await.signal(), Some(9));
}

async fn logs_hold_the_lines_of_this_test_only() {
    outbox_tests::run(outbox_tests::DEADLINE, async || {
        tracing::warn!("another test")
    });
    tokio::spawn(async { tracing::warn!(attempt = 2, "from a task") });

    let expected = [" WARN suite::harness: from a task attempt=2"];
    eventually_equals("the task logs", expected, async || Logs::capture().lines()).await;
}

#[test]
#[should_panic(expected = "the test did not end within")]
fn a_test_that_hangs_fails_at_its_deadline() {
    outbox_tests::run(A_WHILE, async || std::future::pending().await);
}
