//! Moving scheduled events into the outbox when their time comes. Every relay does it, in every mode.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use outbox_core::Error;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::database::Database;
use super::plan::releases::{Due, MOVE_ROWS, Releases};
use super::tables::PendingEvents;
use crate::db::{DueEvent, ErrorClass, Micros, RowId, ScheduledEvents, Waker};
use crate::message::Key;
use crate::text;

/// The pauses between two looks at the table: at least, and at most.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(750);

/// A poll of the outbox sees the next time too. One that finds it further away than this saves a look for as long.
const VOUCHED: Duration = Duration::from_millis(1500);

/// The least pause between looks that only commits cause.
const WAKE_PAUSE: Duration = Duration::from_millis(250);

/// How long an event is put off: if a transaction has it, and if the outbox refuses it.
const LOCKED: Duration = Duration::from_millis(100);
const REFUSED: Duration = Duration::from_secs(30);

/// How long a burst waits for the relays to send what it has moved. They may be behind for other reasons.
const LONGEST_PACING: Duration = Duration::from_secs(5);

/// The time until the next scheduled event, as the last poll saw it.
pub(super) type NextDue = Option<Duration>;

pub(super) struct Scheduler {
    database: Database,
    waker: Waker,
    plan: Releases,
    /// The outbox's last row after each of a burst's latest moves.
    burst: VecDeque<RowId>,
}

impl Due for DueEvent {
    fn key(&self) -> &Key {
        &self.key
    }

    fn size(&self) -> u64 {
        self.size
    }
}

impl Scheduler {
    pub fn new(database: Database, waker: Waker) -> Self {
        Self {
            database,
            waker,
            plan: Releases::new(),
            burst: VecDeque::new(),
        }
    }

    pub async fn run(mut self, mut polls: watch::Receiver<NextDue>) -> Infallible {
        let (mut commits, mut failures) = (self.waker.subscribe(), 0);
        loop {
            commits.mark_unchanged();
            let next = self.release_due().await;
            let Database {
                db,
                health,
                backoff,
                ..
            } = &self.database;
            health.note_lasting(db, "scheduling", &next);
            let Ok(next) = next else {
                failures += 1;
                sleep(backoff.after(failures)).await;
                continue;
            };
            failures = 0;
            let looked = Instant::now();
            let mut at = next
                .unwrap_or(looked + LONGEST_PAUSE)
                .min(looked + LONGEST_PAUSE);
            let mut is_routine = next.is_none();
            loop {
                tokio::select! {
                    () = sleep_until(at.max(looked + SHORTEST_PAUSE)) => break,
                    Ok(()) = commits.changed() => (at, is_routine) = (at.min(looked + WAKE_PAUSE), false),
                    Ok(()) = polls.changed() => match *polls.borrow_and_update() {
                        Some(wait) if wait < VOUCHED => (at, is_routine) = (at.min(Instant::now() + wait), false),
                        _ if is_routine => at = Instant::now() + VOUCHED,
                        _ => {}
                    },
                }
            }
        }
    }

    /// Moves all that is due, and says when there is more, if that is soon.
    async fn release_due(&mut self) -> Result<Option<Instant>, Error> {
        let db = self.database.db.clone();
        self.burst.clear();
        loop {
            let mut due = ScheduledEvents(&db)
                .due(Micros::of(VOUCHED), self.plan.limit())
                .await?;
            let now = Instant::now();
            let later = due.split_off(due.partition_point(|event| event.wait <= Micros(0)));
            let (count, (events, may_be_more)) = (due.len(), self.plan.choose(due, now));
            let is_last =
                !may_be_more && (events.is_empty() || events.len() == count && !later.is_empty());
            if (events.is_empty() || self.release(&events).await?) && is_last {
                let next = later.first().map(|event| now + event.wait.duration());
                return Ok(next.into_iter().chain(self.plan.next_retry()).min());
            }
            if count >= MOVE_ROWS && !events.is_empty() {
                self.pace().await?;
            }
        }
    }

    /// Says whether that went well. It fails if no event would have fared better.
    async fn release(&mut self, events: &[DueEvent]) -> Result<bool, Error> {
        let db = &self.database.db;
        let error = match ScheduledEvents(db).release(events).await {
            Ok(moved) => {
                if moved > 0 {
                    self.waker.wake(db);
                }
                self.plan.moved();
                return Ok(true);
            }
            Err(error) => error,
        };
        let pause = match db.classify(&error) {
            ErrorClass::Contention => LOCKED,
            ErrorClass::Other | ErrorClass::Duplicate => REFUSED,
            _ => return Err(error),
        };
        if let Some(event) = self
            .plan
            .failed(events, pause, Instant::now())
            .filter(|_| pause == REFUSED)
        {
            tracing::warn!(
                "the scheduled event {} cannot enter the outbox, and is tried again in {pause:?}: {}",
                event.event_id,
                text::reason_of(&error)
            );
        }
        Ok(false)
    }

    /// Keeps at most two moves of a burst in the outbox, so that other events never wait behind more.
    async fn pace(&mut self) -> Result<(), Error> {
        let pending = PendingEvents(&self.database.db);
        self.burst.push_back(pending.last_row().await?);
        if let [after, last, _] = *self.burst.make_contiguous() {
            self.burst.pop_front();
            let began = Instant::now();
            while began.elapsed() < LONGEST_PACING && pending.any_to_send(after, last).await? {
                sleep(Duration::from_millis(10).max(began.elapsed() / 4)).await;
            }
        }
        Ok(())
    }
}
