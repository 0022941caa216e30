//! What a unit of work remembers until it commits: its events, its savepoints, and whether it failed.
//!
//! Plain state with no I/O. Everything that happens gets a tick, so that rolling back to a
//! savepoint can undo exactly what came after it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sea_orm::{DbErr, Statement};

use super::insert::{NewEvent, Subject};
use crate::event::context::Context;
use crate::{AggregateId, Error};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(super) u64);

/// An event that a command recorded, until its aggregate is saved.
#[derive(Clone, Debug)]
pub(super) struct Unsaved {
    /// The tick at which its aggregate was loaded, which tells two copies of a row apart.
    pub owner: Tick,
    pub aggregate: &'static str,
    pub id: AggregateId,
    pub event: &'static str,
}

#[derive(Debug)]
struct Saved {
    saved_at: Tick,
    owner: Option<Tick>,
    event: NewEvent,
}

#[derive(Debug, Default)]
pub(super) struct Journal {
    now: Tick,
    /// By the tick at which they were recorded.
    saved: BTreeMap<Tick, Saved>,
    /// Finds saved events by what they change. It also names those that were undone.
    by_subject: BTreeSet<(Subject, Tick)>,
    /// Aggregates that were read under a lock because the transaction's snapshot is older than they are.
    pub ahead_of_snapshot: BTreeSet<Subject>,
    /// What must run before the next statement.
    pub set_up: VecDeque<Statement>,
    pub unsaved: BTreeMap<Tick, Unsaved>,
    /// Open savepoints, outermost first.
    pub savepoints: Vec<Tick>,
    /// The outermost savepoint that was given up here and not yet in the database.
    pub to_roll_back: Option<Tick>,
    undone: Vec<Range<Tick>>,
    pub poison: Option<DbErr>,
    /// An adopted transaction may have failed before we got it.
    pub unchecked: bool,
    pub context: Context,
    /// What the events that are saved from now on follow from, in place of the context's ids.
    pub cause: Option<Arc<Context>>,
    /// The caller set the trace context, so the commit's span does not replace it.
    pub trace_is_chosen: bool,
}

impl Journal {
    pub fn tick(&mut self) -> Tick {
        self.now.0 += 1;
        self.now
    }

    pub fn save(&mut self, recorded_at: Tick, mut event: NewEvent) {
        event.cause.clone_from(&self.cause);
        let owner = self
            .unsaved
            .remove(&recorded_at)
            .map(|unsaved| unsaved.owner);
        let saved_at = self.tick();
        self.by_subject
            .extend(event.subject().map(|subject| (subject, recorded_at)));
        self.saved.insert(
            recorded_at,
            Saved {
                saved_at,
                owner,
                event,
            },
        );
    }

    /// The bytes of the context that an event would get now.
    pub fn context_size(&self) -> usize {
        self.context.after(self.cause.as_deref()).size()
    }

    /// The events and cancellations that a commit would store, in the order recorded.
    pub fn events(&self) -> impl Iterator<Item = &NewEvent> {
        self.saved.values().map(|saved| &saved.event)
    }

    /// The same for one schedule or history, the latest first.
    pub fn latest_of(&self, subject: Subject) -> impl Iterator<Item = &NewEvent> {
        let ticks = self
            .by_subject
            .range((subject, Tick(0))..=(subject, self.now));
        ticks
            .rev()
            .filter_map(|(_, tick)| Some(&self.saved.get(tick)?.event))
    }

    /// Takes the events for the commit, unless something recorded was never saved.
    pub fn take_events(&mut self) -> Result<Vec<NewEvent>, Error> {
        if let Some(unsaved) = self.unsaved.values().next() {
            return Err(Error::Unsaved {
                aggregate_type: unsaved.aggregate,
                aggregate_id: unsaved.id.to_string(),
                event_type: unsaved.event,
            });
        }
        let saved = std::mem::take(&mut self.saved);
        Ok(saved.into_values().map(|saved| saved.event).collect())
    }

    /// Forgets what happened since the savepoint, and closes it and those inside it.
    pub fn roll_back_to(&mut self, savepoint: Tick) {
        if !self.savepoints.contains(&savepoint) {
            return;
        }
        self.savepoints.retain(|&open| open < savepoint);
        self.to_roll_back = Some(savepoint.min(self.to_roll_back.unwrap_or(savepoint)));
        let now = self.tick();
        self.undone.retain(|range| range.start < savepoint);
        self.undone.push(savepoint..now);
        self.set_up.clear();
        self.unsaved.split_off(&savepoint);
        self.saved.split_off(&savepoint);
        // Recorded before the savepoint and saved inside it: recorded still, but saved no longer.
        for (recorded_at, saved) in self
            .saved
            .extract_if(.., |_, saved| saved.saved_at > savepoint)
        {
            if let Some(owner) = saved.owner {
                let unsaved = Unsaved {
                    owner,
                    aggregate: saved.event.info.aggregate_type(),
                    id: saved.event.aggregate_id,
                    event: saved.event.info.event_type(),
                };
                self.unsaved.insert(recorded_at, unsaved);
            }
        }
    }

    pub fn was_undone(&self, tick: Tick) -> bool {
        let after = self.undone.partition_point(|range| range.end <= tick);
        self.undone
            .get(after)
            .is_some_and(|range| range.contains(&tick))
    }

    /// Keeps the first failure, which is the cause of any later one.
    pub fn fail(&mut self, cause: DbErr) {
        self.poison.get_or_insert(cause);
    }
}

/// The journal, as the unit of work, its savepoints and its aggregates share it.
#[derive(Clone, Debug, Default)]
pub(super) struct SharedJournal(Arc<Mutex<Journal>>);

impl SharedJournal {
    pub fn lock(&self) -> MutexGuard<'_, Journal> {
        self.0.lock()
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Runs database work, and poisons the unit of work if it fails or is dropped half way.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, DbErr>>) -> Result<T, DbErr> {
        let mut running = Running(Some(self));
        let result = work.await;
        running.0 = None;
        result.inspect_err(|error| self.lock().fail(error.clone()))
    }
}

struct Running<'a>(Option<&'a SharedJournal>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(journal) = self.0 {
            let cause = "a statement was cancelled, so it may or may not have run";
            journal.lock().fail(DbErr::Custom(cause.into()));
        }
    }
}
