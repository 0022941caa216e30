//! The metrics that are really exported, the files that query them, and health.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::LazyLock;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use outbox_runtime::{Broker, Consumer, Monitor, Relay};
use outbox_tests::{Backlog, EXCHANGE, Engine, Proxy, TestRabbit, eventually, tier_tests};
use serde_json::{Value, json};

use super::http::{get, serve};
use super::listening;
use crate::consuming::handlers::{self, Act, Script};
use crate::operating::{add_published, backdate, migrated, outbox};

outbox_tests::tier_tests!(release: the_alerts_fire_when_they_should);

tier_tests!(brokers:
    every_metric_is_exported_and_every_query_names_one,
    lag_shows_while_the_broker_is_down,
    a_database_that_is_down_from_the_start_shows_as_down,
    health_fails_only_once_the_relay_has_stopped
);

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring");

/// A process has one recorder, so each test that reads it needs names of its own.
pub static RECORDER: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let builder = PrometheusBuilder::new().set_buckets(&[0.1, 10.0]);
    builder.unwrap().install_recorder().unwrap()
});

fn value(page: &str, name: &str) -> Option<f64> {
    let ours = |line: &&str| line.starts_with(&format!("{name}{{")) && line.contains("\"metered\"");
    page.lines().find(ours)?.rsplit(' ').next()?.parse().ok()
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("outbox_")).collect()
}

fn promtool(arguments: &[&str]) {
    let output = Command::new("promtool")
        .args(arguments)
        .current_dir(FOLDER)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

async fn the_alerts_fire_when_they_should() {
    promtool(&["test", "rules", "alerts.test.yml"]);
}

async fn every_metric_is_exported_and_every_query_names_one() {
    let recorder = &*RECORDER;
    let (db, outbox) = migrated(Engine::Sqlite, "metered").await;
    handlers::create_effects(&db).await;
    add_published(&db, 1, 8).await;
    let (broker, script) = (Broker::connect("local:").await.unwrap(), Script::default());
    script.set("k11", Act::FailForGood);
    let group = Consumer::builder("metered", &outbox, &broker).handlers(handlers::usual());
    let _consumer = group.state(script).start().await.unwrap();
    // The audit may leave out events that are older than the group, and would then export no gauge.
    Backlog::new(2, 2).insert(&db).await;
    let _relay = Relay::builder(&outbox, &broker).start().await.unwrap();

    let reaches = async |name: &str, expected: f64| {
        eventually(&format!("{name} is {expected}"), async || {
            value(&recorder.render(), name) == Some(expected)
        })
        .await;
    };
    // The two follow-up events have no queue.
    for (name, expected) in [
        ("outbox_published_events_total", 4),
        ("outbox_commit_to_published_seconds_count", 4),
        ("outbox_pending_events", 2),
        ("outbox_relay_held_keys", 2),
        ("outbox_live_relays", 1),
        ("outbox_database_up", 1),
        ("outbox_cleaned_rows_total", 10),
        ("outbox_parked_messages", 2),
        ("outbox_dead_messages", 1),
        ("outbox_group_held_keys", 1),
        ("outbox_group_consumers", 1),
        ("outbox_queue_depth", 0),
        ("outbox_commit_to_handled_seconds_count", 2),
        ("outbox_handler_failures_total", 1),
        ("outbox_audit_failures_total", 0),
        ("outbox_missing_events", 0),
    ] {
        reaches(name, expected.into()).await;
    }
    db.execute("UPDATE outbox_events SET published_at = NULL WHERE aggregate_id = 'k0'")
        .await;
    reaches("outbox_duplicates_skipped_total", 2.0).await;

    let page = recorder.render();
    let exported = names_in(&page);
    let read = |file: &str| std::fs::read_to_string(format!("{FOLDER}/{file}")).unwrap();
    let grafana: Value = serde_json::from_str(&read("grafana.json")).unwrap();
    for file in ["alerts.yml", "grafana.json"] {
        let text = read(file);
        assert_eq!(&names_in(&text) - &exported, BTreeSet::new(), "{file}");
    }
    let manual = read("../docs/monitoring.md");
    for line in page
        .lines()
        .filter(|line| line.starts_with("# TYPE outbox_"))
    {
        assert!(
            names_in(line).is_subset(&names_in(&manual)),
            "not documented: {line}"
        );
    }

    let targets = grafana["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(n, target): (usize, &Value)| json!({"record": format!("q{n}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")});
    let rules = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&rules, &json!({"groups": [{"name": "grafana", "rules": Vec::from_iter(targets.enumerate().map(rule))}]})).unwrap();
    promtool(&["check", "rules", rules.path().to_str().unwrap()]);
}

async fn lag_shows_while_the_broker_is_down() {
    let ((db, _), rabbit) = (
        migrated(Engine::Postgres, "metered").await,
        TestRabbit::new().await,
    );
    rabbit.subscribe("all", EXCHANGE, "#").await;
    Backlog::new(2, 3).insert(&db).await;
    backdate(&db, 1).await;
    let proxy = Proxy::to(rabbit.url()).await;
    proxy.refuse();
    let (_relay, url) = listening(outbox(
        db.url(),
        &format!("relay --broker-url {}", proxy.url()),
    ))
    .await;

    let metric = async |name| value(&get(&format!("{url}/metrics")).await.body, name);
    let health = async || get(&format!("{url}/healthz")).await;
    eventually("the lag shows", async || {
        metric("outbox_max_lag_seconds").await > Some(86_000.0)
    })
    .await;
    eventually("health names the broker", async || {
        health().await.json()["problems"][0]["part"] == "broker"
    })
    .await;
    assert_eq!(health().await.status, 200);

    proxy.restore();
    eventually("the lag is gone", async || {
        metric("outbox_max_lag_seconds").await == Some(0.0)
    })
    .await;
    assert_eq!(
        metric("outbox_commit_to_published_seconds_count").await,
        Some(6.0)
    );
    assert!(
        metric("outbox_commit_to_published_seconds_bucket")
            .await
            .is_some()
    );
    assert_eq!(health().await.json()["ok"], true);
}

async fn a_database_that_is_down_from_the_start_shows_as_down() {
    let ((db, _), rabbit) = (
        migrated(Engine::Postgres, "metered").await,
        TestRabbit::new().await,
    );
    let proxy = Proxy::to(db.url()).await;
    proxy.refuse();
    let words = format!("relay --broker-url {}", rabbit.url());
    let (_relay, url) = listening(outbox(proxy.url(), &words)).await;
    let page = async || get(&format!("{url}/metrics")).await.body;
    let down = |line: &str| line.starts_with("outbox_database_up") && line.ends_with(" 0");

    eventually("it is down", async || page().await.lines().any(down)).await;
    assert!(!page().await.contains(&outbox_tests::password_of(db.url())));

    proxy.restore();
    eventually("it is up under every label", async || {
        let page = page().await;
        value(&page, "outbox_database_up") == Some(1.0) && !page.lines().any(down)
    })
    .await;
}

async fn health_fails_only_once_the_relay_has_stopped() {
    let (_db, outbox) = migrated(Engine::Sqlite, "orders").await;
    let relay = Relay::builder(&outbox, &Broker::connect("local:").await.unwrap())
        .start()
        .await
        .unwrap();
    let url = serve(|_| Monitor::new(&outbox).relay(&relay).healthz()).await + "/healthz";
    assert_eq!(get(&url).await.status, 200);
    relay.shutdown().await.unwrap();
    let answer = get(&url).await;
    assert!(
        answer.status == 503 && answer.body.contains("has stopped"),
        "{answer:?}"
    );
}
