//! A loaded aggregate's tie to its unit of work, and the events that wait for its next save.

use super::journal::{SharedJournal, Tick, Unsaved};
use crate::event::{Action, Encoded};
use crate::{AggregateId, Error};

#[derive(Debug)]
pub struct Ticket {
    journal: SharedJournal,
    aggregate: &'static str,
    pub(super) id: AggregateId,
    loaded_at: Tick,
    /// The last load, command or save. If a savepoint undid it, the state in memory is wrong.
    touched_at: Tick,
    stale: bool,
    pub(super) waiting: Vec<(Tick, Encoded)>,
    /// A command changed the state but its events could not be encoded, so it must never be saved.
    unencodable: Option<Option<Error>>,
}

impl Ticket {
    pub(super) fn new(journal: &SharedJournal, aggregate: &'static str, id: AggregateId) -> Self {
        let now = journal.lock().tick();
        Self {
            journal: journal.clone(),
            aggregate,
            id,
            loaded_at: now,
            touched_at: now,
            stale: false,
            waiting: Vec::new(),
            unencodable: None,
        }
    }

    pub(crate) fn record(&mut self, events: Result<Vec<Encoded>, Error>) {
        self.touch();
        match events {
            Ok(events) => {
                for event in events {
                    let tick = self.note_unsaved(event.info.event_type());
                    self.waiting.push((tick, event));
                }
            }
            Err(error) => {
                self.note_unsaved("an event that cannot be stored");
                self.unencodable.get_or_insert(Some(error));
            }
        }
    }

    fn note_unsaved(&self, event: &'static str) -> Tick {
        let mut journal = self.journal.lock();
        let tick = journal.tick();
        let unsaved = Unsaved {
            owner: self.loaded_at,
            aggregate: self.aggregate,
            id: self.id.clone(),
            event,
        };
        journal.unsaved.insert(tick, unsaved);
        tick
    }

    pub(super) fn touch(&mut self) {
        let mut journal = self.journal.lock();
        self.stale |= journal.was_undone(self.touched_at);
        self.touched_at = journal.tick();
    }

    /// Refuses an aggregate that may not be written through this journal.
    pub(super) fn check(&mut self, journal: &SharedJournal) -> Result<(), Error> {
        if let Some(first_report) = self.unencodable.as_mut().and_then(Option::take) {
            return Err(first_report);
        }
        let reason = if !self.journal.is(journal) {
            "it was loaded by another unit of work"
        } else if self.stale || journal.lock().was_undone(self.touched_at) {
            "a savepoint that used it was rolled back"
        } else if self.unencodable.is_some() {
            "it recorded an event that cannot be stored"
        } else {
            return Ok(());
        };
        Err(self.refuse(format!("{reason}; load it again")))
    }

    pub(super) fn refuse(&self, reason: impl Into<String>) -> Error {
        let what = format!("this copy of {} {:?}", self.aggregate, self.id.as_str());
        Error::invalid(what, reason)
    }

    /// How many of the waiting events are neither schedules nor cancellations.
    pub(super) fn to_publish(&self) -> i64 {
        let events = self.waiting.iter();
        events
            .map(|(_, event)| i64::from(event.action == Action::Publish))
            .sum()
    }

    pub(super) fn conflict(&self, version: i64) -> Error {
        Error::Conflict {
            aggregate_type: self.aggregate,
            aggregate_id: self.id.to_string(),
            version,
        }
    }

    pub(super) fn abandon(&mut self) {
        self.waiting.clear();
        let mut journal = self.journal.lock();
        journal
            .unsaved
            .retain(|_, unsaved| unsaved.owner != self.loaded_at);
    }
}
