//! An outbox that is its own relay, broker and consumer.

mod running;
mod time;

use std::time::Duration;

use sea_orm::{ConnectionTrait, DatabaseConnection, EntityTrait, Schema};

use super::{Seen, assert_same, or_panic};
use crate::db::{Raw, Row, RowId, sql};
use crate::event::context::Context;
use crate::history::{self, StoredEvent};
use crate::inbox::Inbox;
use crate::{Around, Events, Handlers, Incoming, Migrations, Outbox};

/// An outbox on SQLite in memory or on your own database, with the real unit of work and inbox, and no background task.
///
/// ```
/// use outbox_core::testing::TestOutbox;
/// use outbox_core::{DomainEvent, HandlerError, UnitOfWork, event_handler, handlers_in};
/// # use {schemars::JsonSchema, serde::{Deserialize, Serialize}};
///
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// struct OrderCreated { #[event(key)] order_id: i64 }
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// struct ReservationMade { #[event(key)] order_id: i64 }
///
/// #[event_handler]
/// async fn reserve(event: OrderCreated, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
///     Ok(uow.emit(ReservationMade { order_id: event.order_id })?)
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let mut kit = TestOutbox::new().await.handlers(handlers_in!(crate)).deliver_twice();
/// kit.deliver(OrderCreated { order_id: 7 }).await;
/// kit.assert_recorded(ReservationMade { order_id: 7 }).await;
/// # }
/// ```
#[derive(Debug)]
pub struct TestOutbox {
    inbox: Inbox,
    handlers: Handlers,
    twice: bool,
    /// What delivered events carry.
    context: Context,
    /// The number of the next attempt at the oldest event that is not handled.
    attempt: u32,
    /// The last event from before the test.
    start: Option<RowId>,
    /// The last event that was handled, and the last that was asserted on.
    handled: Option<RowId>,
    asserted: Option<RowId>,
}

impl TestOutbox {
    /// An empty SQLite database in memory, with the outbox's tables.
    #[cfg(feature = "sqlite")]
    pub async fn new() -> Self {
        let mut options = sea_orm::ConnectOptions::new("sqlite::memory:");
        options
            .max_connections(1)
            .min_connections(1)
            .sqlx_logging(false);
        let outbox = Outbox::new(or_panic(sea_orm::Database::connect(options).await));
        or_panic(Migrations::new().service("test").run(&outbox).await);
        Self::of(outbox, None)
    }

    /// Migrates a database of yours, and works on that. Events that it has already are ignored.
    /// Nothing else may write events there meanwhile, so give each test its own.
    pub async fn on(db: DatabaseConnection) -> Self {
        let outbox = Outbox::new(db);
        or_panic(Migrations::new().run(&outbox).await);
        let last = sql!(
            "SELECT @int(MAX(id)) FROM (SELECT id FROM outbox_events UNION ALL SELECT id FROM outbox_events_archive) e"
        );
        let last = or_panic(outbox.database().query_one(last, Row::opt_int).await);
        Self::of(outbox, last.flatten().map(RowId))
    }

    fn of(outbox: Outbox, start: Option<RowId>) -> Self {
        Self {
            inbox: Inbox::new(outbox, "test".into(), Duration::from_secs(3600)),
            handlers: Handlers::new(),
            twice: false,
            context: Context::default(),
            attempt: 1,
            start,
            handled: start,
            asserted: start,
        }
    }

    /// Adds handlers, of one service or of several.
    #[must_use]
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.handlers = self.handlers.and(handlers);
        self
    }

    /// Lends a value to the handlers that take `State<T>`.
    #[must_use]
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.inbox.states.insert(value);
        self
    }

    /// Runs code [around](Around) every handler, as a consumer's `around` does.
    #[must_use]
    pub fn around(mut self, code: impl for<'a> Around<'a>) -> Self {
        self.inbox.middleware.add(code);
        self
    }

    /// Passes these headers on to follow-up events, as a consumer's `inherit_headers` does.
    #[must_use]
    pub fn inherit_headers(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.inbox.middleware.inherit(names);
        or_panic(self.inbox.middleware.check());
        self
    }

    /// Gives this header to the events that are delivered from now on.
    #[track_caller]
    pub fn set_header(&mut self, name: impl Into<String>, value: impl Into<String>) {
        or_panic(self.context.set_header(name.into(), value.into()));
    }

    /// Delivers each event twice, in both ways in which production can: after a crash that rolled
    /// its handler back, and after the commit. So each handler **runs twice** and commits once,
    /// which shows whether what it does outside the database bears repeating.
    #[must_use]
    pub fn deliver_twice(mut self) -> Self {
        self.twice = true;
        self
    }

    /// The outbox to run your commands and queries on.
    pub fn outbox(&self) -> &Outbox {
        &self.inbox.outbox
    }

    /// Creates an entity's table. Your own migrations can run on `outbox().db()` instead.
    pub async fn create_table(&self, entity: impl EntityTrait) {
        let table =
            Schema::new(self.outbox().db().get_database_backend()).create_table_from_entity(entity);
        or_panic(self.outbox().db().execute(&table).await);
    }

    /// Asserts that exactly these events were committed since the last such assertion: one, a
    /// tuple or `Vec` in order, or `()` for none.
    pub async fn assert_recorded(&mut self, expected: impl Events) {
        let rows = self.rows_after(self.asserted).await;
        self.asserted = rows.last().map(|row| row.event.at.row).or(self.asserted);
        assert_same(&Vec::from_iter(rows.iter().map(seen)), &expected);
    }

    /// Every committed event of this type or set, oldest first.
    pub async fn recorded<E: Incoming>(&self) -> Vec<E> {
        let rows = self.rows_after(self.start).await;
        let events = rows
            .iter()
            .filter_map(|row| E::decode(&row.event.meta.raw_event(&row.payload)));
        or_panic(events.collect())
    }

    async fn rows_after(&self, after: Option<RowId>) -> Vec<Recorded> {
        let events = ["outbox_events_archive", "outbox_events"].map(|table| {
            sql!("SELECT {history::columns()}, @payload(e) FROM {Raw(table)} e WHERE e.id > {after.unwrap_or_default()}")
        });
        let db = self.outbox().database();
        let source = or_panic(crate::schema::Schema::of(db).service().await);
        let read = |row: &mut Row| {
            Ok(Recorded {
                event: history::read(row, &source)?,
                payload: row.opt_text_bytes()?.unwrap_or_default(),
            })
        };
        or_panic(
            db.query(sql!("{events[0]} UNION ALL {events[1]} ORDER BY 1"), read)
                .await,
        )
    }
}

struct Recorded {
    event: StoredEvent,
    payload: Vec<u8>,
}

fn seen(row: &Recorded) -> Seen {
    let meta = &row.event.meta;
    Seen::new(
        meta.aggregate_type(),
        meta.event_type(),
        meta.event_version(),
        &row.payload,
    )
}
