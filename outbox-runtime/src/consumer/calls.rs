//! Running one key's events through their handlers, each in its turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::instance::{APPLYING, Instance, READING, Stopping};
use super::lanes::SLOW;
use super::policy::{Failure, FailureKind};
use super::routes::{Recipient, Recipients};
use super::turns::{Called, Part as BatchPart, Seat};
use crate::db::Scope;
use crate::inbox::{Applied, Handler, HandlerRules, NotApplied, Offer};
use crate::telemetry::{metrics, spans};
use crate::{Part, text};

/// The pauses before a handler that met contention or an outage is run again from memory.
const QUICK_RETRIES: [Duration; 3] = [
    Duration::from_millis(5),
    Duration::from_millis(25),
    Duration::from_millis(100),
];

/// The payload bytes that a batch does not pass, unless it has only one event.
pub(super) const BATCH_BYTES: usize = 4 << 20;

/// Why an event was not applied.
pub(super) enum Obstacle {
    BehindParked,
    Failed(Failure),
}

/// How many events were applied, and what stopped the next.
pub(super) type Progress = (usize, Option<Obstacle>);

/// Whether events may be in a batch with other keys'.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    Any,
    /// It has failed before, and would only spoil the batch.
    None,
}

impl Instance {
    /// There is one event, unless the recipients [batch](Recipients::batch) them.
    pub async fn run(
        &self,
        recipients: &Recipients,
        offers: &[Offer],
        company: Company,
        seat: &mut Seat,
    ) -> Result<Progress, Stopping> {
        for recipient in &recipients.here {
            if let stopped @ (_, Some(_)) = self.run_one(recipient, offers, company, seat).await? {
                return Ok(stopped);
            }
        }
        Ok((offers.len(), None))
    }

    async fn run_one(
        &self,
        recipient: &Recipient,
        offers: &[Offer],
        company: Company,
        seat: &mut Seat,
    ) -> Result<Progress, Stopping> {
        let handler = &recipient.handler;
        let batch = handler.settings().batch.filter(|_| company == Company::Any);
        let (mut done, mut most, mut tries) = (0, batch.unwrap_or(1), Tries::default());
        while done < offers.len() {
            let next = first_batch(&offers[done..], most);
            let (error, took) = match self.call_in_turn(recipient, next, most, seat).await? {
                Called::Split(fewer) => {
                    most = fewer;
                    continue;
                }
                Called::Failed(error, took) => (self.detect_outage(error).await, took),
                Called::Each(results) => {
                    let is_done = |it: &&Applied| matches!(it, Applied::Now | Applied::Skipped);
                    let count = results.iter().take_while(is_done).count();
                    if count > 0 {
                        (done, tries) = (done + count, Tries::default());
                    }
                    match results.get(count) {
                        None => continue,
                        Some(Applied::BehindParked) => {
                            return Ok((done, Some(Obstacle::BehindParked)));
                        }
                        Some(_) => (NotApplied::KeyBusy, Duration::ZERO),
                    }
                }
            };
            self.outlast(&error).await?;
            match tries.judge(handler, &error, took) {
                Ok(pause) => tokio::time::sleep(pause).await,
                Err(failure) => {
                    if failure.kind != Failure::of(handler.name(), &error).kind {
                        metrics::failed(self.name(), handler.name(), took);
                    }
                    return Ok((done, Some(Obstacle::Failed(failure))));
                }
            }
        }
        Ok((done, None))
    }

    /// Nobody waits for a handler's own turn with a seat in hand, since those ahead may need one.
    async fn call_in_turn(
        &self,
        Recipient { handler, rules, .. }: &Recipient,
        offers: &[Offer],
        most: usize,
        seat: &mut Seat,
    ) -> Result<Called, Stopping> {
        if let Some(batches) = self.turns.batches.get(handler.name()) {
            *seat = None;
            let (offers, rules) = (offers.to_vec(), rules.clone());
            return batches
                .ask(BatchPart {
                    offers,
                    rules,
                    most,
                })
                .await;
        }
        let _own = match self.turns.own.get(handler.name()) {
            Some(own) => {
                *seat = None;
                Some(self.turn(own).await?)
            }
            None => self.sit_down(seat).await.map(|()| None)?,
        };
        if let (Some(looks), [offer]) = (self.turns.looks.get(handler.name()), offers) {
            let is_cleared = looks.ask((offer.clone(), rules.clone())).await? == Some(Applied::Now);
            return Ok(self
                .call(
                    handler,
                    rules,
                    &[Offer {
                        is_cleared,
                        ..offer.clone()
                    }],
                )
                .await);
        }
        Ok(self.call(handler, rules, offers).await)
    }

    /// For a job of another pool than the shared one.
    pub async fn sit_down(&self, seat: &mut Seat) -> Result<(), Stopping> {
        if seat.is_none() {
            let _in_line = self.turns.guests.acquire().await;
            *seat = Some(self.turn(&self.turns.shared).await?);
        }
        Ok(())
    }

    /// One call of a handler, with its span and its metrics. A failed batch counts for nothing.
    pub async fn call(&self, handler: &Handler, rules: &HandlerRules, offers: &[Offer]) -> Called {
        let (group, name, began) = (self.name(), handler.name(), Instant::now());
        let span = match offers {
            [only] => spans::handle(group, name, &only.meta),
            _ => spans::handle_batch(group, name, offers.len()),
        };
        let applying = self.inbox.apply(handler, offers, rules);
        let (ended, took) = (applying.instrument(span.clone()).await, began.elapsed());
        let error = match ended {
            Ok(results) => {
                let with = |wanted| {
                    offers
                        .iter()
                        .zip(&results)
                        .filter(move |(_, it)| **it == wanted)
                };
                let applied = Vec::from_iter(with(Applied::Now).map(|(offer, _)| &*offer.meta));
                let duplicates = with(Applied::Skipped).count();
                if !applied.is_empty() || duplicates > 0 {
                    self.note_reached();
                    self.health.end(Part::Database, APPLYING);
                    metrics::handled(group, name, took, &applied, duplicates);
                }
                return Called::Each(results);
            }
            Err(error) => error,
        };
        spans::fail(&span, &text::with_causes(&error));
        if offers.len() > 1 {
            // Each halving would wait for the time-out again.
            let fewer = if matches!(error, NotApplied::TimedOut(_)) {
                1
            } else {
                offers.len() / 2
            };
            let _ = self.outlast(&error).await;
            return Called::Split(fewer);
        }
        if !matches!(
            Failure::of(name, &error).kind,
            FailureKind::Transient | FailureKind::Postponed(_)
        ) {
            metrics::failed(group, name, took);
        }
        Called::Failed(error, took)
    }

    /// However long an outage, it takes one of the quick retries. So a message that breaks its
    /// connection each time is parked in the end, and frees its place.
    async fn outlast(&self, error: &NotApplied) -> Result<(), Stopping> {
        if let NotApplied::Outage(cause, _) = error {
            self.health.begin(Part::Database, APPLYING, cause);
            self.persist(READING, || self.db().ping()).await?;
        }
        Ok(())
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

/// Serves a late handler's looks at the inbox, many in one query.
pub(super) async fn look_for_all(group: Arc<Instance>, handler: Handler) {
    let look = |asked: Vec<(Offer, HandlerRules)>| {
        let (group, handler) = (&*group, &handler);
        async move {
            let mut answers = Vec::new();
            for alike in asked.chunk_by(|one, next| one.1 == next.1) {
                let offers = Vec::from_iter(alike.iter().map(|(offer, _)| offer.clone()));
                let found = group
                    .inbox
                    .look(handler, &offers, &alike[0].1)
                    .await
                    .unwrap_or_default();
                answers.extend((0..alike.len()).map(|n| found.get(n).copied()));
            }
            Ok(answers)
        }
    };
    // A slot is idle while it waits, so only a small share of them do.
    let enough = (handler.settings().concurrency.unwrap_or(0) / 40).min(32);
    group.turns.looks[handler.name()].serve(enough, look).await;
}

/// As many of the first events as fit into one batch.
fn first_batch(offers: &[Offer], most: usize) -> &[Offer] {
    let mut bytes = 0;
    let fitting = offers.iter().take(most).take_while(|offer| {
        bytes += offer.payload.len();
        bytes <= BATCH_BYTES
    });
    &offers[..fitting.count().max(1)]
}

/// One event's failures in a row.
#[derive(Default)]
struct Tries {
    count: usize,
    any_shared: bool,
    any_slow: bool,
}

impl Tries {
    /// Gives the pause before a quick retry, or what to store.
    fn judge(
        &mut self,
        handler: &Handler,
        error: &NotApplied,
        took: Duration,
    ) -> Result<Duration, Failure> {
        self.count += 1;
        self.any_slow |= took >= SLOW;
        self.any_shared |= !matches!(
            error,
            NotApplied::Contention(_, Scope::Own) | NotApplied::Outage(_, Scope::Own)
        );
        let mut failure = Failure {
            is_slow: self.any_slow,
            ..Failure::of(handler.name(), error)
        };
        let has_waited = matches!(error, NotApplied::Overdue)
            || took >= SLOW && matches!(error, NotApplied::Contention(_, Scope::Shared));
        match QUICK_RETRIES.get(self.count - 1) {
            Some(pause) if failure.kind == FailureKind::Transient && !has_waited => {
                return Ok(*pause);
            }
            // What comes back each time, and could be its own doing, is no bad luck.
            None if !self.any_shared && failure.kind == FailureKind::Transient => {
                failure.kind = FailureKind::Attempt
            }
            _ => {}
        }
        Err(failure)
    }
}
