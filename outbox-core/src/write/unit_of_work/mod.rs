//! One database transaction that holds both state and events.

mod aggregates;
mod commit;
mod connection;
mod ending;
mod savepoint;
mod schedules;

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use sea_orm::{DbErr, Statement};
use uuid::Uuid;

use super::insert::NewEvent;
use super::journal::{SharedJournal, Tick};
use super::link::Link;
use super::writer::Writer;
use crate::db::Transaction;
use crate::event::context::{Context, HEADERS_LIMIT};
use crate::event::{Action, Encoded, within};
use crate::{AggregateId, Error, KeyedEvent, Limited, Metadata};

/// A transaction in which aggregates, plain SeaORM queries and events commit together or not at all.
///
/// Events are inserted by [`commit`](Self::commit), in the order recorded. Dropping the unit of
/// work rolls everything back.
///
/// A statement that fails or is cancelled *poisons* it, because the server may have rolled back
/// already: all later statements and the commit then fail. Put a statement that is allowed to fail
/// in a [`savepoint`](Self::savepoint).
///
/// ```no_run
/// # use outbox_core::{DomainEvent, Outbox};
/// # use sea_orm::ConnectionTrait;
/// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
/// struct StockCounted {
///     #[event(key)]
///     sku: String,
///     count: u32,
/// }
///
/// # async fn count(outbox: Outbox) -> Result<(), outbox_core::Error> {
/// let mut uow = outbox.begin().await?;
/// uow.set_correlation_id("request-17")?;
/// uow.execute_unprepared("UPDATE stock SET count = 3 WHERE sku = 'lamp'").await?;
/// uow.emit(StockCounted { sku: "lamp".into(), count: 3 })?;
/// uow.commit().await
/// # }
/// ```
#[derive(derive_more::Debug)]
#[debug("UnitOfWork {{ event_ids: {:?}, .. }}", self.event_ids())]
pub struct UnitOfWork {
    session: Arc<Session>,
    journal: SharedJournal,
    /// Set if this is a savepoint of another unit of work.
    savepoint: Option<savepoint::Savepoint>,
}

struct Session {
    writer: Writer,
    /// A late one is empty until its first statement.
    transaction: OnceLock<Transaction>,
    /// Held for each statement, so that none starts before the one ahead of it is known to be good.
    turn: tokio::sync::Mutex<Option<Beginning>>,
}

/// What begins a late transaction.
pub(crate) type Beginning = BoxFuture<'static, Result<Transaction, DbErr>>;

impl Session {
    fn transaction(&self) -> &Transaction {
        self.transaction.get().expect("`ready` has begun it")
    }
}

impl UnitOfWork {
    pub(crate) fn new(writer: Writer, transaction: Transaction) -> Self {
        Self::of(writer, transaction.into(), None)
    }

    /// It holds no connection until its first statement or its commit.
    pub(crate) fn late(writer: Writer, beginning: Beginning) -> Self {
        Self::of(writer, OnceLock::new(), Some(beginning))
    }

    fn of(
        writer: Writer,
        transaction: OnceLock<Transaction>,
        beginning: Option<Beginning>,
    ) -> Self {
        Self {
            session: Arc::new(Session {
                writer,
                transaction,
                turn: beginning.into(),
            }),
            journal: SharedJournal::default(),
            savepoint: None,
        }
    }

    pub(crate) fn adopted(writer: Writer, transaction: Transaction) -> Self {
        let uow = Self::new(writer, transaction);
        uow.journal.lock().unchecked = true;
        uow
    }

    /// Records an event that holds its own key, with no aggregate.
    ///
    /// Nothing is locked, so two overlapping transactions that emit for one key may be sent in
    /// either order. Where that matters, save the aggregate or lock its row too.
    pub fn emit<E: KeyedEvent>(&mut self, event: E) -> Result<(), Error> {
        let event = Encoded::one(&event)?;
        self.record(event.own_key()?, event)
    }

    fn record(&mut self, id: AggregateId, event: Encoded) -> Result<(), Error> {
        self.check_limits(&event, &id)?;
        self.check_open()?;
        let mut journal = self.journal.lock();
        let now = journal.tick();
        journal.save(now, NewEvent::new(event, id, None));
        Ok(())
    }

    /// The ids of the events that a commit would store now, in order. Scheduled ones are left out.
    pub fn event_ids(&self) -> Vec<Uuid> {
        let journal = self.journal.lock();
        let events = journal.events().filter(|event| event.goes_now());
        events.map(|event| event.event_id).collect()
    }

    /// Runs a statement ahead of the next one, or of the commit. It is for settings of the transaction,
    /// such as the tenant for row-level security: it does not make a late transaction begin.
    ///
    /// ```no_run
    /// # use sea_orm::{DbBackend, Statement};
    /// # fn as_tenant(uow: &mut outbox_core::UnitOfWork, tenant: &str) {
    /// let sql = "SELECT set_config('app.tenant', $1, true)";
    /// uow.set_up(Statement::from_sql_and_values(DbBackend::Postgres, sql, [tenant.into()]));
    /// # }
    /// ```
    pub fn set_up(&mut self, statement: Statement) {
        self.journal.lock().set_up.push_back(statement);
    }

    /// Names the request that all events of this unit of work belong to. Events that their
    /// handlers record carry it on.
    pub fn set_correlation_id(&mut self, id: impl Into<String>) -> Result<(), Error> {
        self.journal.lock().context.set_correlation_id(id.into())
    }

    /// Sets the W3C trace context of all events of this unit of work. With the feature
    /// `opentelemetry`, they otherwise get that of the span in which it commits.
    pub fn set_trace_context(
        &mut self,
        traceparent: &str,
        tracestate: Option<&str>,
    ) -> Result<(), Error> {
        let mut journal = self.journal.lock();
        journal.context.set_trace(traceparent, tracestate)?;
        journal.trace_is_chosen = true;
        Ok(())
    }

    /// Adds a header to all events of this unit of work. Handlers read it from [`Metadata`].
    ///
    /// Names that the outbox or a broker uses, such as `CC` and `cloudEvents_id`, are refused.
    pub fn set_header(
        &mut self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Result<(), Error> {
        self.journal
            .lock()
            .context
            .set_header(name.into(), value.into())
    }

    /// Names the cause of the events that are emitted or saved from now on. They get its id as their
    /// causation id, and carry on its correlation id and its trace.
    ///
    /// A handler of one event has no need of it. A handler of a [`Batch`](crate::Batch) calls it for each.
    pub fn caused_by(&mut self, cause: &Metadata) {
        self.journal.lock().cause = Some(Arc::new(cause.follow_up_context()));
    }

    /// Gives it the context of a request, or of the event that is being handled.
    pub(crate) fn start_with(&mut self, context: Context) {
        self.journal.lock().context = context;
    }

    /// Whether the commit would store an event, or change a schedule.
    #[doc(hidden)]
    pub fn has_follow_ups(&self) -> bool {
        self.journal.lock().events().next().is_some()
    }

    /// Forgets those and keeps the writes, for a replay.
    #[doc(hidden)]
    pub fn drop_events(&mut self) -> Result<(), Error> {
        let mut journal = self.journal.lock();
        if let Some(event) = journal
            .events()
            .find(|event| event.action == Action::Append)
        {
            return Err(Error::invalid(
                "a replay that publishes no follow-up events",
                format!(
                    "the handler changes {}, whose events are its state",
                    event.info.aggregate_type()
                ),
            ));
        }
        journal.take_events().map(drop)
    }

    /// The failure that poisoned it, even if a handler swallowed that.
    pub(crate) fn poison(&self) -> Option<DbErr> {
        self.journal.lock().poison.clone()
    }

    fn check_limits(&self, event: &Encoded, id: &AggregateId) -> Result<(), Error> {
        event.check_size(id, self.session.writer.payload_limit)?;
        let size = self.journal.lock().context_size();
        within(
            event.info.event_type(),
            Limited::Headers,
            size,
            HEADERS_LIMIT,
        )
    }

    /// Waits until it can run statements.
    async fn link(&self) -> Result<Link<'_, Self>, Error> {
        drop(self.ready().await?);
        Ok(Link {
            connection: self,
            db: &self.session.writer.db,
            journal: &self.journal,
        })
    }

    fn savepoint_tick(&self) -> Option<Tick> {
        self.savepoint.as_ref().map(|savepoint| savepoint.tick)
    }
}

fn still_open() -> Error {
    Error::invalid(
        "this use of the unit of work",
        "a savepoint inside it is still open; use that, or commit or drop it first",
    )
}
