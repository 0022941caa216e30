//! The work that the lanes ask for: running handlers, and parking.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::__private::store::{
    Claimed, Due, EVERY_HANDLER, Key, NewParked, RowId, Setback, Stage, Standing,
};
use outbox_core::__private::text;
use outbox_core::__private::{Applied, Handler, NotApplied, Route};
use outbox_core::Metadata;
use tracing::Instrument;
use uuid::Uuid;

use super::group::{APPLYING, Group, PARKING, READING, Stopping};
use super::lanes::Job;
use super::message::{Message, has_key};
use super::policy::{Blame, Failure};
use super::routes::Takers;
use crate::Part;
use crate::monitor::metrics::{self, Call};
use crate::monitor::spans;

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
    Held,
    Failed(Failure),
}

impl Group {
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
                    .map(|message| (&**message, message.setback.as_ref()));
                self.park(&key, &all.collect::<Vec<_>>()).await?;
                (key, Kind::Parked, messages)
            }
        };
        // This only saves the wait for the next poll, which also reports an outage.
        let next = self.store().next_due(self.name(), &key).await;
        Ok(Report {
            key,
            kind,
            settled,
            next: next.ok().flatten(),
        })
    }

    /// Gives `None` if the message was applied, and so never parked.
    async fn apply(&self, message: &Message) -> Result<Option<Kind>, Stopping> {
        let (store, group, key, takers) =
            (self.store(), self.name(), &message.key, &message.takers);
        let mut ending = match &message.meta {
            Some(meta) => self.run(takers, meta, &message.payload, None).await?,
            None => Ending::Held,
        };
        if matches!(ending, Ending::Applied) && !takers.absent.is_empty() {
            // Copies are kept in the order in which their messages are done.
            match self.persist(READING, || store.is_held(group, key)).await? {
                true => ending = Ending::Held,
                false => {
                    self.keep(key, &message.route, takers, message.to_park(None))
                        .await?
                }
            }
        }
        let setback = match ending {
            Ending::Applied => return Ok(None),
            Ending::Held => message.setback.clone(),
            Ending::Failed(failure) => Some(self.policy.judge(failure, 0, Duration::ZERO)),
        };
        self.park(&message.key, &[(message, setback.as_ref())])
            .await?;
        let held = !setback.is_some_and(|setback| setback.set_aside);
        Ok(Some(Kind::Ran { held }))
    }

    /// Keeps a copy for each absent handler.
    async fn keep(
        &self,
        key: &Key,
        route: &Route,
        takers: &Takers,
        message: NewParked<'_>,
    ) -> Result<(), Stopping> {
        let copy = NewParked {
            handlers: takers.absent.iter().map(String::as_str).collect(),
            ..message
        };
        self.write(|| self.store().keep(self.name(), key, route, &copy))
            .await
    }

    async fn park(
        &self,
        key: &Key,
        messages: &[(&Message, Option<&Setback>)],
    ) -> Result<(), Stopping> {
        let rows = messages
            .iter()
            .map(|(message, setback)| message.to_park(*setback));
        let rows: Vec<_> = rows.collect();
        self.write(|| self.store().park(self.name(), key, &rows))
            .await?;
        for (message, setback) in messages {
            if let Some(setback) = setback {
                self.log(key, message.event_id, setback);
            }
        }
        Ok(())
    }

    async fn retry(&self, due: &Due) -> Result<(), Stopping> {
        let (store, group, key) = (self.store(), self.name(), &due.key);
        let (attempt, lease) = (Uuid::new_v4(), self.policy.lease(due.attempts));
        let Some(claimed) = self
            .write(|| store.claim(group, due, attempt, lease))
            .await?
        else {
            return Ok(());
        };
        let route = Route::of(&key.aggregate_type, &due.event_type);
        let takers = self
            .persist(READING, || self.record.fresh_routes())
            .await?
            .takers(&route);
        let failure = match self.run_claimed(due.row, &claimed, &takers).await? {
            Ending::Applied => {
                let message = NewParked {
                    event_id: claimed.event_id,
                    event_type: &due.event_type,
                    envelope: &claimed.envelope,
                    payload: &claimed.payload,
                    handlers: Vec::new(),
                    setback: None,
                };
                self.keep(key, &route, &takers, message).await?;
                return self
                    .write(|| store.unpark(group, key, claimed.event_id, &takers.absent))
                    .await;
            }
            Ending::Held => {
                Failure::new(Blame::Circumstance, "an older event of its key goes first")
            }
            Ending::Failed(failure) => failure,
        };
        let earlier = claimed.attempts.saturating_sub(1);
        let mut setback = self.policy.judge(failure, earlier, claimed.age);
        setback.set_aside |= setback.stage == Stage::Dead && !has_key(&claimed.envelope);
        self.write(|| store.set_back(group, key, (claimed.event_id, attempt), &setback))
            .await?;
        self.log(key, claimed.event_id, &setback);
        Ok(())
    }

    async fn run_claimed(
        &self,
        row: RowId,
        claimed: &Claimed,
        takers: &Takers,
    ) -> Result<Ending, Stopping> {
        let fail = |blame, reason: &str| Ok(Ending::Failed(Failure::new(blame, reason)));
        if claimed.suspect && claimed.attempts > self.policy.max_attempts {
            let reason = "the process ended during its last attempt, in which it ran alone";
            return fail(Blame::Hopeless, reason);
        }
        let meta = match claimed.envelope.read() {
            Ok(meta) => meta,
            Err(error) => return fail(Blame::Hopeless, &error.to_string()),
        };
        // An instance that records no handlers may have parked it, for one that this instance lacks.
        let is_known = |name: &&String| takers.recorded.contains(*name);
        if let Some(missing) = claimed.handler.as_ref().filter(|name| !is_known(name)) {
            let reason = "this program lacks the handler that failed: deploy it, or retry the message to go on without it";
            return Ok(Ending::Failed(Failure {
                handler: Some(missing.clone()),
                ..Failure::new(Blame::Program, reason)
            }));
        }
        if takers.recorded.is_empty() {
            let reason = "this program has no handler for it: deploy one, or discard the message";
            return fail(Blame::Program, reason);
        }
        let ending = self.run(takers, &meta, &claimed.payload, Some(row)).await?;
        if !matches!(ending, Ending::Applied) || takers.elsewhere.is_empty() {
            return Ok(ending);
        }
        let entries = || self.store().inbox_entries(self.name(), claimed.event_id);
        let applied = self.persist(READING, entries).await?;
        let is_done = |names: &Vec<String>| {
            applied
                .iter()
                .any(|name| name == EVERY_HANDLER || names.contains(name))
        };
        match takers.elsewhere.iter().all(is_done) {
            true => Ok(Ending::Applied),
            false => fail(
                Blame::Elsewhere,
                "another instance has a handler that must apply it",
            ),
        }
    }

    async fn run(
        &self,
        takers: &Takers,
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
    ) -> Result<Ending, Stopping> {
        for taker in &takers.here {
            match self.run_one(taker, meta, payload, parked).await? {
                Ending::Applied => {}
                other => return Ok(other),
            }
        }
        Ok(Ending::Applied)
    }

    async fn run_one(
        &self,
        taker @ (handler, _): &(Handler, Standing),
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
    ) -> Result<Ending, Stopping> {
        let mut pauses = QUICK_RETRIES.into_iter();
        loop {
            let error = match self.call(taker, meta, payload, parked).await {
                Ok(Applied::Held) => return Ok(Ending::Held),
                Ok(Applied::Now | Applied::Needless) => {
                    self.troubles.end(Part::Database, APPLYING);
                    return Ok(Ending::Applied);
                }
                Err(error) => self.excuse(error).await,
            };
            if let NotApplied::Outage(cause) = &error {
                self.troubles.begin(Part::Database, APPLYING, cause);
                // However long the outage, it takes one of the quick retries. So a message that
                // breaks its connection each time is parked in the end, and frees its place.
                self.persist(READING, || self.store().ping()).await?;
            }
            let failure = Failure::of(handler.name(), &error);
            match pauses.next() {
                Some(pause) if failure.blame == Blame::Circumstance => {
                    tokio::time::sleep(pause).await
                }
                _ => return Ok(Ending::Failed(failure)),
            }
        }
    }

    /// One call of a handler, with its span and its metrics.
    async fn call(
        &self,
        (handler, standing): &(Handler, Standing),
        meta: &Metadata,
        payload: &[u8],
        parked: Option<RowId>,
    ) -> Result<Applied, NotApplied> {
        let (span, began) = (
            spans::handle(self.name(), handler.name(), meta),
            Instant::now(),
        );
        let applying = self.inbox.apply(handler, meta, payload, parked, standing);
        let ended = applying.instrument(span.clone()).await;
        let call = match &ended {
            Ok(Applied::Now) => Call::Applied,
            Ok(Applied::Needless) => Call::Duplicate,
            Ok(Applied::Held) => return ended,
            Err(error) => {
                spans::fail(&span, &text::with_causes(error));
                if Failure::of(handler.name(), error).blame == Blame::Circumstance {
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
    async fn excuse(&self, error: NotApplied) -> NotApplied {
        // SQLite has no link to lose, and the handler's statement may still have its connection.
        if matches!(error, NotApplied::TimedOut(_))
            && !self.store().has_one_writer()
            && let Err(outage) = self.store().ping().await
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
        self.troubles.end(Part::Database, APPLYING);
        Ok(written)
    }

    fn log(&self, key: &Key, event_id: Uuid, setback: &Setback) {
        let (group, handler) = (self.name(), setback.handler.as_deref());
        let (attempts, reason) = (setback.attempts, &setback.reason);
        let key = text::printable(&format!("{} {}", key.aggregate_type, key.aggregate_id));
        match setback.stage {
            Stage::Dead => tracing::error!(
                group, handler, %event_id, key, attempts,
                "a message is dead until it is retried or discarded: {reason}"
            ),
            Stage::Waiting => {}
            Stage::Suspect => {
                tracing::info!(group, %event_id, key, "a message is parked: {reason}")
            }
            _ => tracing::warn!(
                group, handler, %event_id, key, attempts,
                "a message is parked, and is tried again in {:.1?}: {reason}", setback.wait
            ),
        }
    }
}
