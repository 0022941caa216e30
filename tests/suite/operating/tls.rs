//! Real handshakes with servers that have a private authority and demand client certificates.

use outbox_runtime::{Broker, Relay};
use outbox_tests::{
    Backlog, Certificates, ClientCertificate, Engine, Server, ServerKind, engine_tests,
    eventually_equals, tier_tests,
};
use url::Url;

use super::{migrated, outbox, run};

tier_tests!(faults: rabbitmq_is_verified_and_gets_our_certificate);
engine_tests!([Postgres, Mysql]: the_database_is_verified_and_gets_our_certificate);

fn with(server: &Server, parameters: &[&str]) -> String {
    let mut url = Url::parse(server.url()).unwrap();
    url.set_query(Some(&parameters.join("&")));
    url.into()
}

async fn rabbitmq_is_verified_and_gets_our_certificate() {
    let (ours, others) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server = Server::start_tls(ServerKind::Rabbitmq, &ours, ClientCertificate::Required).await;
    let [ca, wrong_ca] = [&ours, &others].map(|of| format!("cacertfile={}", of.ca().display()));
    let me = format!(
        "certfile={}&keyfile={}",
        ours.client_cert().display(),
        ours.client_key().display()
    );

    for parameters in [&[&*me][..], &[&wrong_ca, &me], &[&ca]] {
        let url = with(&server, parameters);
        let refusal = async { Broker::connect(&url).await?.check().await }
            .await
            .unwrap_err();
        // A server may close the socket before its alert is read.
        let names_it = refusal.to_string().to_lowercase().contains("certificate");
        assert!(names_it || parameters == [&ca], "{parameters:?}: {refusal}");
    }

    let broker = Broker::connect(&with(&server, &[&ca, &me])).await.unwrap();
    broker.declare_group("stock", ["Order"]).await.unwrap();
    let (db, outbox) = migrated(Engine::Sqlite, "orders").await;
    Backlog::new(10, 10).insert(&db).await;
    let _relay = Relay::builder(&outbox, &broker).start().await.unwrap();
    let depth = async || broker.queue("stock").await.unwrap().unwrap().depth;
    eventually_equals("the queue's depth", 100, depth).await;
}

async fn the_database_is_verified_and_gets_our_certificate(engine: Engine) {
    let (ours, others) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server = Server::start_tls(engine, &ours, ClientCertificate::Required).await;
    let (required, root, cert, key) = match engine {
        Engine::Postgres => ("sslmode=require", "sslrootcert", "sslcert", "sslkey"),
        _ => ("ssl-mode=required", "ssl-ca", "ssl-cert", "ssl-key"),
    };
    let [ca, wrong_ca] = [&ours, &others].map(|of| format!("{root}={}", of.ca().display()));
    let me = format!(
        "{cert}={}&{key}={}",
        ours.client_cert().display(),
        ours.client_key().display()
    );
    let attempt =
        async |words, parameters: &[&str]| run(outbox(&with(&server, parameters), words)).await;

    attempt("migrate", &[required, &me])
        .await
        .fails_with("certificate");
    attempt("migrate", &[&wrong_ca, &me])
        .await
        .fails_with("certificate");
    attempt("migrate", &[&ca])
        .await
        .fails_with("cannot open the database");
    attempt("migrate", &[&ca, &me]).await.ok();
    attempt("status --trust-any-database", &[required, &me])
        .await
        .ok();
}
