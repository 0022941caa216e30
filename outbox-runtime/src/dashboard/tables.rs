//! What only the pages ask of the tables.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sea_orm::DbErr;
use uuid::Uuid;

use super::show::{self, PAYLOAD_SHOWN};
use crate::Error;
use crate::db::{Db, ErrorClass, Raw, Row, all, sql};
use crate::inbox::EVERY_HANDLER;
use crate::message::{Envelope, Key, Route};

const PARKED: Raw = Raw("outbox_parked_messages");
const DISCARDS: Raw = Raw("outbox_discards");
const KEPT: Raw = Raw("outbox_kept_messages");

/// Gives `None` if the role may not read a table, so that a page can show the rest.
pub(super) fn unless_denied<T>(
    db: &Db,
    read: Result<T, impl Into<Error>>,
) -> Result<Option<T>, Error> {
    match read.map_err(Into::into) {
        Err(Error::Outbox(error)) if db.classify(&error) == ErrorClass::Denied => Ok(None),
        read => read.map(Some),
    }
}

/// A message as a group stored it.
pub(super) struct StoredCopy {
    pub event_id: Uuid,
    pub key: Key,
    pub event_type: String,
    pub envelope: Envelope,
    /// As it is shown.
    pub payload: String,
}

impl StoredCopy {
    const COLUMNS: Raw = Raw("aggregate_type, aggregate_id, event_type, envelope");

    fn read(row: &mut Row) -> Result<Self, DbErr> {
        Ok(Self {
            event_id: row.uuid()?,
            key: row.key()?,
            event_type: row.text()?,
            envelope: serde_json::from_str(&row.text()?).unwrap_or_default(),
            payload: String::new(),
        })
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.envelope.attributes.get(name).map(String::as_str)
    }

    pub fn written_at(&self) -> Option<DateTime<Utc>> {
        self.attribute("time")?.parse().ok()
    }
}

/// The event as it is parked, kept or discarded, in this group or in any.
pub(super) async fn stored_copy(
    db: &Db,
    event_id: Uuid,
    group: Option<&str>,
) -> Result<Option<StoredCopy>, Error> {
    let matches = all([
        Some(sql!("event_id = {event_id}")),
        group.map(|name| sql!("consumer_group = {name}")),
    ]);
    for table in [PARKED, KEPT, DISCARDS] {
        let select = sql!(
            "@prefer_indexes SELECT @text(event_id), {StoredCopy::COLUMNS}, @int(length(payload)), substr(payload, 1, {PAYLOAD_SHOWN})
             FROM {table} WHERE {matches} LIMIT 1"
        );
        let read = |row: &mut Row| {
            let (copy, size) = (StoredCopy::read(row)?, row.count()?);
            // SQLite cuts an empty blob to NULL.
            let start = if size == 0 { Vec::new() } else { row.bytes()? };
            let payload = show::payload(&start, Some(size));
            Ok(StoredCopy { payload, ..copy })
        };
        if let Some(copy) = unless_denied(db, db.query_one(select, read).await)?.flatten() {
            return Ok(Some(copy));
        }
    }
    Ok(None)
}

/// Up to `limit` parked and as many discarded messages with this correlation id, without their payloads.
/// The flag tells whether there are more.
pub(super) async fn correlated_copies(
    db: &Db,
    id: &str,
    limit: usize,
) -> Result<(Vec<StoredCopy>, bool), Error> {
    let probe = serde_json::json!({"correlationid": id}).to_string();
    let (mut found, mut are_more) = (Vec::new(), false);
    for table in [PARKED, DISCARDS] {
        let select = sql!(
            "@prefer_indexes SELECT @text(event_id), {StoredCopy::COLUMNS} FROM {table}
             WHERE @correlation(envelope) = @correlation({probe}) AND @correlation(envelope) <> '' LIMIT {(limit + 1)}"
        );
        let copies =
            unless_denied(db, db.query(select, StoredCopy::read).await)?.unwrap_or_default();
        are_more |= copies.len() > limit;
        found.extend(copies.into_iter().take(limit));
    }
    found.retain(|copy| copy.attribute("correlationid") == Some(id));
    Ok((found, are_more))
}

/// A handler's row for one event.
pub(super) struct HandlerMark {
    pub group: String,
    pub handler: String,
    pub at: DateTime<Utc>,
}

impl HandlerMark {
    fn read(row: &mut Row) -> Result<Self, DbErr> {
        Ok(Self {
            group: row.text()?,
            handler: row.text()?,
            at: row.time()?,
        })
    }
}

/// The handlers that have applied the event, or `None` if the role may not read the inbox.
pub(super) async fn applied(db: &Db, event_id: Uuid) -> Result<Option<Vec<HandlerMark>>, Error> {
    let select = sql!(
        "@prefer_indexes SELECT consumer_group, handler, @micros(processed_at) FROM processed_events
         WHERE event_id = {event_id} AND handler <> {EVERY_HANDLER} AND outbox_marker IS NULL"
    );
    match db.query(select, HandlerMark::read).await {
        // A hand-made table has the inbox's name, so no handler of ours runs here.
        Err(error) if db.classify(&error) == ErrorClass::MissingColumn => Ok(Some(Vec::new())),
        read => unless_denied(db, read),
    }
}

/// The handlers for which a copy of the event is kept.
pub(super) async fn kept(db: &Db, event_id: Uuid) -> Result<Vec<HandlerMark>, Error> {
    let select = sql!(
        "SELECT consumer_group, handler, @micros(kept_at) FROM {KEPT} WHERE event_id = {event_id}"
    );
    Ok(db.query(select, HandlerMark::read).await?)
}

/// The recorded handlers of this type of event, each with when it was recorded.
pub(super) async fn handlers_of(db: &Db, route: &Route) -> Result<Vec<HandlerMark>, Error> {
    let select = sql!(
        "SELECT consumer_group, handler, recorded_at FROM outbox_handlers WHERE route = {route} AND retired_at IS NULL"
    );
    Ok(db.query(select, HandlerMark::read).await?)
}

/// The instance that has each of a group's shards, if any has had it.
pub(super) async fn shard_owners(
    db: &Db,
    group: &str,
    shards: u64,
) -> Result<Vec<(u64, Option<Uuid>)>, Error> {
    let select = sql!(
        "SELECT shard, @text(instance) FROM outbox_shards WHERE consumer_group = {group} AND shards = {shards} ORDER BY shard"
    );
    Ok(db
        .query(select, |row| Ok((row.count()?, row.opt_uuid()?)))
        .await?)
}

/// A group's last audit against one producer.
pub(super) struct LastAudit {
    pub producer: String,
    pub age: Duration,
    pub checked: u64,
    pub missing: u64,
}

pub(super) async fn last_audits(db: &Db, group: &str) -> Result<Vec<LastAudit>, Error> {
    let select = sql!(
        "SELECT service, @micros(@now) - audited_at, checked, missing FROM outbox_audits WHERE consumer_group = {group} ORDER BY service"
    );
    let read = |row: &mut Row| {
        Ok(LastAudit {
            producer: row.text()?,
            age: row.micros()?.duration(),
            checked: row.count()?,
            missing: row.count()?,
        })
    };
    Ok(db.query(select, read).await?)
}
