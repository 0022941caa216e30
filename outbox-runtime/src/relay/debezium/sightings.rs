//! From events that were seen on Kafka to marks.

use std::collections::{HashMap, HashSet, VecDeque};

use outbox_core::__private::store::{EventRef, Sighting};
use uuid::Uuid;

use super::{Marker, READING};

/// The most sightings that are remembered without a row.
const REMEMBERED: usize = 50_000;

/// Sightings that matched no pending row. Most are duplicates or another database's. But the log
/// shows a commit before queries do, so the row may yet appear.
#[derive(Default)]
pub(super) struct Sightings {
    unmatched: HashMap<Uuid, Sighting>,
    oldest_first: VecDeque<Uuid>,
}

impl Sightings {
    pub async fn settle(&mut self, marker: &Marker, seen: Vec<Sighting>) {
        let (database, store) = (&marker.database, &marker.database.store);
        let find = |deadline| store.sighted_rows(&seen, deadline);
        let (rows, _) = database.persist(READING, find).await;
        let events = Vec::from_iter(rows.iter().map(|row| row.at));

        // Before the marks, after which nothing else would show that these rows went ahead.
        let ids: HashSet<_> = events.iter().map(|event| event.row).collect();
        let ahead = (rows.iter()).filter(|row| row.previous.is_some_and(|id| !ids.contains(&id)));
        for row in ahead {
            let note = |_| store.note_overtaken(&row.key, row.at.row);
            database.persist("marking", note).await;
        }
        marker.mark(&events).await;

        let matched: HashSet<_> = events.iter().map(|event| event.event_id).collect();
        let unmatched = seen
            .into_iter()
            .filter(|seen| !matched.contains(&seen.event_id));
        unmatched.for_each(|sighting| self.remember(sighting));
    }

    /// Marks those of these pending events that were seen before their rows were.
    pub async fn retry(&mut self, marker: &Marker, pending: impl Iterator<Item = &EventRef>) {
        let early = pending.filter_map(|event| self.unmatched.remove(&event.event_id));
        let early = Vec::from_iter(early);
        if !early.is_empty() {
            self.settle(marker, early).await;
        }
    }

    fn remember(&mut self, sighting: Sighting) {
        let id = sighting.event_id;
        if self.unmatched.insert(id, sighting).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.unmatched.remove(&oldest);
        }
    }
}
