//! A group's recorded handlers: listing and retiring them, and removing the group.

use std::time::Duration;

use outbox_core::__private::store::{HandlerRow, Roster};
use serde::Serialize;

use super::Admin;
use crate::broker::transport::Subscription;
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
    #[serde(rename = "absent_seconds", serialize_with = "super::status::seconds")]
    pub absent_for: Duration,
    /// The copies that are kept for it.
    pub kept: u64,
}

impl Admin {
    /// The handlers that a group has recorded and not retired, by name.
    pub async fn handlers(&self, group: &str) -> Result<Vec<RecordedHandler>, Error> {
        let roster = self.roster(group).await?;
        let copies = self.store().count_copies(group).await?;
        let describe = |row: &HandlerRow| RecordedHandler {
            handler: row.take.handler.clone(),
            aggregate_type: row.aggregate_type.clone(),
            event_type: row.event_type.clone(),
            running: roster.is_live(&row.take),
            absent_for: row.absent_for,
            kept: copies.get(&row.take).copied().unwrap_or(0),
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
                roster.current().map(|row| row.take.handler.as_str()),
            );
            if !known.contains(handler) {
                return Some(format!("has no handler {handler:?}, only {known:?}"));
            }
            let is_running = roster.absent().all(|row| row.take.handler != handler);
            is_running.then(|| {
                format!(
                    "has a running instance with the handler {handler:?}: deploy without it first"
                )
            })
        };
        self.retire(group, |row| row.take.handler == handler, refusal)
            .await?;
        if let (Some(broker), Some(roster)) = (broker, self.store().roster(group).await?) {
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
        while self.store().drop_parked(group).await? {}
        Ok(())
    }

    async fn retire(
        &self,
        group: &str,
        chosen: impl Fn(&HandlerRow) -> bool,
        refusal: impl Fn(&Roster) -> Option<String>,
    ) -> Result<(), Error> {
        // An instance that starts or stops meanwhile changes the roster.
        for _ in 0..10 {
            let roster = self.roster(group).await?;
            if let Some(reason) = refusal(&roster) {
                return Err(Error::group(group, reason));
            }
            let takes = Vec::from_iter(
                roster
                    .absent()
                    .filter(|row| chosen(row))
                    .map(|row| &row.take),
            );
            if self
                .store()
                .retire(group, &takes, roster.group.roster)
                .await?
            {
                for take in takes {
                    while self.store().drop_copies(group, take).await? {}
                }
                return Ok(());
            }
        }
        Err(Error::group(
            group,
            "keeps changing: try again after its deploy",
        ))
    }

    /// Fails for a group that has no handler on record.
    pub(crate) async fn roster(&self, group: &str) -> Result<Roster, Error> {
        let store = self.store();
        store.format().await?;
        if let Some(roster) = store
            .roster(group)
            .await?
            .filter(|it| it.current().next().is_some())
        {
            return Ok(roster);
        }
        let known = store
            .groups()
            .await?
            .into_iter()
            .filter(|(row, _)| row.recorded_at.is_some());
        let known = Vec::from_iter(known.map(|(row, _)| row.name));
        let reason = format!(
            "is not recorded in this database, which has the groups {known:?}. A consumer records its group when it starts"
        );
        Err(Error::group(group, reason))
    }
}
