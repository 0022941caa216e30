//! Erasing one key from every table.
//!
//! Its rows are deleted. Each event leaves a discard with no content, which tells an audit that it was not lost.

use std::time::Duration;

use serde::Serialize;

use super::Admin;
use crate::db::{Raw, Row, Schema, Sql, join, sql};
use crate::error::check_name;
use crate::group::ParkedMessages;
use crate::message::{Envelope, Key};
use crate::relay::tables::LeaseTable;
use crate::{Error, ParkedFilter};

const REASON: &str = "erased";

/// A key's history can be long.
const DEADLINE: Duration = Duration::from_secs(600);

/// What a database has of one key, as numbers of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erasure {
    /// Published events, in the outbox and its archive.
    pub published: u64,
    /// The history of an event-sourced aggregate, which is its state.
    pub history: u64,
    /// Discards that still have their content.
    pub discarded: u64,
    /// Events that the broker has not confirmed.
    pub pending: u64,
    /// Events that wait for their time.
    pub scheduled: u64,
    /// Messages that a group here has yet to apply.
    pub parked: u64,
    /// Copies for handlers that no running instance has.
    pub kept: u64,
}

impl Erasure {
    /// How many of them have not been delivered yet.
    pub fn undelivered(&self) -> u64 {
        self.pending + self.scheduled + self.parked + self.kept
    }
}

impl Admin {
    /// Counts what [`erase`](Self::erase) would remove, and changes nothing.
    pub async fn preview_erase(
        &self,
        aggregate_type: &str,
        aggregate_id: &str,
    ) -> Result<Erasure, Error> {
        let key = is_key(&key(aggregate_type, aggregate_id)?);
        Schema::of(self.db()).format().await?;
        let count = |table, condition: Sql| {
            sql!("(SELECT COUNT(*) FROM {Raw(table)} WHERE {key} {condition})")
        };
        let all = |table| count(table, Sql::default());
        let counts = [
            count("outbox_events", sql!("AND published_at IS NOT NULL")),
            all("outbox_events_archive"),
            all("outbox_stream_events"),
            count("outbox_discards", sql!("AND envelope <> {blank()}")),
            count("outbox_events", sql!("AND published_at IS NULL")),
            all("outbox_scheduled_events"),
            all("outbox_parked_messages"),
            all("outbox_kept_messages"),
        ];
        let read = |row: &mut Row| {
            Ok(Erasure {
                published: row.count()? + row.count()?,
                history: row.count()?,
                discarded: row.count()?,
                pending: row.count()?,
                scheduled: row.count()?,
                parked: row.count()?,
                kept: row.count()?,
            })
        };
        let counts = join(", ", counts);
        let found = self
            .db()
            .query_within(DEADLINE, sql!("SELECT {counts}"), read);
        Ok(found.await?.pop().unwrap_or_default())
    }

    /// Removes one key's payloads and headers from every table of the outbox in this database, for good,
    /// and counts them. What had not been delivered goes too, and so does an event-sourced aggregate.
    ///
    /// The key, and each event's id and type, stay among the [discards](Self::discards). It cannot reach
    /// your own tables, the broker, exports, backups or other databases. If it fails, call it again.
    ///
    /// If the key has pending events, it waits for one [lease](crate::RelayBuilder::lease), until no relay can send them.
    ///
    /// ```no_run
    /// # async fn forget(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// if admin.preview_erase("Customer", "42").await?.undelivered() == 0 {
    ///     admin.erase("Customer", "42").await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn erase(&self, aggregate_type: &str, aggregate_id: &str) -> Result<Erasure, Error> {
        let found = self.preview_erase(aggregate_type, aggregate_id).await?;
        let (db, key) = (self.db(), key(aggregate_type, aggregate_id)?);
        // The events go first, since a relay turns them into messages.
        db.query_within(DEADLINE, delete_events(&key), |_| Ok(()))
            .await?;
        // Even with nothing pending, since an earlier call may have failed just here.
        let last_lease = LeaseTable(db).revoke().await?;
        if found.pending > 0 {
            tokio::time::sleep(last_lease).await;
        }
        self.discard_for_groups(&key).await?;
        db.query_within(DEADLINE, delete_messages(&key), |_| Ok(()))
            .await?;
        self.outbox.waker().wake(db);
        Ok(found)
    }

    /// Each group's inbox then says that the events are dealt with, so a duplicate is ignored too.
    async fn discard_for_groups(&self, key: &Key) -> Result<(), Error> {
        let mut filter = (ParkedFilter::new().aggregate_type(&*key.aggregate_type))
            .aggregate_id(&*key.aggregate_id);
        let mut parked = Vec::new();
        loop {
            let page = self.parked(&filter).await?;
            parked.extend(page.messages.iter().map(|message| message.id));
            let Some(last) = page.next else { break };
            filter = filter.after(last);
        }
        // The oldest goes last, since it keeps the others from running.
        for id in parked.into_iter().rev() {
            self.discard_parked(id, REASON).await?;
        }
        let select = sql!(
            "SELECT consumer_group, @text(event_id) FROM outbox_kept_messages WHERE {is_key(key)}
             UNION SELECT consumer_group, @text(event_id) FROM outbox_missing_events WHERE {is_key(key)}"
        );
        let read = |row: &mut Row| Ok((row.text()?, row.uuid()?));
        for (group, event_id) in self.db().query(select, read).await? {
            (ParkedMessages(self.db(), &group).discard_unparked(key, event_id)).await?;
        }
        Ok(())
    }
}

/// Rows move only from one of these tables to a later one, so none slips past.
fn delete_events(key: &Key) -> Sql {
    let key = is_key(key);
    let delete = |table| sql!("DELETE FROM {Raw(table)} WHERE {key}");
    let record_and_delete = |table, condition: Sql| {
        let (table, nothing) = (Raw(table), &b""[..]);
        let record = sql!(
            "SELECT 1 FROM outbox_discards d WHERE d.event_id = {table}.event_id AND d.consumer_group IS NULL"
        );
        sql!(
            "INSERT INTO outbox_discards (event_id, aggregate_type, aggregate_id, event_type, reason, envelope, payload)
             SELECT event_id, aggregate_type, aggregate_id, event_type, {REASON}, {blank()}, {nothing}
             FROM {table} WHERE {key} {condition} AND NOT EXISTS ({record}) ORDER BY id;
             DELETE FROM {table} WHERE {key} {condition} AND EXISTS ({record})"
        )
    };
    let script = [
        // This waits for a writer of an event-sourced aggregate, and keeps the next one out.
        delete("outbox_streams"),
        delete("outbox_scheduled_events"),
        // Each half has its own index.
        record_and_delete("outbox_events", sql!("AND published_at IS NULL")),
        record_and_delete("outbox_events", sql!("AND published_at IS NOT NULL")),
        record_and_delete("outbox_events_archive", Sql::default()),
        record_and_delete("outbox_stream_events", Sql::default()),
        delete("outbox_held_keys"),
        delete("outbox_events_discarded"),
    ];
    join("; ", script)
}

/// It also clears the errors, which can quote a payload.
fn delete_messages(key: &Key) -> Sql {
    let (key, nothing) = (is_key(key), &b""[..]);
    sql!(
        "DELETE FROM outbox_kept_messages WHERE {key};
         DELETE FROM outbox_missing_events WHERE {key};
         UPDATE outbox_discards SET envelope = {blank()}, payload = {nothing}, last_error = NULL WHERE {key}"
    )
}

fn key(aggregate_type: &str, aggregate_id: &str) -> Result<Key, Error> {
    check_name("the aggregate type", aggregate_type)?;
    Ok(Key {
        aggregate_type: aggregate_type.into(),
        aggregate_id: aggregate_id.into(),
    })
}

/// Byte for byte, whatever an adopted table's collation is.
fn is_key(key: &Key) -> Sql {
    sql!("@same(aggregate_id, {key.aggregate_id}) AND @same(aggregate_type, {key.aggregate_type})")
}

/// The headers of an erased discard.
fn blank() -> String {
    serde_json::to_string(&Envelope::default()).unwrap_or_default()
}
