//! The entry point: an application's database, seen as an outbox.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use sea_orm::sea_query::{FromValueTuple, IntoValueTuple};
use sea_orm::{DatabaseConnection, DatabaseTransaction};

use crate::aggregate::IdOf;
use crate::store::{PayloadColumn, Store, Trouble};
use crate::wake::Waker;
use crate::{Aggregate, CommandOutput, Error, Migrations, Tracked, UnitOfWork, UnknownCommit};

/// An application's database with its outbox tables. Clones are cheap and share everything.
///
/// ```no_run
/// # async fn start() -> Result<(), outbox_core::Error> {
/// let db = sea_orm::Database::connect("sqlite://orders.db?mode=rwc").await?;
/// let outbox = outbox_core::Outbox::new(db);
/// outbox.migrate().await?;
///
/// let uow = outbox.begin().await?;
/// // ...
/// uow.commit().await
/// # }
/// ```
#[derive(Clone)]
pub struct Outbox {
    store: Store,
    waker: Waker,
    /// Set once the schema has been checked.
    payload_column: Arc<OnceLock<PayloadColumn>>,
    pub(crate) payload_limit: usize,
}

impl Outbox {
    /// Wraps the application's own connection pool.
    pub fn new(db: DatabaseConnection) -> Self {
        let store = Store::new(db);
        Self {
            waker: Waker::new(&store),
            store,
            payload_column: Arc::default(),
            payload_limit: 512 * 1024,
        }
    }

    /// Sets the most bytes in an event's payload. The default is 512 KiB. Keep it below the
    /// broker's own limit, or the event will hold its key.
    #[must_use]
    pub fn with_payload_limit(mut self, bytes: usize) -> Self {
        self.payload_limit = bytes;
        self
    }

    /// The connection pool.
    pub fn db(&self) -> &DatabaseConnection {
        self.store.db()
    }

    /// Creates or upgrades the outbox tables, or adopts a hand-made one. Any number of instances
    /// can call it at once. [`Migrations`] has the settings.
    pub async fn migrate(&self) -> Result<(), Error> {
        Migrations::new().run(self).await
    }

    /// Starts a unit of work.
    pub async fn begin(&self) -> Result<UnitOfWork, Error> {
        Ok(UnitOfWork::new(self.clone(), self.store.begin(None).await?))
    }

    /// Makes a unit of work of a transaction that is already open on this database, such as one
    /// with another isolation level.
    pub fn adopt(&self, transaction: DatabaseTransaction) -> UnitOfWork {
        UnitOfWork::adopted(self.clone(), transaction)
    }

    /// Loads an aggregate, runs one command, saves and commits.
    ///
    /// After a conflict or a deadlock it starts again, up to 8 times, now with the row locked. So
    /// the command may run more than once. If the command fails, nothing is written and its
    /// `Err` is returned inside the `Ok`.
    ///
    /// ```no_run
    /// # use outbox_core::{Aggregate, IdOf, Outbox};
    /// # async fn pay<Order: Aggregate>(
    /// #     outbox: Outbox, id: impl Into<IdOf<Order>>, pay: fn(&mut Order, i64) -> Result<(), std::io::Error>,
    /// # ) -> Result<(), Box<dyn std::error::Error>> {
    /// let paid = outbox.execute(id, |order: &mut Order| pay(order, 900)).await??;
    /// # Ok(paid) }
    /// ```
    pub async fn execute<A: Aggregate, R: CommandOutput>(
        &self,
        id: impl Into<IdOf<A>>,
        mut command: impl FnMut(&mut A) -> R,
    ) -> Result<R, Error> {
        let key = id.into().into_value_tuple();
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(1))
            .with_max_times(8)
            .with_jitter()
            .build();
        let mut lock = false;
        loop {
            let id = IdOf::<A>::from_value_tuple(key.clone());
            let error = match self.execute_once(id, lock, &mut command).await {
                Ok(output) => return Ok(output),
                Err(error) => error,
            };
            match pauses.next() {
                Some(pause) if self.store.trouble_in(&error) == Trouble::Contention => {
                    tokio::time::sleep(pause).await;
                    lock = true;
                }
                _ => return Err(error),
            }
        }
    }

    async fn execute_once<A: Aggregate, R: CommandOutput>(
        &self,
        id: IdOf<A>,
        lock: bool,
        command: impl FnOnce(&mut A) -> R,
    ) -> Result<R, Error> {
        let mut uow = self.begin().await?;
        let mut aggregate = uow.find::<A>(id, lock).await?;
        let output = Tracked::command(&mut aggregate, command);
        if output.events().is_some() {
            uow.save_tracked(&mut aggregate).await?;
            uow.commit().await?;
        }
        Ok(output)
    }

    /// Whether a commit that ended in [`Error::CommitUnknown`] took place.
    ///
    /// It waits for the transaction to end on the server, and fails if the database is still out of
    /// reach: then call it again. The commit must have had an event. If that may have been
    /// deleted since, and the database does not remember, it fails with [`Error::CannotSettle`].
    pub async fn settle(&self, commit: &UnknownCommit) -> Result<bool, Error> {
        let witness = commit.witness.as_deref().ok_or_else(|| {
            Error::invalid(
                "a commit with no events",
                "it left no trace here; read your own rows instead",
            )
        })?;
        self.store.was_committed(*witness).await
    }

    #[doc(hidden)]
    pub fn store(&self) -> &Store {
        &self.store
    }

    #[doc(hidden)]
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    #[doc(hidden)]
    pub fn wake_relays(&self) {
        self.waker.wake(&self.store);
    }

    pub(crate) async fn check_schema_once(
        &self,
        transaction: &DatabaseTransaction,
    ) -> Result<PayloadColumn, Error> {
        if let Some(column) = self.payload_column.get() {
            return Ok(*column);
        }
        let column = self.store.check_schema_in(transaction).await?;
        Ok(*self.payload_column.get_or_init(|| column))
    }
}

impl fmt::Debug for Outbox {
    // The pool's own `Debug` can show its password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox")
            .field("payload_limit", &self.payload_limit)
            .finish_non_exhaustive()
    }
}
