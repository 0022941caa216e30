//! From events that were seen on Kafka to marks.

use std::collections::{HashMap, HashSet, VecDeque};

use uuid::Uuid;

use super::{Marker, READING};
use crate::broker::seam::SeenEvent;
use crate::db::EventRef;
use crate::relay::tables::OvertakenEvents;

/// The most events that are remembered without a row.
const REMEMBERED: usize = 50_000;

/// Events on Kafka that matched no pending row. Most are duplicates or another database's. But the log
/// shows a commit before queries do, so the row may yet appear.
#[derive(Default)]
pub(super) struct Unmatched {
    events: HashMap<Uuid, SeenEvent>,
    oldest_first: VecDeque<Uuid>,
}

impl Unmatched {
    pub async fn settle(&mut self, marker: &Marker, seen: Vec<SeenEvent>) {
        let (database, db) = (&marker.database, &marker.database.db);
        let find = |deadline| OvertakenEvents(db).rows_of(&seen, deadline);
        let (rows, _) = database.persist(READING, find).await;
        let events = Vec::from_iter(rows.iter().map(|row| row.at));

        // Before the marks, after which nothing else would show that these rows went ahead.
        for row in rows.iter().filter(|row| row.is_ahead) {
            let note = |_| OvertakenEvents(db).add(&row.key, row.at.row);
            database.persist("marking", note).await;
        }
        marker.mark(&events).await;

        let matched: HashSet<_> = events.iter().map(|event| event.event_id).collect();
        let unmatched = seen
            .into_iter()
            .filter(|seen| !matched.contains(&seen.event_id));
        unmatched.for_each(|event| self.remember(event));
    }

    /// Marks those of these pending events that were seen before their rows were.
    pub async fn retry(&mut self, marker: &Marker, pending: impl Iterator<Item = &EventRef>) {
        let early = pending.filter_map(|event| self.events.remove(&event.event_id));
        let early = Vec::from_iter(early);
        if !early.is_empty() {
            self.settle(marker, early).await;
        }
    }

    fn remember(&mut self, event: SeenEvent) {
        let id = event.event_id;
        if self.events.insert(id, event).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.events.remove(&oldest);
        }
    }
}
