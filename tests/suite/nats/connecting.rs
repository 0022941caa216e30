//! URLs, logins, TLS, and servers that cannot serve.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use outbox_runtime::Broker;
use outbox_tests::{
    Certificates, ClientCertificate, Engine, Proxy, Server, ServerKind, TestDb, eventually,
    local_tests, password_of, tier_tests, with_host, with_password,
};
use serde_json::{Value, json};

use super::{assert_says, held};
use crate::consuming::{Bench, GROUP};

local_tests!(a_bad_url_is_refused_with_its_cause_and_no_password);
tier_tests!(brokers:
    a_password_and_a_token_log_in_and_wrong_ones_are_named,
    a_credentials_file_logs_in,
    tls_checks_the_server_and_presents_a_certificate,
    a_server_or_account_without_jetstream_is_named,
    the_documented_permissions_suffice_and_a_denied_topic_holds_only_its_key,
    dead_hosts_are_passed_over_and_a_silent_link_is_replaced,
);

async fn refusal(url: &str) -> String {
    Broker::connect(url).await.unwrap_err().to_string()
}

async fn an_event_flows(url: &str) -> Bench {
    let bench = Bench::at(TestDb::new(Engine::Sqlite).await, url).await;
    let consumer = bench.consumer().await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    consumer.shutdown().await.unwrap();
    bench
}

async fn a_bad_url_is_refused_with_its_cause_and_no_password() {
    for (url, cause) in [
        ("nats:secret", "write it as nats://HOST"),
        ("nats://", "write each host"),
        ("nats://me:secret", "write each host"),
        (
            "nats://me:secret@127.0.0.1:1,,127.0.0.1:1",
            "write each host",
        ),
        ("nats://me:secret@127.0.0.1:1/path", "with no path"),
        ("nats://me:secret/1@127.0.0.1:1", "percent-encode"),
        (
            "nats://me:secret@127.0.0.1:1,nats://you:secret@127.0.0.1:1",
            "same login",
        ),
        (
            "nats://me:secret@127.0.0.1:1,tls://127.0.0.1:1",
            "same scheme",
        ),
        (
            "nats://me:secret@127.0.0.1:1?colour=red",
            "the parameter \"colour\"",
        ),
        ("nats://me:secret@127.0.0.1:1?replicas=0", "from 1 to 5"),
        ("nats://me:secret@127.0.0.1:1?creds=a", "both a login and"),
        (
            "nats://127.0.0.1:1?creds=/no/such",
            "\"/no/such\" cannot be read",
        ),
        ("nats://127.0.0.1:1?cacertfile=a", "must start with tls://"),
        ("tls://127.0.0.1:1?certfile=a", "go together"),
    ] {
        let error = refusal(url).await;
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{url}: {error}"
        );
    }
    let odd = Broker::builder("nats://127.0.0.1:1")
        .exchange("my events")
        .connect();
    assert_says(odd.await.unwrap_err(), "the exchange name");
}

async fn a_password_and_a_token_log_in_and_wrong_ones_are_named() {
    let server = Server::start(ServerKind::Nats).await;
    let error = refusal(&with_password(server.url(), "mistaken")).await;
    assert!(
        error.contains("refused the login") && !error.contains("mistaken"),
        "{error}"
    );
    let broker = Broker::connect(server.url()).await.unwrap();
    assert!(!format!("{broker:?}").contains(&password_of(server.url())));

    let server =
        Server::nats_with("jetstream: enabled\nauthorization { token: \"s3/cr:t\" }").await;
    let with = |token: &str| server.url().replace("://", &format!("://{token}@"));
    an_event_flows(&with("s3%2Fcr%3At")).await;
    for url in [with("mistaken"), server.url().into()] {
        let error = refusal(&url).await;
        assert!(
            error.contains("refused the login") && !error.contains("mistaken"),
            "{error}"
        );
    }
}

/// What NATS's tool `nsc` would issue.
fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let body = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "name": "test", "nats": claims });
    let signed = [header, body]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap());
    format!("{signed}.{signature}")
}

async fn a_credentials_file_logs_in() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "conn": -1, "data": -1, "payload": -1, "disk_storage": -1, "streams": -1, "consumer": -1 });
    let server = Server::nats_with(&format!(
        "jetstream: enabled\noperator: {0}\nsystem_account: {1}\nresolver: MEMORY\nresolver_preload {{\n{1}: {2}\n{3}: {4}\n}}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
    ))
    .await;
    let token = jwt(
        &account,
        &user,
        json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }),
    );
    let creds = |seed: &str| {
        format!(
            "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
        )
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let url = format!("{}?creds={}", server.url(), file.path().display());
    let saved_on_windows = format!(
        "\u{feff}{}",
        creds(&user.seed().unwrap()).replace('\n', "\r\n")
    );
    std::fs::write(&file, saved_on_windows).unwrap();
    an_event_flows(&url).await;

    for (text, cause) in [
        (
            creds(&KeyPair::new_user().seed().unwrap()),
            "refused the login",
        ),
        (creds("SUBROKEN"), "no valid JWT and seed"),
        (token.clone(), "holds no unencrypted NKEY SEED"),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_says(refusal(&url).await, cause);
    }
}

async fn tls_checks_the_server_and_presents_a_certificate() {
    let (files, others) = (
        Certificates::generate().await,
        Certificates::generate().await,
    );
    let server = Server::start_tls(ServerKind::Nats, &files, ClientCertificate::Required).await;
    let url = |server: &str, trusted: &Certificates, own: &Certificates| {
        let [ca, cert, key] =
            [trusted.ca(), own.client_cert(), own.client_key()].map(|it| it.display().to_string());
        format!("{server}?cacertfile={ca}&certfile={cert}&keyfile={key}")
    };
    an_event_flows(&url(server.url(), &files, &files)).await;

    for url in [
        server.url().into(),
        url(server.url(), &others, &files),
        url(&with_host(server.url(), "127.0.0.1"), &files, &files),
    ] {
        assert_says(refusal(&url).await, "TLS with NATS");
    }
    // These servers may close the connection before their reason is read, which looks like an outage.
    let plain = Server::start(ServerKind::Nats).await;
    for url in [
        url(server.url(), &files, &others),
        plain.url().replace("nats://", "tls://"),
    ] {
        assert!(
            async { Broker::connect(&url).await?.check().await }
                .await
                .is_err()
        );
    }
}

async fn a_server_or_account_without_jetstream_is_named() {
    let server = Server::nats_with("jetstream: disabled").await;
    assert_says(
        refusal(server.url()).await,
        "start the server with `--jetstream`",
    );

    let accounts = "jetstream: enabled\naccounts { A { users: [{ user: a, password: b }] } }";
    let server = Server::nats_with(accounts).await;
    let error = refusal(&server.url().replace("://", "://a:b@")).await;
    assert_says(error, "for this user's account");
}

async fn the_documented_permissions_suffice_and_a_denied_topic_holds_only_its_key() {
    let page = include_str!("../../../docs/nats.md");
    let (_, users) = page.split_once("```conf\n").unwrap();
    let users = users
        .split_once("```")
        .unwrap()
        .0
        .replace("\"outbox.events.>\"", "\"outbox.events.order.changed\"");
    let server = Server::nats_with(&format!("jetstream: enabled\n{users}")).await;
    let as_user = |name: &str| {
        server
            .url()
            .replace("://", &format!("://{name}:change-me@"))
    };

    let group = Broker::connect(&as_user("consumer")).await.unwrap();
    let relay = Broker::connect(&as_user("relay")).await.unwrap();
    let bench = Bench::undeclared(TestDb::new(Engine::Sqlite).await, relay).await;
    let consumer = bench.builder_on(&group).start().await.unwrap();
    let denied = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', 'b', 'Closed', '{}')";
    bench.producer.execute(denied).await;
    bench.send_all(&["a1", "a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    assert_says(
        format!("{:?}", held(&bench, 1).await),
        "does not let this user publish",
    );
    assert!(consumer.health().is_ok());
    consumer.shutdown().await.unwrap();

    let error = bench.broker.remove_group(GROUP).await.unwrap_err();
    assert_says(error, "add it to the user's permissions");
}

async fn dead_hosts_are_passed_over_and_a_silent_link_is_replaced() {
    let server = Server::start(ServerKind::Nats).await;
    let (dead, link) = (Proxy::to(server.url()).await, Proxy::to(server.url()).await);
    dead.refuse();
    let bench = an_event_flows(&format!("{}, {}", dead.url(), link.url())).await;
    let consumer = bench.consumer().await;

    link.strand();
    bench.send_all(&["a2"]).await;
    bench.expect("a", &["a1", "a2"]).await;
    eventually("both are well", async || {
        consumer.health().is_ok() && bench.relay.health().is_ok()
    })
    .await;
}
