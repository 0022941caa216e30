//! What a walk through the history does not give: events that are filtered out, or deleted.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use outbox_core::Error;

use super::{DEADLINE, History, HistoryQuery, Ids, WINDOW, only_here};
use crate::db::{Format, Row, RowId, Sql, sql};

/// An aggregate type and an event type, spelled as the rows have them.
pub type EventKind = (String, String);

/// An event that was published later than this may have been held, and so have outlived later ones.
const PROMPTLY: TimeDelta = TimeDelta::hours(1);

impl History {
    /// What the database says of itself.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The kinds of the events in the walk's range that do not match.
    pub async fn left_out(&self) -> Result<Vec<EventKind>, Error> {
        let others = sql!("NOT ({self.matches()})");
        let counts = self.count_kinds(self.whole.clone(), others).await?;
        Ok(counts.into_keys().collect())
    }

    /// The number of matches that the query's `after` passes over.
    pub async fn preceding(&self) -> Result<u64, Error> {
        let ids = self.query.after.map(|after| i64::MIN + 1..=after);
        let counts = self.count_kinds(ids, self.matches()).await?;
        Ok(counts.values().sum())
    }

    /// The kinds of which cleanup has deleted an event with a higher id than this.
    pub async fn deleted_after(&self, id: Option<RowId>) -> Result<Vec<EventKind>, Error> {
        let id = id.map_or(i64::MIN + 1, |id| id.0);
        let select = sql!(
            "SELECT aggregate_type, event_type FROM outbox_deletions WHERE last_lost_row > {id}"
        );
        let read = |row: &mut Row| Ok((row.text()?, row.text()?));
        self.db.query(select, read).await
    }

    /// Whether a program that records no deletions may have cleaned here. Cleanup takes the events
    /// that were published first, so the very first one vouches for the rest while it is there.
    pub async fn may_have_unrecorded_deletions(&self) -> Result<bool, Error> {
        if !self.format.upgraded && self.format.adopted_through.is_none() {
            return Ok(false);
        }
        let all = Self::open(&self.db, HistoryQuery::default()).await?;
        let Some(ids) = all.whole.clone().filter(|ids| *ids.start() <= 1) else {
            return Ok(true);
        };
        let went_promptly = all.load(&[*ids.start()]).await?.iter().any(|first| {
            (first.published_at).is_some_and(|time| time - first.event.meta.time() < PROMPTLY)
        });
        if went_promptly {
            return Ok(false);
        }
        let span = ids.end().abs_diff(*ids.start());
        let counts = all.count_kinds(Some(ids), sql!("1 = 1")).await?;
        Ok(counts.values().sum::<u64>() <= span)
    }

    /// Counts the events of each kind that meet a condition, in short statements.
    async fn count_kinds(
        &self,
        mut ids: Option<Ids>,
        condition: Sql,
    ) -> Result<BTreeMap<EventKind, u64>, Error> {
        let mut counts = BTreeMap::new();
        while let Some(rest) = self.narrow(ids).await? {
            let low = *rest.start();
            let high = low.saturating_add(WINDOW).min(*rest.end());
            let select = self.in_each_table(|table| {
                sql!(
                    "SELECT e.aggregate_type, e.event_type, COUNT(*) FROM {table} e
                     WHERE e.id BETWEEN {low} AND {high} AND {only_here(table)} AND {condition} GROUP BY e.aggregate_type, e.event_type"
                )
            });
            let read = |row: &mut Row| Ok(((row.text()?, row.text()?), row.count()?));
            for (kind, count) in self.db.query_within(DEADLINE, select, read).await? {
                *counts.entry(kind).or_default() += count;
            }
            ids = (high < *rest.end()).then(|| high + 1..=*rest.end());
        }
        Ok(counts)
    }
}
