//! The relay's loop. It keeps one read, one write and several batches going at once, and takes
//! their results to the window, the schedule and the outcome tracker, which make the decisions.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::database::Database;
use super::leases::Assignment;
use super::link::Current;
use super::plan::{
    Admission, Item, Limits, Line, OutcomeTracker, Outcomes, Partitions, Schedule, Size, Step,
    Wants, Window,
};
use super::reading::{Found, Outgoing, Query, Read, ReadResult};
use super::scheduler::NextDue;
use super::tables::{HoldScan, Scan};
use crate::Broker;
use crate::broker::seam::PublishResult;
use crate::capture::LogEvent;
use crate::db::{RowId, SoleRelay, Waker};
use crate::message::Key;

/// The most in one read. Scans start small and double, in case the payloads are large.
const READ: Size = Size {
    rows: 2048,
    bytes: 8 << 20,
};
const FIRST_SCAN: usize = 128;

/// The bytes that end a batch. The broker's client copies each batch.
const BATCH_BYTES: usize = 1 << 20;

enum Done {
    Read(Found, Duration),
    Sent(Line, Vec<Item<Outgoing>>, Option<Vec<PublishResult>>),
    Stored(Outcomes),
}

/// What the loop hears from outside.
pub(super) struct Signals {
    pub broker: Broker,
    pub waker: Waker,
    pub log: mpsc::Receiver<LogEvent>,
    pub link: Current,
    pub assignments: mpsc::Receiver<Assignment>,
    pub stop: CancellationToken,
    /// What it tells the scheduler.
    pub next_due: watch::Sender<NextDue>,
}

pub(super) struct Driver {
    database: Database,
    signals: Signals,
    commits: watch::Receiver<()>,
    sole_relay: Option<SoleRelay>,
    window: Window<Outgoing>,
    schedule: Schedule,
    tracker: OutcomeTracker,
    source: Arc<str>,
    scan_rows: usize,

    tasks: JoinSet<Done>,
    reading: bool,
    /// The partitions that have been owned ever since the last read began. What that read finds of
    /// any other is dropped, since it may have been erased meanwhile.
    read_for: Partitions,
    storing: bool,
    sending: [usize; 2],
    /// Marked events that the running read may still name as previous ones.
    to_forget: Vec<(Arc<Key>, Uuid)>,

    leased_until: Option<Instant>,
    hand_over: Option<oneshot::Sender<()>>,
}

impl Driver {
    pub fn new(
        database: Database,
        signals: Signals,
        tracker: OutcomeTracker,
        poll_interval: Duration,
    ) -> Self {
        Self {
            database,
            commits: signals.waker.subscribe(),
            sole_relay: None,
            signals,
            window: Window::new(Limits::DEFAULT),
            schedule: Schedule::new(poll_interval, Instant::now()),
            tracker,
            // Empty until the first read returns the service name.
            source: "".into(),
            scan_rows: FIRST_SCAN,
            tasks: JoinSet::new(),
            reading: false,
            read_for: Partitions::NONE,
            storing: false,
            sending: [0; 2],
            to_forget: Vec::new(),
            leased_until: None,
            hand_over: None,
        }
    }

    /// Runs until it is told to stop, and then for at most `grace` to mark what is on its way.
    pub async fn run(mut self, grace: Duration) {
        let mut stop_by = None;
        loop {
            let now = Instant::now();
            if stop_by.is_some() || self.leased_until.is_some_and(|until| now >= until) {
                self.leased_until = None;
                self.own(Partitions::NONE);
            }
            if (stop_by.is_some() || self.hand_over.is_some()) && self.window.is_drained() {
                self.hand_over = None;
                if stop_by.is_some() {
                    return;
                }
            }
            if stop_by.is_some_and(|deadline| now >= deadline) {
                return tracing::warn!(
                    "the relay stopped with events on their way; they stay pending"
                );
            }

            self.send(now);
            let timers = [self.read(now), self.save(now), self.leased_until, stop_by];
            let timer = timers.into_iter().flatten().min();
            tokio::select! {
                Some(done) = self.tasks.join_next() => match done {
                    Ok(done) => self.finish(done),
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    Err(_) => return,
                },
                Ok(()) = self.commits.changed() => self.schedule.wake(),
                Some(event) = self.signals.log.recv() => self.schedule.on_log(event),
                Ok(()) = self.signals.link.changed() => {}
                Some(assignment) = self.signals.assignments.recv() => self.accept(assignment),
                () = self.signals.stop.cancelled(), if stop_by.is_none() => stop_by = Some(Instant::now() + grace),
                () = sleep_until(timer.unwrap_or(now)), if timer.is_some() => {}
            }
        }
    }

    fn accept(&mut self, assignment: Assignment) {
        if !(assignment.partitions - self.window.owned()).is_empty() {
            self.schedule.want_sweep();
        }
        self.own(assignment.partitions);
        self.leased_until = Some(assignment.until);
        self.hand_over = Some(assignment.drained);
    }

    fn own(&mut self, partitions: Partitions) {
        self.window.own(partitions);
        self.read_for = self.read_for & partitions;
        self.sole_relay = (partitions == Partitions::ALL).then(|| self.signals.waker.sole_relay());
    }

    fn send(&mut self, now: Instant) {
        let Some(session) = self.signals.link.borrow().clone() else {
            return;
        };
        let Some(capacity) = session.capacity() else {
            return;
        };
        for (line, most) in [
            (Line::Retries, capacity.batches / 8),
            (Line::Fresh, capacity.batches),
        ] {
            while self.window.in_line(line) > 0 && self.sending[line as usize] < most.max(1) {
                let (mut batch, mut bytes) = (Vec::new(), 0);
                while batch.len() < capacity.batch
                    && bytes < BATCH_BYTES
                    && let Some(item) = self.window.take(line)
                {
                    if let Some(item) = self.tracker.screen(item, &mut self.window, now) {
                        bytes += item.size;
                        batch.push(item);
                    }
                }
                if batch.is_empty() {
                    break;
                }
                self.sending[line as usize] += 1;
                let session = session.clone();
                self.tasks.spawn(async move {
                    let messages: Vec<_> =
                        batch.iter().map(|item| item.body.message.clone()).collect();
                    Done::Sent(line, batch, session.publish(&messages).await)
                });
            }
        }
    }

    /// Starts a read, or says when one may be due.
    fn read(&mut self, now: Instant) -> Option<Instant> {
        let (window, partitions) = (&self.window, self.window.owned());
        if self.reading || partitions.is_empty() {
            return None;
        }
        let room = window.room();
        let wants = Wants {
            scan: window.wants_scan(),
            busy_keys_block_scan: window.busy_keys_block_scan(),
            refill: window.refills().next().is_some(),
            retry: room.rows > 0 && room.bytes > 0 && window.in_line(Line::Retries) == 0,
        };
        let query = match self.schedule.next(now, wants) {
            Err(later) => return Some(later),
            Ok(Step::Peek { sweep }) => Query::Peek { sweep },
            Ok(Step::Refill) => Query::Refill(window.refills().collect()),
            Ok(Step::Tail) => Query::Tail,
            Ok(Step::Retry { all }) => Query::Retry(HoldScan {
                partitions,
                skip_rows: window.rows_after(RowId(i64::MIN)),
                all,
                longest: self.database.longest_hold(),
            }),
            Ok(Step::Scan { after }) => Query::Scan(Scan {
                after,
                partitions,
                skip_rows: window.rows_after(after),
                skip_keys: window.busy_keys(),
                limit: self.scan_rows.min(room.rows),
            }),
        };
        let read = Read {
            query,
            source: self.source.clone(),
            bytes: READ.bytes.min(room.bytes),
            payload_limit: self.database.payload_limit,
        };
        let database = self.database.clone();
        (self.reading, self.read_for) = (true, partitions);
        self.tasks.spawn(async move {
            let (found, took) = database
                .persist("reading", |deadline| read.run(&database.db, deadline))
                .await;
            Done::Read(found, took)
        });
        None
    }

    /// Starts storing outcomes, or says when that is due.
    fn save(&mut self, now: Instant) -> Option<Instant> {
        let due = self.tracker.due().filter(|_| !self.storing)?;
        if now < due {
            return Some(due);
        }
        let (outcomes, partitions) = (self.tracker.take(), self.window.owned());
        let database = self.database.clone();
        self.storing = true;
        self.tasks.spawn(async move {
            database
                .persist("marking", |_| database.save(&outcomes, partitions))
                .await;
            Done::Stored(outcomes)
        });
        None
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Read(found, took) => self.finish_read(found, took),
            Done::Stored(outcomes) => self.finish_storing(outcomes),
            Done::Sent(line, batch, results) => {
                self.sending[line as usize] -= 1;
                let (mut results, now) = (results.into_iter().flatten(), Instant::now());
                for item in batch {
                    match results.next() {
                        Some(result) => self.tracker.record(item, result, &mut self.window, now),
                        None => {
                            if self.window.unanswered(item) == Admission::Gap {
                                self.schedule.want_sweep();
                            }
                        }
                    }
                }
                let transport = self.signals.broker.transport();
                for (topic, aggregate_type) in self.tracker.newly_unrouted.drain(..) {
                    tracing::warn!(
                        "no queue takes topic {topic:?} at {}, so its events stay pending and hold their keys. \
                         Start a consumer, {}, or let them go unread with `allow_unrouted` (`--allow-unrouted`)",
                        transport.destination(),
                        transport.routing_remedy(&aggregate_type),
                    );
                }
            }
        }
        if !self.reading {
            for (key, event_id) in self.to_forget.drain(..) {
                self.window.forget(&key, event_id);
            }
        }
    }

    fn finish_read(&mut self, found: Found, took: Duration) {
        let now = Instant::now();
        self.reading = false;
        match found.result {
            ReadResult::Peek { peek, sweep } => {
                self.schedule.peeked(&peek, sweep, took, now);
                self.signals.next_due.send_replace(peek.next_due);
                self.source = peek.service.into();
                if sweep {
                    self.window.release_busy_keys();
                }
            }
            ReadResult::Scan { resume } => {
                if !found.events.is_empty() {
                    self.schedule.found_rows();
                }
                self.schedule.scanned(resume, took, now);
                let bytes: usize = found.events.iter().map(|(item, _)| item.size).sum();
                let fitting = READ.bytes / (bytes / found.events.len().max(1)).max(1);
                self.scan_rows = (found.events.len() * 2)
                    .max(FIRST_SCAN)
                    .min(fitting)
                    .clamp(1, READ.rows);
            }
            ReadResult::Refill { caught_up } => {
                caught_up.iter().for_each(|key| self.window.caught_up(key))
            }
            ReadResult::Tail(first) => self.schedule.tailed(first, took, now),
            ReadResult::Retry {
                all,
                more,
                released,
            } => {
                self.schedule.retried(all, more, took, now);
                if released {
                    self.schedule.want_sweep();
                }
            }
        }
        for (item, previous) in found.events {
            if self.read_for.contains(item.partition)
                && self.window.admit(item, previous) == Admission::Gap
            {
                self.schedule.want_sweep();
            }
        }
    }

    fn finish_storing(&mut self, outcomes: Outcomes) {
        let now = Instant::now();
        self.storing = false;
        outcomes.log();
        if outcomes.frees_keys() {
            self.schedule.want_sweep();
            self.schedule.want_retry(now);
        }
        for (key, event) in outcomes.confirmed {
            self.window.marked(event);
            self.to_forget.push((key, event.event_id));
        }
        for (hold, events) in outcomes.holds {
            self.schedule.held(now + hold.retry_in);
            for (key, event) in events {
                self.window.held(&key, event);
            }
        }
    }
}
