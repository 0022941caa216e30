//! Listing, retrying and discarding held events and parked messages.

use std::time::Duration;

use backon::ConstantBuilder;
use uuid::Uuid;

use super::Admin;
use crate::db::ErrorClass;
use crate::group::parked::KEYS_AT_ONCE;
use crate::group::{InboxRows, ParkedMessages};
use crate::inbox::EVERY_HANDLER;
use crate::relay::tables::HeldKeys;
use crate::{
    DeadGroups, Error, HeldFilter, HeldKey, HeldPage, ParkedContent, ParkedFilter, ParkedId,
    ParkedMessage, ParkedPage, ParkedState, text,
};

impl Admin {
    /// One page of the keys that relays hold, oldest event first. For those that consumers hold,
    /// see [`parked`](Self::parked).
    pub async fn held(&self, filter: &HeldFilter) -> Result<HeldPage, Error> {
        HeldKeys(self.db()).page(filter).await
    }

    /// Ends a held event's back-off. Gives `false` if it holds no key.
    pub async fn retry_held(&self, event_id: Uuid) -> Result<bool, Error> {
        let Some(held) = self.held_key(event_id).await? else {
            return Ok(false);
        };
        HeldKeys(self.db()).retry(&held).await?;
        self.outbox.waker().wake(self.db());
        Ok(true)
    }

    /// Gives up on a held event for good, and lets its key go on. The event moves to
    /// `outbox_discards` with the reason. Gives `false` if it holds no key.
    ///
    /// It is never sent again, but some groups may have it already: one full queue holds an event
    /// that the other queues took. It therefore stays in [`events`](Self::events) and in exports,
    /// marked as [discarded](crate::EventRecord::discarded).
    pub async fn discard_held(&self, event_id: Uuid, reason: &str) -> Result<bool, Error> {
        let reason = discard_reason(reason)?;
        let Some(held) = self.held_key(event_id).await? else {
            return Ok(false);
        };
        let discarded = HeldKeys(self.db()).discard(&held, &reason).await?;
        self.outbox.waker().wake(self.db());
        Ok(discarded)
    }

    /// One page of parked messages.
    pub async fn parked(&self, filter: &ParkedFilter) -> Result<ParkedPage, Error> {
        ParkedPage::read(self.db(), filter).await
    }

    /// The dead messages, grouped by handler and error.
    ///
    /// ```no_run
    /// # async fn mend(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// for dead in admin.dead_groups().await?.groups {
    ///     if dead.error.contains("timed out") {
    ///         admin.retry_dead(&dead.filter()).await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn dead_groups(&self) -> Result<DeadGroups, Error> {
        DeadGroups::read(self.db()).await
    }

    /// The headers and the body of a message, or `None` if it is not parked.
    pub async fn parked_content(&self, id: ParkedId) -> Result<Option<ParkedContent>, Error> {
        ParkedContent::read(self.db(), id).await
    }

    /// The handlers that have applied a parked message. Each commits by itself, so a discard leaves
    /// their effects in place.
    ///
    /// ```no_run
    /// # async fn ask(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// for message in admin.parked(&Default::default()).await?.messages {
    ///     println!("{}: {:?}", message.event_id, admin.applied_by(&message).await?);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn applied_by(&self, message: &ParkedMessage) -> Result<Vec<String>, Error> {
        let mut handlers = InboxRows(self.db(), &message.group)
            .handlers(message.event_id)
            .await?;
        handlers.retain(|name| name != EVERY_HANDLER);
        Ok(handlers)
    }

    /// Ends a message's back-off, or gives a dead one a new set of attempts. It still runs after
    /// the older messages of its key. Gives `false` if it is not parked.
    pub async fn retry_parked(&self, id: ParkedId) -> Result<bool, Error> {
        let Some(message) = self.parked_message(id).await? else {
            return Ok(false);
        };
        ParkedMessages(self.db(), &message.group)
            .retry(std::slice::from_ref(&message))
            .await?;
        Ok(true)
    }

    /// Gives a new set of attempts to every dead message that the filter matches, whatever its page
    /// size, and counts them.
    ///
    /// ```no_run
    /// # async fn mend(admin: outbox_runtime::Admin) -> Result<(), outbox_runtime::Error> {
    /// let billing = outbox_runtime::ParkedFilter::new().group("billing");
    /// println!("retried: {}", admin.retry_dead(&billing).await?);
    /// # Ok(()) }
    /// ```
    pub async fn retry_dead(&self, filter: &ParkedFilter) -> Result<u64, Error> {
        let mut dead = (filter.clone().state(ParkedState::Dead)).limit(KEYS_AT_ONCE as u32);
        let mut count = 0;
        loop {
            let ParkedPage { mut messages, next } = self.parked(&dead).await?;
            messages.sort_by(|one, other| one.group.cmp(&other.group));
            for of_group in messages.chunk_by(|one, next| one.group == next.group) {
                ParkedMessages(self.db(), &of_group[0].group)
                    .retry(of_group)
                    .await?;
            }
            count += messages.len() as u64;
            match next {
                Some(last) => dead = dead.after(last),
                None => return Ok(count),
            }
        }
    }

    /// Gives up on a message for good, and lets its key go on. The message and the reason are kept
    /// in `outbox_discards`, and a duplicate is ignored. Gives `false` if it is not parked.
    ///
    /// What some handlers have [applied](Self::applied_by) stays, and a replay applies it again.
    ///
    /// While a handler is running for its key, this waits for some seconds and then fails.
    pub async fn discard_parked(&self, id: ParkedId, reason: &str) -> Result<bool, Error> {
        let (db, reason) = (self.db(), discard_reason(reason)?);
        let Some(message) = self.parked_message(id).await? else {
            return Ok(false);
        };
        let pauses = ConstantBuilder::new()
            .with_delay(Duration::from_millis(300))
            .with_max_times(if db.has_one_writer() { 0 } else { 10 });
        let discard = || ParkedMessages(db, &message.group).discard(&message, &reason);
        match db.retry_contention(pauses, discard).await {
            Err(error) if db.classify(&error) == ErrorClass::Contention => Err(Error::KeyBusy),
            ended => Ok(ended?),
        }
    }

    async fn held_key(&self, event_id: Uuid) -> Result<Option<HeldKey>, Error> {
        let page = self.held(&HeldFilter::new().event_id(event_id)).await?;
        Ok(page.keys.into_iter().next())
    }

    async fn parked_message(&self, id: ParkedId) -> Result<Option<ParkedMessage>, Error> {
        let mut page = self.parked(&ParkedFilter::new().id(id)).await?;
        Ok(page.messages.pop())
    }
}

fn discard_reason(reason: &str) -> Result<String, Error> {
    match reason.trim() {
        "" => Err(Error::setting("the reason for a discard", "it is empty")),
        reason => Ok(text::reason(reason)),
    }
}
