//! A group's recorded handlers: listing and retiring them, and removing the group.

use std::time::Duration;

use serde::Serialize;

use super::Admin;
use crate::broker::seam::Subscription;
use crate::group::{GroupRecord, HandlerRow, KeptMessages, ParkedMessages, Roster};
use crate::{Broker, Error};

/// A handler, with one type of event that it takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordedHandler {
    /// The handler's name.
    pub handler: String,
    /// The aggregate's name.
    pub aggregate_type: String,
    /// The event's name.
    pub event_type: String,
    /// Whether a running instance has it. If none does, the group keeps copies for it.
    pub running: bool,
    /// How long the group has run without it.
    #[serde(rename = "absent_seconds", serialize_with = "crate::status::seconds")]
    pub absent_for: Duration,
    /// The copies that are kept for it.
    pub kept: u64,
}

impl Admin {
    /// The handlers that a group has recorded and not retired, by name.
    pub async fn handlers(&self, group: &str) -> Result<Vec<RecordedHandler>, Error> {
        let roster = GroupRecord(self.db(), group).known_roster().await?;
        let copies = KeptMessages(self.db(), group).count().await?;
        let describe = |row: &HandlerRow| RecordedHandler {
            handler: row.entry.handler.clone(),
            aggregate_type: row.aggregate_type.clone(),
            event_type: row.event_type.clone(),
            running: roster.is_live(&row.entry),
            absent_for: row.absent_for,
            kept: copies.get(&row.entry).copied().unwrap_or(0),
        };
        Ok(roster.current().map(describe).collect())
    }

    /// Drops a handler's record and **its kept copies**, for the events that it takes in no running
    /// instance. The bindings that nothing else needs are removed through the broker, if one is
    /// given, and otherwise by the group's next running instance.
    ///
    /// ```no_run
    /// # async fn retire(admin: outbox_runtime::Admin, broker: outbox_runtime::Broker) -> Result<(), outbox_runtime::Error> {
    /// admin.retire_handler("billing", "send_reminder", Some(&broker)).await
    /// # }
    /// ```
    pub async fn retire_handler(
        &self,
        group: &str,
        handler: &str,
        broker: Option<&Broker>,
    ) -> Result<(), Error> {
        let refusal = |roster: &Roster| {
            let known = std::collections::BTreeSet::from_iter(
                roster.current().map(|row| row.entry.handler.as_str()),
            );
            if !known.contains(handler) {
                return Some(format!("has no handler {handler:?}, only {known:?}"));
            }
            let is_running = roster.absent().all(|row| row.entry.handler != handler);
            is_running.then(|| {
                format!(
                    "has a running instance with the handler {handler:?}: deploy without it first"
                )
            })
        };
        self.retire(group, |row| row.entry.handler == handler, refusal)
            .await?;
        if let (Some(broker), Some(roster)) =
            (broker, GroupRecord(self.db(), group).roster().await?)
        {
            (broker
                .transport()
                .unbind(&Subscription::recorded(group, &roster)))
            .await?;
        }
        Ok(())
    }

    /// Retires all of a stopped group's handlers, and deletes **its parked messages**. Relays on
    /// `local:` then store nothing more for it. [`Broker::remove_group`] deletes its queue.
    pub async fn remove_group(&self, group: &str) -> Result<(), Error> {
        let refusal = |roster: &Roster| {
            (roster.group.instances > 0).then(|| "still has a consumer: stop it first".into())
        };
        self.retire(group, |_| true, refusal).await?;
        Ok(ParkedMessages(self.db(), group).delete_all().await?)
    }

    async fn retire(
        &self,
        group: &str,
        chosen: impl Fn(&HandlerRow) -> bool,
        refusal: impl Fn(&Roster) -> Option<String>,
    ) -> Result<(), Error> {
        let record = GroupRecord(self.db(), group);
        // An instance that starts or stops meanwhile changes the roster.
        for _ in 0..10 {
            let roster = record.known_roster().await?;
            if let Some(reason) = refusal(&roster) {
                return Err(Error::group(group, reason));
            }
            let rows = roster.absent().filter(|row| chosen(row));
            let entries = Vec::from_iter(rows.map(|row| &row.entry));
            if record.retire(&entries, roster.group.roster).await? {
                for entry in entries {
                    KeptMessages(self.db(), group).delete(entry).await?;
                }
                return Ok(());
            }
        }
        Err(Error::group(
            group,
            "keeps changing: try again after its deploy",
        ))
    }
}
