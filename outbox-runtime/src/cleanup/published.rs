//! Archiving and deleting published events, one batch at a time, and the record of what was deleted.
//!
//! Each batch is found through an index of times, and then removed by its primary keys. Cleaners
//! take turns under one lock, so they cannot deadlock, and a row is counted once.

use std::time::Duration;

use outbox_core::Error;

use crate::db::{
    Db, EVENT_COLUMNS, EventRef, LockKey, Micros, Name, Raw, Row, RowId, Schema, Sql, all, among,
    join, list, sql,
};
use crate::message::Route;

const LIVE: Raw = Raw("outbox_events");

/// One kind of removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Archive,
    DeletePublished,
    DeleteArchived,
}

/// The rows that only a named policy may remove.
#[derive(Clone, Debug, Default)]
pub struct Protected {
    adopted_through: Option<RowId>,
    /// The user's own columns of `outbox_events`, which the archive lacks.
    columns: Vec<String>,
}

impl Protected {
    pub async fn read(db: &Db) -> Result<Self, Error> {
        let adopted_through = Schema::of(db).format().await?.adopted_through;
        let mut columns = Schema::of(db).event_columns().await?;
        columns.retain(|name| !EVENT_COLUMNS.0.split(", ").any(|ours| ours == name));
        Ok(Self {
            adopted_through,
            columns,
        })
    }

    /// The condition that the other rows of this table meet.
    fn leave_out(&self, table: Raw) -> Sql {
        let columns = self.columns.iter().filter(|_| table == LIVE);
        let empty = columns.map(|name| Some(sql!("{Name(name)} IS NULL")));
        all(empty.chain([self.adopted_through.map(|last| sql!("id > {last}"))]))
    }
}

/// The published rows of `outbox_events`, the archive, and `outbox_deletions`.
#[derive(Clone, Copy)]
pub struct PublishedEvents<'a>(pub &'a Db);

impl PublishedEvents<'_> {
    /// Removes up to `limit` of the oldest rows that have reached this age. Gives how many it found,
    /// and how many it removed, which is fewer if another cleaner was first.
    pub async fn clean(
        self,
        step: Step,
        age: Duration,
        protected: &Protected,
        limit: usize,
    ) -> Result<(usize, u64), Error> {
        let table = if step == Step::DeleteArchived {
            Raw("outbox_events_archive")
        } else {
            LIVE
        };
        // The index of times would lead through all of the adopted history.
        let order = Raw(protected.adopted_through.map_or("published_at", |_| "id"));
        let select = sql!(
            "@prefer_indexes SELECT id FROM {table} WHERE published_at <= @now_plus(-{age}) AND {protected.leave_out(table)}
             ORDER BY {order} LIMIT {limit}"
        );
        let ids = self.0.query(select, Row::int).await?;
        if ids.is_empty() {
            return Ok((0, 0));
        }
        // No index of times can serve this, which would walk every old row for each batch.
        let rows =
            sql!("id IN ({list(&ids)}) AND @micros(published_at) <= @micros(@now_plus(-{age}))");
        let is_archived = sql!(
            "EXISTS (SELECT 1 FROM outbox_events_archive a
                 WHERE a.id = outbox_events.id AND a.event_id = outbox_events.event_id LIMIT 1 OFFSET 0)"
        );
        let statements = match step {
            Step::Archive => vec![
                sql!(
                    "@prefer_indexes INSERT INTO outbox_events_archive ({EVENT_COLUMNS})
                     SELECT {EVENT_COLUMNS} FROM outbox_events @by_id WHERE {rows} AND NOT {is_archived}"
                ),
                sql!("@delete_by_id(outbox_events) WHERE {rows} AND {is_archived}"),
            ],
            _ => delete(table, &rows).into(),
        };
        Ok((
            ids.len(),
            self.0.run_locked(&[LockKey::CLEANUP], statements).await?,
        ))
    }

    /// Deletes these events if the stored policy is to delete on publish, and gives how many went.
    pub async fn delete_on_publish(self, events: &[EventRef]) -> Result<u64, Error> {
        let events = among("id", events);
        let rows = sql!(
            "{events} AND EXISTS (SELECT 1 FROM outbox_retention WHERE keep_published = 0 AND archive = 0)"
        );
        self.0.count(join("; ", delete(LIVE, &rows))).await
    }

    /// Each type of event of which some were deleted, with when the last of those was published.
    pub async fn deletions(self) -> Result<Vec<(Route, Micros)>, Error> {
        let select =
            sql!("SELECT aggregate_type, event_type, last_published_at FROM outbox_deletions");
        self.0
            .query(select, |row| {
                Ok((Route::of(&row.text()?, &row.text()?), row.micros()?))
            })
            .await
    }
}

/// Records a deletion, and then makes it.
fn delete(table: Raw, rows: &Sql) -> [Sql; 2] {
    let raise = |column| {
        sql!(
            "{column} = CASE WHEN @inserted({column}) > outbox_deletions.{column} OR outbox_deletions.{column} IS NULL
             THEN @inserted({column}) ELSE outbox_deletions.{column} END"
        )
    };
    let raised = list(
        [
            Raw("last_row"),
            Raw("last_published_at"),
            Raw("last_lost_row"),
        ]
        .map(raise),
    );
    let in_stream = sql!(
        "SELECT 1 FROM outbox_stream_events s WHERE s.id = {table}.id AND s.event_id = {table}.event_id"
    );
    let record = sql!(
        "@prefer_indexes INSERT INTO outbox_deletions (aggregate_type, event_type, last_row, last_published_at, last_lost_row)
         SELECT * FROM (
             SELECT aggregate_type AS a, event_type AS t, MAX(id) AS r, MAX(COALESCE(@micros(published_at), @micros(@now))) AS p,
                 MAX(CASE WHEN aggregate_version IS NULL THEN id WHEN ({in_stream}) IS NULL THEN id END) AS l
             FROM {table} @by_id WHERE {rows} GROUP BY aggregate_type, event_type
         ) d WHERE 1 = 1 ORDER BY a, t @on_conflict(aggregate_type, event_type) {raised}"
    );
    [record, sql!("@delete_by_id({table}) WHERE {rows}")]
}
