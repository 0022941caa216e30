//! The entry point: an application's database, seen as an outbox.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, RetryableWithContext};
use sea_orm::{DatabaseConnection, DatabaseTransaction, Statement};

use super::aggregate::Storage;
use super::settle::was_committed;
use super::wake::Waker;
use super::writer::Writer;
use crate::db::{Db, ErrorClass};
use crate::event::context::Context;
use crate::schema::Plan;
use crate::{AnyAggregate, CommandOutput, Error, Tracked, UnitOfWork, UnknownCommit};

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
// The pool's own `Debug` can show its password.
#[derive(Clone, derive_more::Debug)]
#[debug("Outbox {{ payload_limit: {}, .. }}", writer.payload_limit)]
pub struct Outbox {
    pub(crate) writer: Writer,
    request: Arc<Request>,
}

/// What each unit of work starts with.
#[derive(Clone, Default)]
struct Request {
    context: Context,
    set_up: Vec<Statement>,
}

impl Outbox {
    /// Wraps the application's own connection pool.
    pub fn new(db: DatabaseConnection) -> Self {
        Self {
            writer: Writer::new(Db::new(db)),
            request: Arc::default(),
        }
    }

    /// Sets the most bytes in an event's payload. The default is 512 KiB. Keep it below the
    /// broker's own limit, or the event will hold its key.
    #[must_use]
    pub fn with_payload_limit(mut self, bytes: usize) -> Self {
        self.writer.payload_limit = bytes;
        self
    }

    /// Turns off the wake-ups between processes, which use PostgreSQL's `NOTIFY` and `LISTEN`. Do
    /// that behind a pooler in transaction mode, where they cannot arrive. Relays of this outbox still
    /// hear of commits in their own process, and poll for the others.
    ///
    /// ```no_run
    /// # fn pooled(db: sea_orm::DatabaseConnection) {
    /// let outbox = outbox_core::Outbox::new(db).without_wake_ups();
    /// # }
    /// ```
    #[must_use]
    pub fn without_wake_ups(mut self) -> Self {
        self.writer.waker.reaches_other_processes = false;
        self
    }

    /// A clone whose units of work start with this correlation id, those of [`execute`](Self::execute) too.
    ///
    /// ```no_run
    /// # fn scope(outbox: &outbox_core::Outbox) -> Result<(), outbox_core::Error> {
    /// let request = outbox.with_correlation_id("request-7")?.with_header("tenant", "acme")?;
    /// # Ok(()) }
    /// ```
    pub fn with_correlation_id(&self, id: impl Into<String>) -> Result<Self, Error> {
        let mut outbox = self.clone();
        Arc::make_mut(&mut outbox.request)
            .context
            .set_correlation_id(id.into())?;
        Ok(outbox)
    }

    /// A clone whose units of work start with this [header](UnitOfWork::set_header).
    pub fn with_header(
        &self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Result<Self, Error> {
        let mut outbox = self.clone();
        Arc::make_mut(&mut outbox.request)
            .context
            .set_header(name.into(), value.into())?;
        Ok(outbox)
    }

    /// A clone whose units of work [run this statement first](UnitOfWork::set_up).
    #[must_use]
    pub fn with_set_up(&self, statement: Statement) -> Self {
        let mut outbox = self.clone();
        Arc::make_mut(&mut outbox.request).set_up.push(statement);
        outbox
    }

    fn for_request(&self, mut uow: UnitOfWork) -> UnitOfWork {
        uow.start_with(self.request.context.clone());
        self.request
            .set_up
            .iter()
            .for_each(|statement| uow.set_up(statement.clone()));
        uow
    }

    /// The connection pool.
    pub fn db(&self) -> &DatabaseConnection {
        self.writer.db.pool()
    }

    /// Creates or upgrades the outbox tables, or adopts a hand-made one. Any number of instances
    /// can call it at once. [`Migrations`](crate::Migrations) has the settings.
    pub async fn migrate(&self) -> Result<(), Error> {
        Plan::default().run(&self.writer.db).await
    }

    /// Starts a unit of work.
    pub async fn begin(&self) -> Result<UnitOfWork, Error> {
        let transaction = self.writer.db.begin(None).await?;
        Ok(self.for_request(UnitOfWork::new(self.writer.clone(), transaction)))
    }

    /// Makes a unit of work of a transaction that is already open on this database, such as one
    /// with another isolation level.
    pub fn adopt(&self, transaction: DatabaseTransaction) -> UnitOfWork {
        self.for_request(UnitOfWork::adopted(
            self.writer.clone(),
            self.writer.db.adopt(transaction),
        ))
    }

    /// Loads an aggregate, runs one command, saves and commits.
    ///
    /// After a conflict, a deadlock or a switch-over it starts again, up to 8 times, now with the row
    /// locked. So the command may run more than once. If the command fails, nothing is written and its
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
    pub async fn execute<A: AnyAggregate, R: CommandOutput>(
        &self,
        id: impl Into<A::Id>,
        command: impl FnMut(&mut A) -> R,
    ) -> Result<R, Error> {
        let id = id.into();
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(1))
            .with_max_times(8)
            .with_jitter();
        let attempt = |(mut command, id, lock)| {
            let (id, next) = A::Storage::copy_id(id);
            async move {
                let result = self.execute_once(id, lock, &mut command).await;
                ((command, next, true), result)
            }
        };
        let attempts = attempt.retry(pauses).context((command, id, false));
        let db = &self.writer.db;
        attempts
            .when(|error| db.classify(error) == ErrorClass::Contention || db.is_read_only(error))
            .await
            .1
    }

    async fn execute_once<A: AnyAggregate, R: CommandOutput>(
        &self,
        id: A::Id,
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
        let trace = commit.trace.as_deref().ok_or_else(|| {
            Error::invalid(
                "a commit with no events",
                "it left no trace here; read your own rows instead",
            )
        })?;
        was_committed(&self.writer.db, *trace).await
    }

    #[doc(hidden)]
    pub fn database(&self) -> &Db {
        &self.writer.db
    }

    #[doc(hidden)]
    pub fn payload_limit(&self) -> usize {
        self.writer.payload_limit
    }

    #[doc(hidden)]
    pub fn waker(&self) -> &Waker {
        &self.writer.waker
    }
}
