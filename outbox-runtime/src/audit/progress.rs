//! How far a group's audits have come, and where an event is in the group's tables.

use std::collections::HashMap;

use outbox_core::Error;
use uuid::Uuid;

use crate::db::{Db, Micros, Row, Sql, one_of, sql};
use crate::group::InboxRows;

/// A group, and one producer of its events.
#[derive(Clone, Debug)]
pub struct Audited {
    pub group: String,
    /// The id of the producer's database, or its service's name while it has none.
    pub producer: String,
}

impl Audited {
    pub fn condition(&self) -> Sql {
        sql!("consumer_group = {self.group} AND producer = {self.producer}")
    }
}

/// A row of `outbox_audits`. Its first two times are by the producer's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checkpoint {
    /// The two counts are of what was published until then.
    pub checked_through: Micros,
    /// The last publication of an event that was deleted before any audit could judge it.
    pub deleted_through: Option<Micros>,
    pub checked: u64,
    pub unvouched: u64,
    pub audited_at: Micros,
}

impl Checkpoint {
    pub async fn read(db: &Db, audited: &Audited) -> Result<Option<Self>, Error> {
        let select = sql!(
            "SELECT checked_through, deleted_through, checked, unvouched, audited_at FROM outbox_audits WHERE {audited.condition()}"
        );
        let read = |row: &mut Row| {
            Ok(Self {
                checked_through: row.micros()?,
                deleted_through: row.opt_micros()?,
                checked: row.count()?,
                unvouched: row.count()?,
                audited_at: row.micros()?,
            })
        };
        db.query_one(select, read).await
    }

    /// Also counts the missing events, for the status.
    pub async fn write(&self, db: &Db, audited: &Audited, service: &str) -> Result<(), Error> {
        db.run(sql!(
            "INSERT INTO outbox_audits
                 (consumer_group, producer, service, checked_through, deleted_through, checked, unvouched, audited_at, missing)
             VALUES ({audited.group}, {audited.producer}, {service}, {self.checked_through}, {self.deleted_through},
                 {self.checked}, {self.unvouched}, {self.audited_at},
                 (SELECT COUNT(*) FROM outbox_missing_events WHERE {audited.condition()}))
             @on_conflict(consumer_group, producer) service = {service}, checked_through = {self.checked_through},
                 deleted_through = {self.deleted_through}, checked = {self.checked}, unvouched = {self.unvouched},
                 audited_at = {self.audited_at}, missing = @inserted(missing)"
        ))
        .await
    }

    /// Makes the group's next audits judge everything again.
    pub async fn reset(db: &Db, group: &str) -> Result<(), Error> {
        db.run(sql!("UPDATE outbox_audits SET checked_through = 0, checked = 0, unvouched = 0 WHERE consumer_group = {group}")).await
    }
}

/// Where an event is in a group's tables.
#[derive(Clone, Debug, Default)]
pub struct Location {
    pub parked: bool,
    /// Each handler that has applied it, and when. `*` stands for a discard.
    pub applied: Vec<(String, Micros)>,
    /// Each handler that has a copy, and since when.
    pub kept: Vec<(String, Micros)>,
}

impl Location {
    /// From one snapshot, so an event that moves from one table to another is seen in some.
    pub async fn of(db: &Db, group: &str, events: Vec<Uuid>) -> Result<HashMap<Uuid, Self>, Error> {
        let mut found = HashMap::<_, Self>::new();
        if events.is_empty() {
            return Ok(found);
        }
        let wanted =
            sql!("event_id {one_of(events)} AND {InboxRows(db, group).is_group_without_index()}");
        let select = sql!(
            "@prefer_indexes SELECT @text(event_id), @int(0), handler, @micros(processed_at) FROM processed_events WHERE {wanted}
             UNION ALL SELECT @text(event_id), @int(1), handler, @micros(kept_at) FROM outbox_kept_messages WHERE {wanted}
             UNION ALL SELECT @text(event_id), @int(2), handler, @micros(parked_at) FROM outbox_parked_messages WHERE {wanted}"
        );
        let read = |row: &mut Row| {
            let event = found.entry(row.uuid()?).or_default();
            match (row.int()?, (row.text()?, row.micros()?)) {
                (0, entry) => event.applied.push(entry),
                (1, entry) => event.kept.push(entry),
                _ => event.parked = true,
            }
            Ok(())
        };
        db.query(select, read).await?;
        Ok(found)
    }
}

/// How far back the inbox has every row.
#[derive(Clone, Debug, Default)]
pub struct InboxMarks {
    /// For each handler that has lost a row, the time of the last.
    pub cleaned_through: HashMap<String, Micros>,
    /// The time of the group's oldest row that any cleanup could have taken.
    pub oldest_row: Option<Micros>,
}

impl InboxMarks {
    pub async fn read(db: &Db, group: &str) -> Result<Self, Error> {
        let rows = InboxRows(db, group);
        Ok(Self {
            cleaned_through: rows.cleaned_through().await?,
            oldest_row: rows.oldest().await?,
        })
    }
}
