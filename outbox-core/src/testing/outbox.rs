//! An outbox in memory that is its own relay, broker and consumer.

use std::time::Duration;

use sea_orm::{ConnectOptions, ConnectionTrait, Database, DbBackend, EntityTrait, Schema};

use super::{Seen, assert_same, metadata, or_panic};
use crate::db::{Raw, Row, RowId, sql};
use crate::event::Encoded;
use crate::history::{self, StoredEvent};
use crate::inbox::{Handler, HandlerRules, Inbox, Offer, Source};
use crate::message::{Key, Route};
use crate::{DomainEvent, Events, Handlers, Incoming, KeyedEvent, Metadata, Outbox, text};

/// Handlers that record more events than this in one run are taken to feed each other.
const ENDLESS: usize = 1000;

/// An outbox on SQLite in memory, with the real unit of work and inbox, and no background task.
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
    /// The last event that was handled, and the last that was asserted on.
    handled: Option<RowId>,
    asserted: Option<RowId>,
}

impl TestOutbox {
    /// An empty database with the outbox's tables.
    pub async fn new() -> Self {
        let mut options = ConnectOptions::new("sqlite::memory:");
        options
            .max_connections(1)
            .min_connections(1)
            .sqlx_logging(false);
        let outbox = Outbox::new(or_panic(Database::connect(options).await));
        or_panic(crate::Migrations::new().service("test").run(&outbox).await);
        Self {
            inbox: Inbox::new(outbox, "test".into(), Duration::from_secs(3600)),
            handlers: Handlers::new(),
            twice: false,
            handled: None,
            asserted: None,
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
        let table = Schema::new(DbBackend::Sqlite).create_table_from_entity(entity);
        or_panic(self.outbox().db().execute(&table).await);
    }

    /// Hands an event from another service to the handlers, and then [runs](Self::run).
    pub async fn deliver(&mut self, event: impl KeyedEvent) {
        let key = or_panic(Encoded::one(&event)).key;
        self.deliver_for(key.map(|key| key.to_string()).unwrap_or_default(), event)
            .await;
    }

    /// Like [`deliver`](Self::deliver), for an event that does not hold its aggregate's id.
    pub async fn deliver_for(&mut self, aggregate_id: impl ToString, event: impl DomainEvent) {
        let Encoded { info, payload, .. } = or_panic(Encoded::one(&event));
        let meta = metadata(aggregate_id, &event);
        self.run().await;
        self.handle(&[Offer::new(&meta, payload.as_bytes())]).await;
        assert!(
            !self.takers(&meta).is_empty(),
            "no handler takes {}: there are {:?}",
            info.event_type(),
            Vec::from_iter(self.handlers.iter())
        );
        self.run().await;
    }

    /// Hands what was committed to the handlers, and what they record, until all is quiet.
    /// A batch handler gets the events that follow each other and that it alone takes, in one call.
    /// A handler that fails is not retried: this panics with its name, its event and its error.
    pub async fn run(&mut self) {
        let mut rows = self.rows_after(self.handled).await;
        let mut follow_ups = 0;
        while !rows.is_empty() {
            let mut rest = &rows[..];
            while let Some((call, later)) = rest.split_at_checked(self.next_call(rest)) {
                self.handled = call.last().map(|row| row.event.at.row);
                let mut offers = Vec::from_iter(
                    call.iter()
                        .map(|row| Offer::new(&row.event.meta, &row.payload)),
                );
                offers.sort_by_cached_key(|offer| Key::of(&offer.meta));
                self.handle(&offers).await;
                rest = later;
            }
            rows = self.rows_after(self.handled).await;
            follow_ups += rows.len();
            if let Some(last) = rows.last().filter(|_| follow_ups > ENDLESS) {
                panic!(
                    "the handlers recorded over {ENDLESS} events and go on, with {}",
                    last.event.meta.event_type()
                );
            }
        }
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
        let rows = self.rows_after(None).await;
        let events = rows
            .iter()
            .filter_map(|row| E::decode(&row.event.meta.raw_event(&row.payload)));
        or_panic(events.collect())
    }

    fn takers(&self, meta: &Metadata) -> Vec<&Handler> {
        let route = Route::of_event(meta);
        let takes = |handler: &&Handler| handler.routes().any(|(taken, _)| taken == route);
        self.handlers.iter().filter(takes).collect()
    }

    /// How many of these events go to their handlers together. It is at least 1.
    fn next_call(&self, rows: &[Recorded]) -> usize {
        let batch = |row: &Recorded| match self.takers(&row.event.meta)[..] {
            [only] => Some((only.name(), only.settings().batch?)),
            _ => None,
        };
        let Some(first @ (_, most)) = rows.first().and_then(batch) else {
            return 1;
        };
        let same = rows.iter().take_while(|row| batch(row) == Some(first));
        same.take(most).count()
    }

    /// The events have the same handlers.
    async fn handle(&self, offers: &[Offer]) {
        or_panic(self.handlers.check(&self.inbox.states));
        let rules = &HandlerRules::default();
        for handler in self.takers(&offers[0].meta) {
            if self.twice {
                // A failure of the handler's own comes again below.
                let crash = |_: &mut _, _| Err("a crash".into());
                let _ = (self.inbox)
                    .apply_then(handler, offers, Source::Group(rules), crash)
                    .await;
            }
            for _ in 0..=u8::from(self.twice) {
                if let Err(error) = self.inbox.apply(handler, offers, rules).await {
                    let shown = |offer: &Offer| {
                        let payload = String::from_utf8_lossy(&offer.payload);
                        format!("{} {payload}", offer.meta.event_type())
                    };
                    panic!(
                        "handler {} failed on {}: {}",
                        handler.name(),
                        Vec::from_iter(offers.iter().map(shown)).join(", "),
                        text::with_causes(&error)
                    );
                }
            }
        }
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
