//! The fault run in short, and its checker. See `docs/promises.md`.

#[path = "../fault-run/checker.rs"]
mod checker;

use checker::{Counts, Entry, check};
use outbox_tests::{DEADLINE, tier_tests};
use tokio::process::Command;
use tokio::sync::Semaphore;

tier_tests!(faults:
    every_promise_holds_through_eleven_faults,
    every_promise_holds_through_eleven_faults_with_shards_a_batch_and_a_late_handler,
    every_promise_holds_through_eleven_faults_with_kafka_cdc_a_fail_over_and_hanging_keys,
    every_promise_holds_through_eleven_faults_on_nats,
    every_promise_holds_through_eleven_faults_on_three_nodes_of_nats_with_shards,
);

async fn every_promise_holds_through_eleven_faults() {
    let report = every_promise_holds(&[]).await;
    assert!(
        !report.contains("missing by the audit: 0"),
        "the broker lost nothing"
    );
}

async fn every_promise_holds_through_eleven_faults_with_kafka_cdc_a_fail_over_and_hanging_keys() {
    let report =
        every_promise_holds(&["--broker=kafka", "--cdc", "--fail-over", "--hanging=8"]).await;
    assert!(report.contains("FailOver") && report.contains("longest wait of a healthy key: "));
}

async fn every_promise_holds_through_eleven_faults_with_shards_a_batch_and_a_late_handler() {
    let report = every_promise_holds(&["--shards=3"]).await;
    assert!(report.contains("RollDeploy") && report.contains("Restart(Consumer, Kill)"));
}

async fn every_promise_holds_through_eleven_faults_on_nats() {
    let report = every_promise_holds(&["--broker=nats", "--events=1000"]).await;
    assert!(report.contains("Lose(PurgeQueue)") && report.contains("RestartBroker(Kill)"));
}

async fn every_promise_holds_through_eleven_faults_on_three_nodes_of_nats_with_shards() {
    let arguments = ["--broker=nats", "--events=1000", "--cluster", "--shards=2"];
    let report = every_promise_holds(&arguments).await;
    assert!(report.contains("PauseBroker") && report.contains("RestartBroker(Kill)"));
}

/// Each run has seven processes or more, and all at once would starve the other tests.
static TURNS: Semaphore = Semaphore::const_new(3);

async fn every_promise_holds(arguments: &[&str]) -> String {
    let _turn = TURNS.acquire().await.unwrap();
    // SIGTERM lets a run that is overdue remove its processes.
    let mut run = Command::new("timeout");
    run.args(["--foreground", &(DEADLINE.as_secs() * 2).to_string()]);
    let output = run
        .arg(env!("CARGO_BIN_EXE_fault-run"))
        .args(arguments)
        .output()
        .await
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    eprintln!("{}\n{report}", String::from_utf8_lossy(&output.stderr));

    assert!(output.status.success());
    assert_eq!(
        report.matches(" events: ").count(),
        12,
        "the settings, and a line per fault"
    );
    assert!(report.ends_with("lost: 0\nghost: 0\nreordered: 0\ndoubly applied: 0\n"));
    report.into_owned()
}

/// Reads `a1 b1 a2x` as a key, a number and a memo each.
fn entries(text: &str) -> Vec<Entry> {
    let entry = |word: &str| Entry {
        key: word.as_bytes()[0].into(),
        number: word[1..2].parse().unwrap(),
        memo: word[2..].into(),
    };
    text.split_whitespace().map(entry).collect()
}

/// Lost, ghost, reordered and doubly applied.
fn counts(applied: &str) -> [usize; 4] {
    let counts = check(&entries("b2 a3 a1 b1 a2"), &entries(applied));
    [
        counts.lost,
        counts.ghost,
        counts.reordered,
        counts.doubly_applied,
    ]
}

#[test]
fn the_checker_lets_keys_interleave() {
    assert_eq!(counts("a1 a2 a3 b1 b2"), [0; 4]);
    assert_eq!(counts("b1 a1 a2 b2 a3"), [0; 4]);
}

#[test]
fn the_checker_counts_a_missing_event_as_lost_only() {
    assert_eq!(counts("a1 a3 b1 b2"), [1, 0, 0, 0]);
    assert_eq!(counts("a1 a2 a3 b1"), [1, 0, 0, 0]);
    assert_eq!(counts(""), [5, 0, 0, 0]);
}

#[test]
fn the_checker_counts_a_rolled_back_event_as_a_ghost_though_its_number_was_reused() {
    assert_eq!(counts("a1 a2x a2 a3 b1 b2"), [0, 1, 0, 0]);
    assert_eq!(counts("a9 c1 a1 a2 a3 b1 b2"), [0, 2, 0, 0]);
}

#[test]
fn the_checker_counts_an_altered_event_as_lost_and_a_ghost() {
    assert_eq!(counts("a1 a2x a3 b1 b2"), [1, 1, 0, 0]);
}

#[test]
fn the_checker_counts_each_event_that_was_overtaken() {
    assert_eq!(counts("a1 a2 a3 b2 b1"), [0, 0, 1, 0]);
    assert_eq!(counts("a3 a1 a2 b1 b2"), [0, 0, 2, 0]);
}

#[test]
fn the_checker_counts_a_repeat_as_doubly_applied_only_and_lets_it_hide_no_loss() {
    assert_eq!(counts("a1 a2 a1 a3 a1 b1 b2"), [0, 0, 0, 2]);
    assert_eq!(counts("a1 a2 a2 b1 b2"), [1, 0, 0, 1]);
}

#[test]
fn the_checker_adds_and_prints_each_count_under_its_name() {
    let counts = Counts {
        lost: 1,
        ghost: 2,
        reordered: 3,
        doubly_applied: 4,
    };
    assert_eq!(
        (counts + counts).to_string(),
        "lost: 2\nghost: 4\nreordered: 6\ndoubly applied: 8"
    );
}
