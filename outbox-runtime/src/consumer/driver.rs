//! The consumer's loop: tells the lanes what happened, and starts the jobs that they ask for.

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::Handlers;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::instance::{Instance, READING, STARTING, STORING, Stopping};
use super::intake::{Arrival, Intake};
use super::jobs::{Kind, Report};
use super::lanes::{Lanes, Limits};
use super::message::Message;
use super::replay::Replays;
use super::{backlog, batches, calls};
use crate::broker::seam::PREFETCH;
use crate::db::Schema;
use crate::group::parked::{Due, Pace};
use crate::message::{Key, Route};
use crate::{Error, Part};

/// The longest time between two looks for due messages, which bounds how late an operator's retry
/// or a dead member's message is seen.
const POLL: Duration = Duration::from_secs(1);

/// The shortest time between two such looks.
const PACE: Duration = Duration::from_millis(20);

/// How many due messages one look fetches, beyond those that may be running.
const PAGE: usize = 128;

/// How often it looks for slow keys.
const TICK: Duration = Duration::from_millis(100);

/// How long each step of a shutdown may take after the grace period.
const CLOSING: Duration = Duration::from_secs(5);

struct Driver {
    group: Arc<Instance>,
    lanes: Lanes<Arc<Message>>,
    jobs: JoinSet<Result<Report, Stopping>>,
    acks: JoinSet<()>,
    /// The tasks that serve the jobs' queues.
    helpers: JoinSet<()>,
    /// At most one.
    polls: JoinSet<Result<(Vec<Due>, bool), Stopping>>,
    /// The keys whose retries ended during that poll, which may have seen them half way.
    overtaken: HashSet<Key>,
    next_tick: Instant,
    next_poll: Instant,
    /// When it may next look past the messages of a pool that has enough, which is a longer read.
    next_long_poll: Instant,
    /// Is told once no job has deliveries.
    leaving: Option<oneshot::Sender<()>>,
    /// Its health names a message that could not be stored.
    has_unstored: bool,
}

/// Runs until the group's shutdown has begun and ended.
pub(super) async fn run(
    group: Arc<Instance>,
    intake: Intake,
    (handlers, limits): (Handlers, Limits),
    grace: Duration,
) {
    let (arriving, arrivals) = mpsc::channel(PREFETCH.into());
    // The broker keeps what is not acknowledged meanwhile.
    group.stop.run_until_cancelled(prepare(&group)).await;
    let intake = AbortOnDropHandle::new(tokio::spawn(intake.take(arriving)));
    let mut helpers = JoinSet::new();
    helpers.spawn(backlog::park_all(group.clone()));
    helpers.spawn(backlog::take_all(group.clone()));
    helpers.spawn(backlog::finish_all(group.clone()));
    for handler in handlers.iter() {
        if group.turns.batches.contains_key(handler.name()) {
            helpers.spawn(batches::run(group.clone(), handler.clone()));
        }
        if group.turns.looks.contains_key(handler.name()) {
            helpers.spawn(calls::look_for_all(group.clone(), handler.clone()));
        }
    }
    let mut driver = Driver {
        group,
        helpers,
        next_long_poll: Instant::now(),
        leaving: None,
        lanes: Lanes::new(&limits),
        jobs: JoinSet::new(),
        acks: JoinSet::new(),
        polls: JoinSet::new(),
        overtaken: HashSet::new(),
        next_tick: Instant::now(),
        next_poll: Instant::now(),
        has_unstored: false,
    };
    driver.serve(arrivals).await;
    driver.finish(grace).await;
    if let Some(intake) = joined(intake.await) {
        let _ = timeout(CLOSING, intake.leave()).await;
    }
}

async fn prepare(group: &Instance) -> Result<(), Stopping> {
    let (db, name) = (group.db(), group.name());
    let check = || async {
        Schema::of(db).check_inbox().await?;
        if group.record.routes().roster.is_none() {
            group.record.register(true).await?;
        }
        group.parked().wake(group.longest_wait()).await?;
        Replays(db, name).unfinished().await
    };
    while let Some((handler, _)) = group.persist(STARTING, check).await?.pop_last() {
        let unfinished = Error::UnfinishedReplay {
            group: name.into(),
            handler,
        };
        group.health.begin(Part::Replay, STARTING, &unfinished);
        tokio::time::sleep(POLL).await;
    }
    group.health.end(Part::Replay, STARTING);
    Ok(())
}

impl Driver {
    async fn serve(&mut self, mut arrivals: mpsc::Receiver<Arrival>) {
        let stop = self.group.stop.clone();
        let timer = sleep_until(Instant::now());
        tokio::pin!(timer);
        while !stop.is_cancelled() {
            while let Some(job) = self.lanes.next_job(Instant::now().into_std()) {
                let group = self.group.clone();
                self.jobs.spawn(async move { group.work(job).await });
            }
            if let Some(leaving) =
                (self.leaving).take_if(|_| self.acks.is_empty() && !self.lanes.is_settling())
            {
                let _ = leaving.send(());
            }
            if self.polls.is_empty() && self.next_poll < timer.deadline() {
                timer.as_mut().reset(self.next_poll);
            }
            tokio::select! {
                () = stop.cancelled() => {}
                Some(ended) = self.jobs.join_next() => self.job_ended(ended),
                Some(ended) = self.helpers.join_next() => joined(ended).unwrap_or_default(),
                Some(_) = self.acks.join_next(), if self.leaving.is_some() => {}
                Some(polled) = self.polls.join_next() => {
                    let found = joined(polled).and_then(Result::ok);
                    self.polled(found.unwrap_or_default());
                }
                arrival = arrivals.recv() => match arrival {
                    Some(arrival) => self.arrived(arrival),
                    // The intake ends with the shutdown, or by a panic that joining it passes on.
                    None => stop.cancel(),
                },
                () = &mut timer => {
                    let now = Instant::now();
                    self.tick(now);
                    timer.as_mut().reset(self.next_tick);
                }
            }
        }
    }

    fn arrived(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Message(message) => {
                (self.lanes).deliver(&message.key, message.clone(), Instant::now().into_std());
            }
            Arrival::LinkLost => self.lanes.forget_deliveries(),
            Arrival::Leaving(answer) => {
                self.lanes.hand_over();
                self.leaving = Some(answer);
            }
        }
    }

    fn job_ended(&mut self, ended: Result<Result<Report, Stopping>, JoinError>) {
        // A job that gave up keeps its lane shut, so nothing can pass its message.
        let Some(Ok(mut report)) = joined(ended) else {
            return;
        };
        if report.deliveries.is_empty() && !self.polls.is_empty() {
            self.overtaken.insert(report.key.clone());
        }
        if !report.is_settled {
            let unstored = std::mem::take(&mut report.deliveries);
            (self.lanes).hand_back(&report.key, unstored, Instant::now().into_std());
            self.has_unstored = true;
        }
        match report.kind {
            Kind::Ran { held } => self.lanes.ran(&report.key, held),
            Kind::Parked => self.lanes.parked(&report.key),
        }
        if let Some(next) = report.next {
            self.found(next);
        }
        while self.acks.try_join_next().is_some() {}
        self.acks.spawn(async move {
            for message in report.deliveries {
                message.ack().await;
            }
        });
    }

    fn tick(&mut self, now: Instant) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.lanes.tick(now.into_std());
        }
        if self.has_unstored && !self.lanes.has_unstored() {
            self.has_unstored = false;
            self.group.health.end(Part::Database, STORING);
        }
        if now < self.next_poll || !self.polls.is_empty() {
            return;
        }
        let is_jammed = self.lanes.is_jammed();
        // A pool that has enough will soon want more.
        self.next_poll = now + if is_jammed { PACE } else { POLL };
        if is_jammed {
            if now < self.next_long_poll {
                return;
            }
            self.next_long_poll = now + POLL;
        }
        let except = self.lanes.jammed_types();
        let (group, page) = (self.group.clone(), PAGE + self.lanes.retry_count());
        self.polls.spawn(async move {
            let look = || group.parked().due(POLL, page, &except);
            let found = group.persist(READING, look).await?;
            let is_full = found.iter().filter(|due| due.pace == Pace::Usual).count() == page;
            Ok((found, is_full))
        });
    }

    fn polled(&mut self, (found, is_full): (Vec<Due>, bool)) {
        if is_full {
            self.poll_within(Duration::ZERO);
        }
        let overtaken = std::mem::take(&mut self.overtaken);
        let current = found
            .into_iter()
            .filter(|due| !overtaken.contains(&due.key));
        current.for_each(|due| self.found(due));
    }

    fn found(&mut self, mut due: Due) {
        let route = Route::of(&due.key.aggregate_type, &due.event_type);
        let recipients = self.group.record.routes().recipients(&route);
        if recipients.is_better_elsewhere {
            return;
        }
        due.is_untried &= recipients.are_all_here();
        let pool = recipients.pool_for(&due);
        // What does not fit waits in the database.
        match due.wait.is_zero() && (due.pace != Pace::Usual || !self.lanes.has_dues_for(4, pool)) {
            true => self.lanes.due(due, pool),
            false => self.poll_within(due.wait),
        }
    }

    fn poll_within(&mut self, wait: Duration) {
        self.next_poll = self.next_poll.min(Instant::now() + wait.clamp(PACE, POLL));
    }

    async fn finish(mut self, grace: Duration) {
        self.polls.abort_all();
        if timeout(grace, self.drain()).await.is_err() {
            tracing::warn!(
                "group {} rolls back {} messages that did not finish within its shutdown grace of {grace:?}",
                self.group.name(),
                self.jobs.len()
            );
            self.jobs.abort_all();
            self.helpers.abort_all();
            // A handler that blocks its thread cannot be stopped.
            let _ = timeout(CLOSING, self.drain()).await;
        }
        let cut_short = Vec::from_iter(self.group.attempts.lock().drain());
        if !cut_short.is_empty() {
            // If this is lost, each of them runs alone once.
            let _ = timeout(CLOSING / 2, self.group.parked().withdraw(&cut_short)).await;
        }
        let _ = timeout(CLOSING, self.acks.join_all()).await;
    }

    async fn drain(&mut self) {
        while let Some(ended) = self.jobs.join_next().await {
            self.job_ended(ended);
        }
    }
}

/// A task's result, unless it was aborted. Handlers' panics are caught earlier, so one here is ours.
fn joined<T>(ended: Result<T, JoinError>) -> Option<T> {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(value) => Some(value),
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_aborted)) => None,
    }
}
