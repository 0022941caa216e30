//! One database transaction that holds both state and events.

mod aggregates;
mod commit;
mod connection;
mod ending;
mod savepoint;

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use sea_orm::DbErr;
use uuid::Uuid;

use super::insert::NewEvent;
use super::journal::{SharedJournal, Tick};
use super::writer::Writer;
use crate::db::Transaction;
use crate::event::Encoded;
use crate::message::context::{self, HEADERS_LIMIT};
use crate::text::NAME_LIMIT;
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
        let encoded = Encoded::one(&event)?;
        let id = encoded.key.clone().ok_or_else(|| {
            Error::invalid(format!("event {}", E::EVENT_TYPE), "its `key` gave none")
        })?;
        self.check_limits(&encoded, &id)?;
        self.check_open()?;
        let mut journal = self.journal.lock();
        let now = journal.tick();
        journal.save(now, NewEvent::new(encoded, id, None));
        Ok(())
    }

    /// The ids of the events that a commit would store now, in order.
    pub fn event_ids(&self) -> Vec<Uuid> {
        self.journal
            .lock()
            .events()
            .map(|event| event.event_id)
            .collect()
    }

    /// Names the request that all events of this unit of work belong to. Events that their
    /// handlers record carry it on.
    pub fn set_correlation_id(&mut self, id: impl Into<String>) -> Result<(), Error> {
        let id = context::checked_value("the correlation id", id.into())?;
        self.journal.lock().context.correlation_id = Some(id);
        Ok(())
    }

    /// Sets the W3C trace context of all events of this unit of work. With the feature
    /// `opentelemetry`, they otherwise get that of the span in which it commits.
    pub fn set_trace_context(
        &mut self,
        traceparent: &str,
        tracestate: Option<&str>,
    ) -> Result<(), Error> {
        let checked = |text: &str| context::checked_value("the trace context", text.into());
        let (parent, state) = (checked(traceparent)?, tracestate.map(checked).transpose()?);
        let mut journal = self.journal.lock();
        (journal.context.traceparent, journal.context.tracestate) = (Some(parent), state);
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
        let name = name.into();
        context::check_header_name(&name)?;
        let value = context::checked_value(&format!("header {name}"), value.into())?;
        self.journal.lock().context.headers.insert(name, value);
        Ok(())
    }

    /// Names the cause of the events that are emitted or saved from now on. They get its id as their
    /// causation id, and carry on its correlation id and its trace.
    ///
    /// A handler of one event has no need of it. A handler of a [`Batch`](crate::Batch) calls it for each.
    pub fn caused_by(&mut self, cause: &Metadata) {
        self.journal.lock().cause = Some(Arc::new(cause.follow_up_context()));
    }

    /// Makes the events of this unit of work follow from one that is being handled.
    pub(crate) fn follow(&mut self, cause: &Metadata) {
        self.journal.lock().context = cause.follow_up_context();
    }

    /// Forgets the events and keeps the writes, for a replay.
    #[doc(hidden)]
    pub fn drop_events(&mut self) -> Result<(), Error> {
        self.journal.lock().take_events().map(drop)
    }

    /// The failure that poisoned it, even if a handler swallowed that.
    pub(crate) fn poison(&self) -> Option<DbErr> {
        self.journal.lock().poison.clone()
    }

    fn check_limits(&self, event: &Encoded, id: &AggregateId) -> Result<(), Error> {
        let name = event.info.event_type();
        within(
            name,
            Limited::Payload,
            event.payload.len(),
            self.session.writer.payload_limit,
        )?;
        within(name, Limited::AggregateId, id.as_str().len(), NAME_LIMIT)?;
        within(
            name,
            Limited::Headers,
            self.journal.lock().context_size(),
            HEADERS_LIMIT,
        )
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

fn within(event: &'static str, part: Limited, size: usize, limit: usize) -> Result<(), Error> {
    if size > limit {
        return Err(Error::TooLarge {
            event_type: event,
            part,
            size,
            limit,
        });
    }
    Ok(())
}
