//! What the CDC mode needs of the database, and what it says when that is missing.

use outbox_core::Outbox;
use outbox_runtime::{Broker, Part, Relay};
use outbox_tests::{
    Certificates, ClientCertificate, Engine, Process, Server, TestDb, TestRabbit, connect,
    eventually, local_tests, password_of, tier_tests, with_host,
};

use super::{FOLLOWS, follower, stage};
use crate::operating::{migrated, outbox, run};
use crate::relaying::{Bench, problem, recovery};

local_tests!(only_postgres_has_the_mode);
tier_tests!(faults:
    each_missing_thing_is_named_with_a_remedy_that_works,
    the_logs_connection_checks_the_certificate_and_takes_each_login,
    the_log_is_read_over_tls,
    the_log_is_read_at_an_address_whose_authority_the_system_trusts
);

async fn only_postgres_has_the_mode() {
    let ((_db, outbox), broker) = (
        migrated(Engine::Sqlite, "orders").await,
        Broker::connect("local:").await.unwrap(),
    );
    let refusal = Relay::builder(&outbox, &broker)
        .cdc()
        .start()
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("only PostgreSQL"), "{refusal}");
    let refusal = Relay::beside_debezium(&outbox, &broker)
        .start()
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("outbox debezium start"),
        "{refusal}"
    );
    let refusal = Relay::beside_debezium(&outbox, &broker)
        .cdc()
        .start()
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("reads no log"), "{refusal}");
}

async fn each_missing_thing_is_named_with_a_remedy_that_works() {
    let (bench, server) = stage().await;
    bench.db.execute("CREATE ROLE \"The Relay\" LOGIN PASSWORD 'p@ss/ word'; GRANT ALL ON ALL TABLES IN SCHEMA public TO \"The Relay\"").await;
    bench
        .db
        .execute("ALTER SYSTEM SET wal_level = replica")
        .await;
    bench
        .db
        .execute("ALTER SYSTEM SET max_replication_slots = 1")
        .await;
    server.restart().await;
    let (_, place) = bench.db.url().split_once('@').unwrap();
    let outbox = Outbox::new(
        connect(
            &format!("postgres://The%20Relay:p%40ss%2F%20word@{place}"),
            4,
        )
        .await,
    );
    let broker = Broker::connect(bench.rabbit.url()).await.unwrap();
    let relay = || Relay::builder(&outbox, &broker).cdc();

    for start in [
        "ALTER SYSTEM SET wal_level",
        "CREATE PUBLICATION",
        "ALTER ROLE",
    ] {
        let refusal = relay().start().await.unwrap_err().to_string();
        let remedy = refusal
            .split('`')
            .nth(1)
            .filter(|sql| sql.starts_with(start));
        bench.db.execute(remedy.expect(&refusal)).await;
        if refusal.contains("restart") {
            server.restart().await;
        }
    }

    bench
        .db
        .execute("SELECT pg_create_physical_replication_slot('taken')")
        .await;
    let relay = relay().start().await.unwrap();
    assert!(
        problem(&relay, Part::Log)
            .await
            .contains("raise max_replication_slots")
    );
    bench.write(3, 1..=3).await;
    assert_eq!(bench.all_arrive(3, 3).await, 0, "it polls meanwhile");
    bench
        .db
        .execute("SELECT pg_drop_replication_slot('taken')")
        .await;
    recovery(&relay).await;
}

async fn the_log_is_read_over_tls() {
    let certificates = Certificates::generate().await;
    let server =
        Server::start_tls(Engine::Postgres, &certificates, ClientCertificate::Required).await;
    let bench = Bench::on(TestDb::on(&server).await, TestRabbit::new().await).await;
    let _relay = follower(bench.builder().await).await;
    bench.write(3, 1..=3).await;
    assert_eq!(bench.all_arrive(3, 3).await, 0);
}

async fn the_log_is_read_at_an_address_whose_authority_the_system_trusts() {
    let certificates = Certificates::generate().await.for_address();
    let server =
        Server::start_tls(Engine::Postgres, &certificates, ClientCertificate::Optional).await;
    let url = with_host(server.url(), "127.0.0.1") + "?sslmode=verify-full";
    let program = |words| {
        let mut command = outbox(&url, words);
        command.env("SSL_CERT_FILE", certificates.ca());
        command
    };
    run(program("migrate")).await.ok();

    let rabbit = TestRabbit::new().await;
    let mut relay = Process::spawn(program("relay --mode cdc").env("BROKER_URL", rabbit.url()));

    relay.wait_for_line(FOLLOWS).await;
}

async fn the_logs_connection_checks_the_certificate_and_takes_each_login() {
    let (ours, others) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server = Server::start_tls(Engine::Postgres, &ours, ClientCertificate::Required).await;
    let db = TestDb::on(&server).await;
    let broker = Broker::connect("local:").await.unwrap();
    let start = async |outbox: &Outbox| {
        let relay = Relay::builder(outbox, &broker).cdc().start().await?;
        relay.shutdown().await
    };

    // The name is not the certificate's, which `verify-ca` allows.
    let by_address = with_host(db.url(), "127.0.0.1").replace("verify-full", "verify-ca");
    let outbox = Outbox::new(connect(&by_address, 1).await);
    outbox.migrate().await.unwrap();
    start(&outbox).await.unwrap();

    // The pool has its one connection already, so only the log's reads the file again.
    let authority = std::fs::read(ours.ca()).unwrap();
    for (file, cause) in [
        (std::fs::read(others.ca()).unwrap(), "certificate"),
        (Vec::new(), "sslrootcert holds no certificate"),
    ] {
        std::fs::write(ours.ca(), file).unwrap();
        let refusal = start(&outbox).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    std::fs::write(ours.ca(), authority).unwrap();

    let password = password_of(db.url());
    let hash =
        format!("SET password_encryption = md5; ALTER ROLE CURRENT_USER PASSWORD '{password}'");
    let rules: String = db.scalar("SELECT current_setting('hba_file')").await;
    let loaded = "SELECT pg_conf_load_time()::text";
    for method in ["md5", "password"] {
        let before: String = db.scalar(loaded).await;
        std::fs::write(&rules, format!("hostssl all all 127.0.0.1/32 {method}\n")).unwrap();
        db.execute("SELECT pg_reload_conf()").await;
        eventually("the rules are loaded", async || {
            db.scalar::<String>(loaded).await > before
        })
        .await;
        db.execute(&hash).await;
        start(&outbox).await.unwrap();
    }
}
