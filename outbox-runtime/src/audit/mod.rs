//! The audit: which events a group should have applied, and has not.
//!
//! [`rules`] judges one event, with no I/O. [`check`] walks the producer's table, and [`delivery`]
//! parks what is missing. A group has one audit at a time, whose [`lease`] is in its database.

mod check;
mod delivery;
mod lease;
mod missing;
mod producer;
mod progress;
mod rules;

use std::convert::Infallible;
use std::time::Duration;

use check::Check;
use chrono::{DateTime, Utc};
use lease::Lease;
use outbox_core::Outbox;
pub(crate) use progress::Checkpoint;
use serde::Serialize;
use tokio::time::sleep;
use uuid::Uuid;

use crate::db::{ErrorClass, Micros};
use crate::task::check_duration;
use crate::telemetry::metrics;
use crate::{Error, Position, text};

/// A comparison of a producer's published events with a group's inbox. It needs no broker, and
/// works beside running relays and consumers. Each run reads only what is new since the last.
///
/// ```no_run
/// # async fn check(billing: outbox_runtime::Admin, orders: outbox_core::Outbox) -> Result<(), outbox_runtime::Error> {
/// let audit = billing.audit("billing").producer(&orders);
/// let report = audit.run(|event| println!("{} is missing", event.event_id)).await?;
/// println!("{} checked, {} not judged yet", report.checked, report.unchecked);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `.run(..)`"]
pub struct Audit {
    outbox: Outbox,
    group: String,
    producer: Option<Outbox>,
    since: Option<DateTime<Utc>>,
    delivery: Option<Order>,
}

/// Whether a delivery keeps each key's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Kept,
    GivenUp,
}

/// What an audit found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditReport {
    /// The events that the group wants and that this audit or an earlier one has judged.
    pub checked: u64,
    /// Those that are neither applied, parked, kept nor discarded, and that it has not delivered.
    pub missing: u64,
    /// Those that it could not judge: they may still be on their way, or are `too_old`.
    pub unchecked: u64,
    /// The unchecked events that are older than the inbox can vouch for.
    pub too_old: u64,
    /// The missing events that it has handed to the group.
    pub delivered: u64,
    /// Set if cleanup deleted events of the group before any audit could judge them: when the last was published.
    pub deleted_through: Option<DateTime<Utc>>,
    /// The counts are of events that were published after this: when the group's first handler
    /// was recorded, or [`since`](Audit::since).
    pub from: Option<DateTime<Utc>>,
}

impl AuditReport {
    /// Whether it judged every event, and none is missing.
    pub fn is_complete(&self) -> bool {
        self.missing == 0 && self.unchecked == 0 && self.deleted_through.is_none()
    }
}

/// An event that was published, and that never reached a group which wants it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MissingEvent {
    /// Its place in the producer's outbox.
    pub id: Position,
    /// Its identity on the wire.
    pub event_id: Uuid,
    /// The aggregate's name.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// The event's name.
    pub event_type: String,
    /// When the broker confirmed it.
    pub published_at: DateTime<Utc>,
}

impl Audit {
    pub(crate) fn new(outbox: &Outbox, group: String) -> Self {
        Self {
            outbox: outbox.clone(),
            group,
            producer: None,
            since: None,
            delivery: None,
        }
    }

    /// Sets the producer's database, which is only read. The default is the group's own.
    pub fn producer(mut self, producer: &Outbox) -> Self {
        self.producer = Some(producer.clone());
        self
    }

    /// Takes all that was published from this time on as owed to every handler, even to one that did
    /// not exist yet. The audit fails if the inbox cannot vouch for events of that age.
    pub fn since(mut self, time: DateTime<Utc>) -> Self {
        self.since = Some(time);
        self
    }

    /// Hands the missing events to the group through its parked messages, each in its key's order.
    /// A key whose later events were applied already is left, and its events stay missing.
    pub fn deliver(mut self) -> Self {
        self.delivery.get_or_insert(Order::Kept);
        self
    }

    /// Delivers those keys' events too, which **gives up their order**.
    pub fn deliver_out_of_order(mut self) -> Self {
        self.delivery = Some(Order::GivenUp);
        self
    }

    /// Audits once, and calls `missing` for each event that is missing at the end, oldest first.
    ///
    /// It waits for another audit of the group to end, and a few seconds for a running group to
    /// take what is on its way.
    pub async fn run(&self, missing: impl FnMut(&MissingEvent)) -> Result<AuditReport, Error> {
        let check = Check::open(self, true).await?;
        let lease = Lease::wait(self.outbox.database(), &self.group).await?;
        lease.around(check.run(&lease, true, missing)).await
    }

    /// Audits at this interval, and ends only if the first run fails. Later failures go to the log
    /// and the metrics, and `report` hears of each run that worked.
    pub async fn watch(
        &self,
        every: Duration,
        mut report: impl FnMut(&AuditReport),
    ) -> Result<Infallible, Error> {
        check_duration("the time between audits", every)?;
        let mut notes = Notes::default();
        let mut ended = Ok(self.run(|_| {}).await?);
        loop {
            notes.note(&self.group, &ended);
            ended.iter().for_each(&mut report);
            sleep(every).await;
            ended = self.run(|_| {}).await;
        }
    }

    /// A consumer's audits. Its instances share them, and none waits for another.
    pub(crate) async fn keep_beside_group(self, every: Duration, is_named: bool) -> Infallible {
        let mut notes = Notes::default();
        let run = async || {
            let check = Check::open(&self, is_named).await?;
            if check.ran_within(Micros::of(every)) {
                return Ok(None);
            }
            match Lease::take(self.outbox.database(), &self.group).await? {
                Some(lease) => lease
                    .around(check.run(&lease, false, |_| {}))
                    .await
                    .map(Some),
                None => Ok(None),
            }
        };
        loop {
            sleep(every / 6).await;
            match run().await.transpose() {
                // The consumer reports an outage of its own database.
                Some(Err(Error::Outbox(error)))
                    if self.outbox.database().classify(&error) == ErrorClass::Outage => {}
                Some(ended) => {
                    notes.note(&self.group, &ended);
                    sleep(every - every / 6).await;
                }
                None => {}
            }
        }
    }
}

/// What repeated audits have logged, so that each finding is logged once.
#[derive(Default)]
struct Notes {
    missing: u64,
    deleted_through: Option<DateTime<Utc>>,
    failure: Option<String>,
}

impl Notes {
    fn note(&mut self, group: &str, ended: &Result<AuditReport, Error>) {
        metrics::audit_failed(group, ended.is_err());
        let failure = ended.as_ref().err().map(|error| text::reason_of(error));
        match (&failure, &self.failure) {
            (Some(reason), None) => tracing::warn!("group {group} cannot be audited: {reason}"),
            (None, Some(_)) => tracing::info!("group {group} is audited again"),
            _ => {}
        }
        self.failure = failure;
        if let Ok(AuditReport {
            missing,
            deleted_through,
            ..
        }) = *ended
        {
            if missing > self.missing {
                tracing::error!(
                    "{missing} published events never reached group {group}: see `outbox audit`"
                );
            }
            if self.deleted_through.is_none()
                && let Some(time) = deleted_through
            {
                tracing::warn!(
                    "events of group {group} from before {time} were deleted before they could be audited"
                );
            }
            (self.missing, self.deleted_through) = (missing, deleted_through);
        }
    }
}
