//! The metrics that tasks record as they work. See `docs/monitoring.md`.
//!
//! Labels name only services, groups and handlers of this program, never anything in a message.

use std::time::Duration;

use chrono::Utc;
use metrics::{counter, gauge, histogram};
use outbox_core::Metadata;

#[cfg(feature = "cdc")]
pub(crate) fn log_lag(service: &str, lag: Duration) {
    gauge!("outbox_log_lag_seconds", "outbox" => service.to_owned()).set(lag);
}

pub(crate) fn unwanted(group: &str, events: u64) {
    counter!("outbox_unwanted_events_total", "group" => group.to_owned()).increment(events);
}

pub(crate) fn audit_failed(group: &str, failed: bool) {
    counter!("outbox_audit_failures_total", "group" => group.to_owned()).increment(failed.into());
}

/// A queue that is gone or out of reach has no depth, and that gauge is then left as it was.
pub(crate) fn queue(group: &str, consumers: u64, depth: Option<u64>) {
    let labels = [("group", group.to_owned())];
    gauge!("outbox_group_consumers", &labels).set(consumers as f64);
    if let Some(depth) = depth {
        gauge!("outbox_queue_depth", &labels).set(depth as f64);
    }
}

pub(crate) fn topics(group: &str, gaps: u64, unsafe_topics: usize) {
    let labels = [("group", group.to_owned())];
    gauge!("outbox_topic_gaps", &labels).set(gaps as f64);
    gauge!("outbox_unsafe_topics", &labels).set(unsafe_topics as f64);
}

pub(crate) fn published(service: &str, events: usize) {
    counter!("outbox_published_events_total", "outbox" => service.to_owned())
        .increment(events as u64);
}

/// The events are of one service.
pub(crate) fn confirmed(events: &[&Metadata]) {
    let Some(first) = events.first() else {
        return;
    };
    let labels = [("outbox", first.source().to_owned())];
    published(first.source(), events.len());
    let (times, now) = (
        histogram!("outbox_commit_to_published_seconds", &labels),
        Utc::now(),
    );
    for event in events {
        times.record((now - event.time()).to_std().unwrap_or_default());
    }
}

/// Makes a handler's counters known at zero, so that a rate sees their first step.
pub(crate) fn handler(group: &str, handler: &str) {
    let labels = of_handler(group, handler);
    counter!("outbox_handler_failures_total", &labels).increment(0);
    counter!("outbox_duplicates_skipped_total", &labels).increment(0);
}

/// One call in which nothing went wrong.
pub(crate) fn handled(
    group: &str,
    handler: &str,
    took: Duration,
    applied: &[&Metadata],
    duplicates: usize,
) {
    let (labels, now) = (of_handler(group, handler), Utc::now());
    if duplicates > 0 {
        counter!("outbox_duplicates_skipped_total", &labels).increment(duplicates as u64);
    }
    if applied.is_empty() {
        return;
    }
    let ages = histogram!("outbox_commit_to_handled_seconds", &labels[..1]);
    for event in applied {
        ages.record((now - event.time()).to_std().unwrap_or_default());
    }
    histogram!("outbox_handler_seconds", &labels).record(took);
}

pub(crate) fn failed(group: &str, handler: &str, took: Duration) {
    let labels = of_handler(group, handler);
    counter!("outbox_handler_failures_total", &labels).increment(1);
    histogram!("outbox_handler_seconds", &labels).record(took);
}

fn of_handler(group: &str, handler: &str) -> [(&'static str, String); 2] {
    [("group", group.to_owned()), ("handler", handler.to_owned())]
}

pub(crate) fn cleaned(service: &str, kind: &'static str, rows: u64) {
    counter!("outbox_cleaned_rows_total", "outbox" => service.to_owned(), "kind" => kind)
        .increment(rows);
}
