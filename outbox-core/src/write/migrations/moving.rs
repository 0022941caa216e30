//! The calls that move a hand-made outbox of any shape to ours.

use sea_orm::DbErr;

use super::Migrations;
use crate::schema::{Mapping, MovePreview, Moved};
use crate::{Error, Outbox};

impl Migrations {
    /// Checks a mapping, and shows what [`move_in`](Self::move_in) would copy. It changes nothing.
    pub async fn preview_move(
        &self,
        outbox: &Outbox,
        mapping: &Mapping,
    ) -> Result<MovePreview, Error> {
        self.plan()?.preview_move(outbox.database(), mapping).await
    }

    /// Migrates, copies the unsent rows of a hand-made outbox table to ours, and has a trigger copy
    /// each row that its writers insert from then on. Stop the old poller first.
    ///
    /// The old writers wait while the unsent rows are copied. It is safe to run again, and from many
    /// places at once. A mapping that does not fit its table is an [`Error::Invalid`], and copies nothing.
    ///
    /// ```no_run
    /// # use outbox_core::{Error, Mapping, Migrations, Outbox};
    /// # async fn start(outbox: Outbox, mapping: Mapping) -> Result<(), Error> {
    /// Migrations::new().service("orders").move_in(&outbox, &mapping).await?;
    /// # Ok(()) }
    /// ```
    pub async fn move_in(&self, outbox: &Outbox, mapping: &Mapping) -> Result<Moved, Error> {
        let (this, db, mapping) = (self.clone(), outbox.database().clone(), mapping.clone());
        to_its_end(async move { this.plan()?.move_in(&db, &mapping).await }).await
    }

    /// Ends a move once the old writers are gone: removes its triggers, and gives the old table a
    /// name that ends in `_retired`, which it returns. A writer that was forgotten then fails, where
    /// it would have written rows that nobody sends.
    pub async fn finish_move(&self, outbox: &Outbox, mapping: &Mapping) -> Result<String, Error> {
        let (this, db, mapping) = (self.clone(), outbox.database().clone(), mapping.clone());
        to_its_end(async move { this.plan()?.finish_move(&db, &mapping).await }).await
    }
}

/// Cancelled, the work could leave a pooled connection of SQLite inside its transaction.
async fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let ended = tokio::spawn(tracing::Instrument::in_current_span(work)).await;
    ended.map_err(|error| DbErr::Custom(error.to_string()))?
}
