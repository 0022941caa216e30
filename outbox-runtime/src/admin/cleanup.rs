//! Cleaning up by hand.

use super::Admin;
use crate::cleanup::{Policy, StoredPolicy, clean_events, clean_inbox};
use crate::db::Schema;
use crate::group::InboxRows;
use crate::{Cleaned, Error, Keep, Retention};

impl Admin {
    /// The policy that the database stores. One that was migrated has none until a relay starts.
    pub async fn retention(&self) -> Result<Option<Retention>, Error> {
        Ok(StoredPolicy(self.db()).read().await?.map(|it| it.retention))
    }

    /// One pass of archiving and deleting published events by this policy, which is not stored.
    ///
    /// It never touches a pending event, and any number can run at once.
    pub async fn clean_events(&self, retention: Retention) -> Result<Cleaned, Error> {
        let named = true;
        Ok(clean_events(self.db(), Some(Policy { retention, named })).await?)
    }

    /// The same by the stored policy. A relay does this every minute.
    pub async fn clean_events_as_stored(&self) -> Result<Cleaned, Error> {
        Schema::of(self.db()).format().await?;
        Ok(clean_events(self.db(), StoredPolicy(self.db()).read().await?).await?)
    }

    /// One pass of deleting every group's inbox rows of this age, and how many went. The rows of a
    /// parked event stay, and so do all of a hand-made table.
    pub async fn clean_inbox(&self, keep: impl Into<Keep>) -> Result<u64, Error> {
        self.clean_inboxes(Some(keep.into())).await
    }

    /// The same by each group's stored time. A consumer does this every minute for its own group.
    pub async fn clean_inbox_as_stored(&self) -> Result<u64, Error> {
        self.clean_inboxes(None).await
    }

    async fn clean_inboxes(&self, keep: Option<Keep>) -> Result<u64, Error> {
        let db = self.db();
        match Schema::of(db).check_inbox().await {
            Err(outbox_core::Error::HandMadeInbox) => return Ok(0),
            checked => checked?,
        }
        let (mut last, mut deleted) = (String::new(), 0);
        while let Some(group) = InboxRows(db, &last)
            .next_group()
            .await?
            .filter(|next| *next > last)
        {
            deleted += clean_inbox(db, &group, keep).await?;
            last = group;
        }
        Ok(deleted)
    }
}
