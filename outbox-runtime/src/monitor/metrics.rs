//! Every metric's name and labels. See `docs/monitoring.md`.
//!
//! Labels name only services, groups and handlers of this program, never anything in a message.

use std::time::Duration;

use chrono::Utc;
use metrics::{counter, gauge, histogram};
use outbox_core::__private::store::Chore;
use outbox_core::Metadata;

use crate::{GroupStatus, Queue, Slots, Status};

pub(crate) fn status(status: &Status) {
    let labels = [("outbox", status.service.clone())];
    gauge!("outbox_pending_events", &labels).set(status.pending as f64);
    gauge!("outbox_max_lag_seconds", &labels).set(status.max_lag);
    gauge!("outbox_avg_lag_seconds", &labels).set(status.avg_lag);
    gauge!("outbox_relay_held_keys", &labels).set(status.relay_held_keys as f64);
    gauge!("outbox_live_relays", &labels).set(status.relays as f64);
    let slots = |part: fn(&Slots) -> u64| status.slots.as_ref().map_or(0, part) as f64;
    gauge!("outbox_slot_wal_bytes", &labels).set(slots(|slots| slots.wal_bytes));
    gauge!("outbox_slot_behind_bytes", &labels).set(slots(|slots| slots.behind_bytes));
    gauge!("outbox_connector_down", &labels).set(slots(|slots| slots.trouble().is_some().into()));
}

#[cfg(feature = "cdc")]
pub(crate) fn log_lag(service: &str, lag: Duration) {
    gauge!("outbox_log_lag_seconds", "outbox" => service.to_owned()).set(lag);
}

/// `None` stands for a group that is removed, or not yet recorded.
pub(crate) fn parked(service: &str, group: &str, counts: Option<&GroupStatus>) {
    let labels = [("outbox", service.to_owned()), ("group", group.to_owned())];
    let count = |part: fn(&GroupStatus) -> u64| counts.map_or(0, part) as f64;
    gauge!("outbox_parked_messages", &labels).set(count(|group| group.parked));
    gauge!("outbox_dead_messages", &labels).set(count(|group| group.dead));
    gauge!("outbox_group_held_keys", &labels).set(count(|group| group.held_keys));
    gauge!("outbox_kept_messages", &labels).set(count(|group| group.kept));
    gauge!("outbox_dead_letters", &labels).set(count(|group| group.dead_letters));
    let behind = counts.and_then(|group| group.behind).unwrap_or_default();
    gauge!("outbox_group_behind_seconds", &labels).set(behind);
    // A group that no audit covers has none, and not 0.
    if let Some(missing) = counts.map_or(Some(0), |group| group.missing) {
        gauge!("outbox_missing_events", &labels).set(missing as f64);
    }
}

pub(crate) fn unwanted(group: &str, events: u64) {
    counter!("outbox_unwanted_events_total", "group" => group.to_owned()).increment(events);
}

pub(crate) fn audit_failed(group: &str, failed: bool) {
    counter!("outbox_audit_failures_total", "group" => group.to_owned()).increment(failed.into());
}

pub(crate) fn database_up(service: &str, up: bool) {
    gauge!("outbox_database_up", "outbox" => service.to_owned()).set(u8::from(up));
}

/// `None` stands for a queue that is gone or out of reach. Its depth is then left as it was.
pub(crate) fn queue(group: &str, queue: Option<Queue>) {
    let labels = [("group", group.to_owned())];
    let consumers = queue.as_ref().map_or(0, |queue| queue.consumers);
    gauge!("outbox_group_consumers", &labels).set(consumers as f64);
    if let Some(queue) = queue {
        gauge!("outbox_queue_depth", &labels).set(queue.depth as f64);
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

/// How one call of a handler ended.
pub(crate) enum Call {
    Applied,
    Duplicate,
    Failed,
}

/// `None` makes the counters known at zero, so that a rate sees their first step.
pub(crate) fn handler(group: &str, handler: &str, call: Option<(Call, Duration, &Metadata)>) {
    let labels = [("group", group.to_owned()), ("handler", handler.to_owned())];
    let failures = || counter!("outbox_handler_failures_total", &labels);
    let duplicates = || counter!("outbox_duplicates_skipped_total", &labels);
    let Some((call, took, event)) = call else {
        failures().increment(0);
        return duplicates().increment(0);
    };
    match call {
        Call::Duplicate => return duplicates().increment(1),
        Call::Failed => failures().increment(1),
        Call::Applied => {
            let age = (Utc::now() - event.time()).to_std().unwrap_or_default();
            histogram!("outbox_commit_to_handled_seconds", &labels[..1]).record(age);
        }
    }
    histogram!("outbox_handler_seconds", &labels).record(took);
}

pub(crate) fn cleaned(service: &str, chore: Chore<'_>, rows: u64) {
    let kind = match chore {
        Chore::Archive => "archived",
        Chore::DeletePublished | Chore::DeleteArchived => "deleted",
        Chore::DeleteInbox { .. } => "inbox",
    };
    counter!("outbox_cleaned_rows_total", "outbox" => service.to_owned(), "kind" => kind)
        .increment(rows);
}
