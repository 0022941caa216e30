//! The work that the lanes ask for: running handlers, and parking.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::Metadata;
use tracing::Instrument;
use uuid::Uuid;

use super::instance::{APPLYING, Instance, PARKING, READING, Stopping};
use super::lanes::Job;
use super::message::{Message, has_key};
use super::policy::{Failure, FailureKind};
use super::routes::Recipients;
use crate::db::RowId;
use crate::group::parked::{Claimed, Due};
use crate::group::{Disposition, InboxRows, KeptMessages, NewParked, State};
use crate::inbox::{Applied, EVERY_HANDLER, Handler, HandlerRules, NotApplied};
use crate::message::{Key, Route};
use crate::telemetry::metrics::Call;
use crate::telemetry::{metrics, spans};
use crate::{Part, text};

/// The pauses before a handler that met contention or an outage is run again from memory.
const QUICK_RETRIES: [Duration; 3] = [
    Duration::from_millis(5),
    Duration::from_millis(25),
    Duration::from_millis(100),
];

/// How a job ended.
pub(super) struct Report {
    pub key: Key,
    pub kind: Kind,
    /// Deliveries that are applied or parked, and so can be acknowledged.
    pub settled: Vec<Arc<Message>>,
    /// The key's oldest parked message, if the job saw one that will be tried.
    pub next: Option<Due>,
}

pub(super) enum Kind {
    Ran { held: bool },
    Parked,
}

/// What came of running an event's handlers.
enum Ending {
    Applied,
    BehindParked,
    Failed(Failure),
}

impl Instance {
    pub async fn work(&self, job: Job<Arc<Message>>) -> Result<Report, Stopping> {
        let (key, kind, settled) = match job {
            Job::Apply(key, message) => match self.apply(&message).await? {
                Some(kind) => (key, kind, vec![message]),
                None => {
                    return Ok(Report {
                        key,
                        kind: Kind::Ran { held: false },
                        settled: vec![message],
                        next: None,
                    });
                }
            },
            Job::Retry(due) => {
                self.retry(&due).await?;
                (due.key, Kind::Ran { held: false }, Vec::new())
            }
            Job::Park(key, messages) => {
                let all = messages
                    .iter()
                    .map(|message| (&**message, message.disposition.as_ref()));
                self.park(&key, &all.collect::<Vec<_>>()).await?;
                (key, Kind::Parked, messages)
            }
        };
        // This only saves the wait for the next poll, which also reports an outage.
        let next = self.parked().next_due(&key).await;
        Ok(Report {
            key,
            kind,
            settled,
            next: next.ok().flatten(),
        })
    }

    /// Gives `None` if the message was applied, and so never parked.
    async fn apply(&self, message: &Message) -> Result<Option<Kind>, Stopping> {
        let (key, recipients) = (&message.key, &message.recipients);
        let mut ending = match &message.meta {
            Some(meta) => self.run(recipients, meta, &message.payload, None).await?,
            None => Ending::BehindParked,
        };
        if matches!(ending, Ending::Applied) && !recipients.absent.is_empty() {
            // Copies are kept in the order in which their messages are done.
            match self.persist(READING, || self.parked().holds(key)).await? {
                true => ending = Ending::BehindParked,
                false => {
                    self.keep(key, &message.route, recipients, message.to_park(None))
                        .await?
                }
            }
        }
        let disposition = match ending {
            Ending::Applied => return Ok(None),
            Ending::BehindParked => message.disposition.clone(),
            Ending::Failed(failure) => Some(self.policy.decide(failure, 0, Duration::ZERO)),
        };
        self.park(&message.key, &[(message, disposition.as_ref())])
            .await?;
        let held = !disposition.is_some_and(|disposition| disposition.set_aside);
        Ok(Some(Kind::Ran { held }))
    }

    /// Keeps a copy for each absent handler.
    async fn keep(
        &self,
        key: &Key,
        route: &Route,
        recipients: &Recipients,
        message: NewParked<'_>,
    ) -> Result<(), Stopping> {
        let copy = NewParked {
            handlers: recipients.absent.iter().map(String::as_str).collect(),
            ..message
        };
        self.write(|| KeptMessages(self.db(), self.name()).keep(key, route, &copy))
            .await
    }

    async fn park(
        &self,
        key: &Key,
        messages: &[(&Message, Option<&Disposition>)],
    ) -> Result<(), Stopping> {
        let rows = messages
            .iter()
            .map(|(message, disposition)| message.to_park(*disposition));
        let rows: Vec<_> = rows.collect();
        self.write(|| self.parked().park(key, &rows)).await?;
        for (message, disposition) in messages {
            if let Some(disposition) = disposition {
                self.log(key, message.event_id, disposition);
            }
        }
        Ok(())
    }

    async fn retry(&self, due: &Due) -> Result<(), Stopping> {
        let (parked, key) = (self.parked(), &due.key);
        let (attempt, lease) = (Uuid::new_v4(), self.policy.lease(due.attempts));
        let Some(claimed) = self.write(|| parked.claim(due, attempt, lease)).await? else {
            return Ok(());
        };
        let route = Route::of(&key.aggregate_type, &due.event_type);
        let recipients = self
            .persist(READING, || self.record.fresh_routes())
            .await?
            .recipients(&route);
        let failure = match self.run_claimed(due.row, &claimed, &recipients).await? {
            Ending::Applied => {
                let message = NewParked {
                    event_id: claimed.event_id,
                    event_type: &due.event_type,
                    envelope: &claimed.envelope,
                    payload: &claimed.payload,
                    handlers: Vec::new(),
                    disposition: None,
                };
                self.keep(key, &route, &recipients, message).await?;
                return self
                    .write(|| parked.unpark(key, claimed.event_id, &recipients.absent))
                    .await;
            }
            Ending::BehindParked => Failure::new(
                FailureKind::Transient,
                "an older event of its key goes first",
            ),
            Ending::Failed(failure) => failure,
        };
        let earlier = claimed.attempts.saturating_sub(1);
        let mut disposition = self.policy.decide(failure, earlier, claimed.age);
        disposition.set_aside |= disposition.state == State::Dead && !has_key(&claimed.envelope);
        self.write(|| parked.end_attempt(key, claimed.event_id, attempt, &disposition))
            .await?;
        self.log(key, claimed.event_id, &disposition);
        Ok(())
    }

    async fn run_claimed(
        &self,
        row: RowId,
        claimed: &Claimed,
        recipients: &Recipients,
    ) -> Result<Ending, Stopping> {
        let fail = |kind, reason: &str| Ok(Ending::Failed(Failure::new(kind, reason)));
        if claimed.suspect && claimed.attempts > self.policy.max_attempts {
            let reason = "the process ended during its last attempt, in which it ran alone";
            return fail(FailureKind::Unprocessable, reason);
        }
        let meta = match claimed.envelope.read() {
            Ok(meta) => meta,
            Err(error) => return fail(FailureKind::Unprocessable, &error.to_string()),
        };
        // An instance that records no handlers may have parked it, for one that this instance lacks.
        let is_known = |name: &&String| recipients.recorded.contains(*name);
        if let Some(missing) = claimed.handler.as_ref().filter(|name| !is_known(name)) {
            let reason = "this program lacks the handler that failed: deploy it, or retry the message to go on without it";
            return Ok(Ending::Failed(Failure {
                handler: Some(missing.clone()),
                ..Failure::new(FailureKind::Unsupported, reason)
            }));
        }
        if recipients.recorded.is_empty() {
            let reason = "this program has no handler for it: deploy one, or discard the message";
            return fail(FailureKind::Unsupported, reason);
        }
        let ending = self
            .run(recipients, &meta, &claimed.payload, Some(row))
            .await?;
        if !matches!(ending, Ending::Applied) || recipients.elsewhere.is_empty() {
            return Ok(ending);
        }
        let entries = || InboxRows(self.db(), self.name()).handlers(claimed.event_id);
        let applied = self.persist(READING, entries).await?;
        let is_done = |names: &Vec<String>| {
            applied
                .iter()
                .any(|name| name == EVERY_HANDLER || names.contains(name))
        };
        match recipients.elsewhere.iter().all(is_done) {
            true => Ok(Ending::Applied),
            false => fail(
                FailureKind::Elsewhere,
                "another instance has a handler that must apply it",
            ),
        }
    }

    async fn run(
        &self,
        recipients: &Recipients,
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
    ) -> Result<Ending, Stopping> {
        for recipient in &recipients.here {
            match self.run_one(recipient, meta, payload, parked).await? {
                Ending::Applied => {}
                other => return Ok(other),
            }
        }
        Ok(Ending::Applied)
    }

    async fn run_one(
        &self,
        recipient @ (handler, _): &(Handler, HandlerRules),
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
    ) -> Result<Ending, Stopping> {
        let mut pauses = QUICK_RETRIES.into_iter();
        loop {
            let error = match self.call(recipient, meta, payload, parked).await {
                Ok(Applied::BehindParked) => return Ok(Ending::BehindParked),
                Ok(Applied::Now | Applied::Skipped) => {
                    self.health.end(Part::Database, APPLYING);
                    return Ok(Ending::Applied);
                }
                Err(error) => self.detect_outage(error).await,
            };
            if let NotApplied::Outage(cause) = &error {
                self.health.begin(Part::Database, APPLYING, cause);
                // However long the outage, it takes one of the quick retries. So a message that
                // breaks its connection each time is parked in the end, and frees its place.
                self.persist(READING, || self.db().ping()).await?;
            }
            let failure = Failure::of(handler.name(), &error);
            match pauses.next() {
                Some(pause) if failure.kind == FailureKind::Transient => {
                    tokio::time::sleep(pause).await
                }
                _ => return Ok(Ending::Failed(failure)),
            }
        }
    }

    /// One call of a handler, with its span and its metrics.
    async fn call(
        &self,
        (handler, rules): &(Handler, HandlerRules),
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
    ) -> Result<Applied, NotApplied> {
        let (span, began) = (
            spans::handle(self.name(), handler.name(), meta),
            Instant::now(),
        );
        let applying = self.inbox.apply(handler, meta, payload, parked, rules);
        let ended = applying.instrument(span.clone()).await;
        let call = match &ended {
            Ok(Applied::Now) => Call::Applied,
            Ok(Applied::Skipped) => Call::Duplicate,
            Ok(Applied::BehindParked) => return ended,
            Err(error) => {
                spans::fail(&span, &text::with_causes(error));
                if Failure::of(handler.name(), error).kind == FailureKind::Transient {
                    return ended;
                }
                Call::Failed
            }
        };
        metrics::handler(
            self.name(),
            handler.name(),
            Some((call, began.elapsed(), meta)),
        );
        ended
    }

    /// A handler that timed out while the database does not answer was only waiting for it.
    async fn detect_outage(&self, error: NotApplied) -> NotApplied {
        // SQLite has no link to lose, and the handler's statement may still have its connection.
        if matches!(error, NotApplied::TimedOut(_))
            && !self.db().has_one_writer()
            && let Err(outage) = self.db().ping().await
        {
            return NotApplied::Outage(outage);
        }
        error
    }

    async fn write<T, F: Future<Output = Result<T, outbox_core::Error>>>(
        &self,
        work: impl FnMut() -> F,
    ) -> Result<T, Stopping> {
        let written = self.persist(PARKING, work).await?;
        // What still keeps a handler from the database is now its message's stored reason.
        self.health.end(Part::Database, APPLYING);
        Ok(written)
    }

    fn log(&self, key: &Key, event_id: Uuid, disposition: &Disposition) {
        let (group, handler) = (self.name(), disposition.handler.as_deref());
        let (attempts, reason) = (disposition.attempts, &disposition.reason);
        let key = text::printable(&format!("{} {}", key.aggregate_type, key.aggregate_id));
        match disposition.state {
            State::Dead => tracing::error!(
                group, handler, %event_id, key, attempts,
                "a message is dead until it is retried or discarded: {reason}"
            ),
            State::Waiting => {}
            State::Suspect => {
                tracing::info!(group, %event_id, key, "a message is parked: {reason}")
            }
            _ => tracing::warn!(
                group, handler, %event_id, key, attempts,
                "a message is parked, and is tried again in {:.1?}: {reason}", disposition.wait
            ),
        }
    }
}
