//! The gauges that come from the status. See `docs/monitoring.md`.

use metrics::gauge;

use super::{GroupStatus, Status};
use crate::capture::Slots;

pub(super) fn status(status: &Status) {
    let labels = [("outbox", status.service.clone())];
    gauge!("outbox_pending_events", &labels).set(status.pending as f64);
    gauge!("outbox_max_lag_seconds", &labels).set(status.max_lag);
    gauge!("outbox_avg_lag_seconds", &labels).set(status.avg_lag);
    gauge!("outbox_relay_held_keys", &labels).set(status.relay_held_keys as f64);
    gauge!("outbox_scheduled_events", &labels).set(status.scheduled as f64);
    gauge!("outbox_scheduled_overdue_seconds", &labels).set(status.scheduled_overdue);
    gauge!("outbox_live_relays", &labels).set(status.relays as f64);
    let slots = |part: fn(&Slots) -> u64| status.slots.as_ref().map_or(0, part) as f64;
    gauge!("outbox_slot_wal_bytes", &labels).set(slots(|slots| slots.wal_bytes));
    gauge!("outbox_slot_behind_bytes", &labels).set(slots(|slots| slots.behind_bytes));
    gauge!("outbox_connector_down", &labels).set(slots(|slots| slots.problem().is_some().into()));
}

/// `None` stands for a group that is removed, or not yet recorded.
pub(super) fn parked(service: &str, group: &str, counts: Option<&GroupStatus>, is_removed: bool) {
    let labels = [("outbox", service.to_owned()), ("group", group.to_owned())];
    let count = |part: fn(&GroupStatus) -> u64| counts.map_or(0, part) as f64;
    gauge!("outbox_parked_messages", &labels).set(count(|group| group.parked));
    gauge!("outbox_dead_messages", &labels).set(count(|group| group.dead));
    gauge!("outbox_group_held_keys", &labels).set(count(|group| group.held_keys));
    gauge!("outbox_kept_messages", &labels).set(count(|group| group.kept));
    gauge!("outbox_dead_letters", &labels).set(count(|group| group.dead_letters));
    gauge!("outbox_unread_shards", &labels).set(count(|group| group.unread_shards));
    gauge!("outbox_group_removed", &labels).set(u8::from(is_removed));
    let behind = counts.and_then(|group| group.behind).unwrap_or_default();
    gauge!("outbox_group_behind_seconds", &labels).set(behind);
    // A group that no audit covers has none, and not 0.
    if let Some(missing) = counts.map_or(is_removed.then_some(0), |group| group.missing) {
        gauge!("outbox_missing_events", &labels).set(missing as f64);
    }
}

pub(super) fn database_up(service: &str, up: bool) {
    gauge!("outbox_database_up", "outbox" => service.to_owned()).set(u8::from(up));
}
