//! The work that the lanes ask for: running the handlers of a delivery or a parked message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::Metadata;
use tracing::Instrument;
use uuid::Uuid;

use super::instance::{APPLYING, Instance, READING, Stopping};
use super::lanes::{Job, SLOW};
use super::message::{Message, has_key};
use super::policy::{Failure, FailureKind};
use super::routes::Recipients;
use super::storing::Halt;
use crate::db::{RowId, Scope};
use crate::group::parked::{Claimed, Due};
use crate::group::{InboxRows, NewParked, State};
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
    pub deliveries: Vec<Arc<Message>>,
    /// Whether they are applied or parked, and so can be acknowledged.
    pub is_settled: bool,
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
        let ran = |held: bool| Some(Kind::Ran { held });
        let (key, deliveries, plain, ended) = match job {
            Job::Apply(key, message) => {
                let ended = self.apply(&message).await;
                (key, vec![message], Kind::Ran { held: false }, ended)
            }
            Job::Retry(due) => {
                let ended = self.retry(&due).await.map(ran);
                if !matches!(ended, Err(Halt::Stopping)) {
                    self.attempts.lock().remove(&due.row);
                }
                (due.key, Vec::new(), Kind::Ran { held: false }, ended)
            }
            Job::Park(key, messages) => {
                let all =
                    Vec::from_iter(messages.iter().map(|it| (&**it, it.disposition.as_ref())));
                let ended = self.park(&key, &all).await.map(|()| Some(Kind::Parked));
                (key, messages, Kind::Parked, ended)
            }
        };
        let (kind, is_settled, next) = match ended {
            Err(Halt::Stopping) => return Err(Stopping),
            Err(Halt::Unstored) => (plain, false, None),
            Ok(None) => (plain, true, None),
            // This only saves the wait for the next poll, which also reports an outage.
            Ok(Some(kind)) => (
                kind,
                true,
                self.parked().next_due(&key).await.ok().flatten(),
            ),
        };
        Ok(Report {
            key,
            kind,
            deliveries,
            is_settled,
            next,
        })
    }

    /// Gives `None` if the message was applied, and so never parked.
    async fn apply(&self, message: &Message) -> Result<Option<Kind>, Halt> {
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

    /// Says whether the message failed again, and so holds its key.
    async fn retry(&self, due: &Due) -> Result<bool, Halt> {
        let (parked, key) = (self.parked(), &due.key);
        let (attempt, lease) = (Uuid::new_v4(), self.policy.lease(due.attempts));
        self.attempts.lock().insert(due.row, attempt);
        let Some(claimed) = self.write(|| parked.claim(due, attempt, lease)).await? else {
            return Ok(false);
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
                if !recipients.absent.is_empty() {
                    self.keep(key, &route, &recipients, message).await?;
                }
                self.write(|| parked.unpark(key, claimed.event_id, &recipients.absent))
                    .await?;
                return Ok(false);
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
        Ok(!disposition.set_aside)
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
        // Its row has the id that it goes by, whatever the message called itself.
        let mut envelope = claimed.envelope.clone();
        (envelope.attributes.entry("id".into()))
            .and_modify(|id| *id = claimed.event_id.to_string());
        let meta = match envelope.read() {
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
        let (mut pauses, mut is_own, mut is_slow) = (QUICK_RETRIES.into_iter(), true, false);
        loop {
            let began = Instant::now();
            let error = match self.call(recipient, meta, payload, parked).await {
                Ok(Applied::BehindParked) => return Ok(Ending::BehindParked),
                Ok(Applied::Now | Applied::Skipped) => {
                    self.note_reached();
                    self.health.end(Part::Database, APPLYING);
                    return Ok(Ending::Applied);
                }
                Err(error) => self.detect_outage(error).await,
            };
            let took = began.elapsed();
            is_slow |= took >= SLOW;
            is_own &= matches!(
                error,
                NotApplied::Contention(_, Scope::Own) | NotApplied::Outage(_, Scope::Own)
            );
            if let NotApplied::Outage(cause, _) = &error {
                self.health.begin(Part::Database, APPLYING, cause);
                // However long the outage, it takes one of the quick retries. So a message that
                // breaks its connection each time is parked in the end, and frees its place.
                self.persist(READING, || self.db().ping()).await?;
            }
            let mut failure = Failure {
                is_slow,
                ..Failure::of(handler.name(), &error)
            };
            let waited_for_lock =
                took >= SLOW && matches!(error, NotApplied::Contention(_, Scope::Shared));
            match pauses.next() {
                Some(pause) if failure.kind == FailureKind::Transient && !waited_for_lock => {
                    tokio::time::sleep(pause).await;
                    continue;
                }
                // What comes back each time, and could be its own doing, is no bad luck.
                None if is_own => {
                    failure.kind = FailureKind::Attempt;
                    metrics::handler(
                        self.name(),
                        handler.name(),
                        Some((Call::Failed, took, meta)),
                    );
                }
                _ => {}
            }
            return Ok(Ending::Failed(failure));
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
            return NotApplied::Outage(outage, Scope::Shared);
        }
        error
    }
}
