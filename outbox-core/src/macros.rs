//! The macros of outbox-macros, documented here because their examples need this crate.

/// Makes a struct an event, or an enum a set of events.
///
/// ```
/// use outbox_core::DomainEvent;
/// use schemars::JsonSchema;
/// use serde::{Deserialize, Serialize};
///
/// /// A two-word name gives the aggregate.
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// struct OrderCreated {
///     total_cents: i64,
/// }
///
/// /// An event with a key can be emitted without its aggregate.
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// #[event(aggregate = "Order")]
/// struct ItemAdded {
///     #[event(key)]
///     order_id: u64,
///     sku: String,
/// }
///
/// /// A set needs no serde: only the event inside is stored. Commands return it, handlers take it.
/// #[derive(DomainEvent)]
/// enum OrderChange {
///     Created(OrderCreated),
///     Item(ItemAdded),
/// }
///
/// assert_eq!(outbox_core::EventInfo::of::<OrderCreated>().topic(), "order.created");
/// assert_eq!(outbox_core::EventInfo::of::<ItemAdded>().topic(), "order.item_added");
/// ```
///
/// | `#[event(..)]` | Meaning | Default |
/// |---|---|---|
/// | `name = "OrderCreated"` | The event type | The struct's name |
/// | `aggregate = "Order"` | The aggregate type | The first word of a two-word name |
/// | `topic = "order.created"` | The topic, which keeps the aggregate's prefix | [`topic_for`](crate::topic_for) |
/// | `version = 2` | The payload's version | 1 |
/// | `upgrades = OrderCreatedV1` | The version before this one | None |
/// | `crate = path` | Where this crate is, if it was renamed | `::outbox_core` |
/// | `key`, on one or more fields | The aggregate's id, in field order | None |
///
/// # Upgrades
///
/// Keep the old struct under the event's name, and convert it with `From` or `TryFrom`. A handler
/// takes only the newest type, and older payloads go through each step in turn.
///
/// ```
/// # use outbox_core::DomainEvent;
/// # use schemars::JsonSchema;
/// # use serde::{Deserialize, Serialize};
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// #[event(name = "OrderPaid")]
/// struct OrderPaidV1 {
///     cents: i64,
/// }
///
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// #[event(version = 2, upgrades = OrderPaidV1)]
/// struct OrderPaid {
///     cents: i64,
///     currency: String,
/// }
///
/// impl From<OrderPaidV1> for OrderPaid {
///     fn from(old: OrderPaidV1) -> Self {
///         Self { cents: old.cents, currency: "EUR".into() }
///     }
/// }
/// ```
pub use outbox_macros::DomainEvent;
/// Makes a SeaORM model an aggregate: state that changes only through the methods marked
/// `#[command]`, which return events.
///
/// ```
/// use outbox_core::{DomainEvent, Outbox, aggregate};
/// # use schemars::JsonSchema;
/// # use serde::{Deserialize, Serialize};
/// # mod orders {
/// #     use sea_orm::entity::prelude::*;
/// #     #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
/// #     #[sea_orm(table_name = "orders")]
/// #     pub struct Model {
/// #         #[sea_orm(primary_key, auto_increment = false)]
/// #         pub id: i64,
/// #         pub due_cents: i64,
/// #         pub version: i64,
/// #     }
/// #     #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
/// #     pub enum Relation {}
/// #     impl ActiveModelBehavior for ActiveModel {}
/// # }
/// # #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// # pub struct OrderCreated { due_cents: i64 }
/// # #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// # pub struct OrderPaid { cents: i64 }
///
/// pub type Order = orders::Model;
///
/// #[aggregate]
/// impl Order {
///     #[command]
///     pub fn place(id: i64, due_cents: i64) -> (Self, OrderCreated) {
///         (Self { id, due_cents, version: 0 }, OrderCreated { due_cents })
///     }
///
///     #[command]
///     pub fn pay(&mut self, cents: i64) -> Result<OrderPaid, &'static str> {
///         if cents > self.due_cents {
///             return Err("that is more than is due");
///         }
///         self.due_cents -= cents;
///         Ok(OrderPaid { cents })
///     }
/// }
///
/// async fn place_and_pay(outbox: &Outbox) -> Result<(), Box<dyn std::error::Error>> {
///     let mut uow = outbox.begin().await?;
///     let mut order: LoadedOrder = uow.create(Order::place(7, 900)).await?;
///     order.pay(900)?;
///     uow.save(&mut order).await?;
///     uow.commit().await?;
///     Ok(())
/// }
///
/// # fn main() {
/// // On the model itself, a command is a plain method that needs no database.
/// let (mut order, _created) = Order::place(7, 900);
/// assert!(order.pay(1000).is_err());
/// # }
/// ```
///
/// The macro generates `Loaded<Name>`, which a unit of work returns. It dereferences to the
/// aggregate, and has a method for each command that records the events returned.
///
/// A command takes `&mut self` or `&self`, and returns [`Events`](crate::Events), bare or in a
/// `Result`. One with no `self` is a constructor, and returns `(Self, events)`, bare or in a
/// `Result`. Returning another aggregate's event is a compile error.
///
/// | `#[aggregate(..)]` | Meaning | Default |
/// |---|---|---|
/// | `name = "Order"` | The aggregate type of its events. It cannot be `Model`. | The name after `impl` |
/// | `version = revision` | The model's integer field that every save raises | `version` |
/// | `model = orders::Model` | The model that stores a type of your own. Implement `TryFrom<Model>` or `From<Model>` for the type, and `From<&Type>` or `From<Type>` for the model. | The type itself |
/// | `children = [lines, taxes]` | Fields that are a `Vec` of another table's model, whose entity `belongs_to` this one. They load and save with the aggregate. | None |
/// | `events = LedgerEvent` | Makes it event-sourced, from this event or set | |
/// | `crate = path` | Where this crate is, if it was renamed | `::outbox_core` |
///
/// # Event sourcing
///
/// With `events = ..` the aggregate has no table. Its state starts as `Default`, and only the `#[apply]`
/// method changes it. Commands take `&self`, and the first event holds the id.
///
/// ```
/// # use outbox_core::{DomainEvent, aggregate};
/// # use {schemars::JsonSchema, serde::{Deserialize, Serialize}};
/// #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// struct LedgerPosted { #[event(key)] id: i64, cents: i64 }
///
/// #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
/// struct Ledger { id: i64, balance: i64 }
///
/// #[aggregate(events = LedgerPosted)]
/// impl Ledger {
///     #[command]
///     fn open(id: i64) -> (Self, LedgerPosted) {
///         (Self::default(), LedgerPosted { id, cents: 0 })
///     }
///
///     #[command]
///     fn post(&self, cents: i64) -> LedgerPosted {
///         LedgerPosted { id: self.id, cents }
///     }
///
///     #[apply]
///     fn apply(&mut self, event: &LedgerPosted) {
///         (self.id, self.balance) = (event.id, self.balance + event.cents);
///     }
/// }
/// # fn main() {}
/// ```
#[cfg(feature = "orm")]
pub use outbox_macros::aggregate;
/// Makes an `async fn` a handler, which [`handlers_in!`](crate::handlers_in) finds.
///
/// ```
/// use outbox_core::{HandlerError, Metadata, State, UnitOfWork, event_handler};
/// # use outbox_core::DomainEvent;
/// # use schemars::JsonSchema;
/// # use serde::{Deserialize, Serialize};
/// # #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// # struct OrderCreated { sku: String }
/// # #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
/// # struct StockReserved { #[event(key)] sku: String, order: String, depot: String }
///
/// #[derive(Clone)]
/// struct Depot(String);
///
/// #[event_handler(name = "reserve_stock")]
/// async fn reserve_stock(
///     event: OrderCreated,
///     uow: &mut UnitOfWork,
///     meta: &Metadata,
///     State(depot): State<Depot>,
/// ) -> Result<(), HandlerError> {
///     let order = meta.aggregate_id().to_string();
///     uow.emit(StockReserved { sku: event.sku, order, depot: depot.0 })?;
///     Ok(())
/// }
/// ```
///
/// The first argument is an event or a set, by value. The others are optional, in any order:
///
/// | Argument | Gives |
/// |---|---|
/// | `&mut UnitOfWork` or `&UnitOfWork` | The transaction that already holds the inbox row |
/// | `&Metadata` | The event's ids, time and headers |
/// | `State<T>` | A clone of the `T` that the consumer was given; one argument for each type |
///
/// It returns `Result<(), E>`, where `E` is [`HandlerError`](crate::HandlerError) or converts to
/// it. Its future must be `Send`. The function can still be called as it is written.
///
/// | `#[event_handler(..)]` | Meaning | Default |
/// |---|---|---|
/// | `name = "reserve_stock"` | Its identity in the inbox. Under a new name, an event that is delivered again runs again. | The function's name |
/// | `batch = 500` | It takes a [`Batch`](crate::Batch) of up to this many waiting events, and at most 1,000 | One event |
/// | `transaction = "late"` | Its transaction begins at its first statement or at the commit, so a slow call before that holds no connection | It begins before the handler |
/// | `concurrency = 200` | The most calls of this handler at once in one instance, up to 1,000 | The group's |
/// | `crate = path` | Where this crate is, if it was renamed | `::outbox_core` |
#[cfg(feature = "orm")]
pub use outbox_macros::event_handler;
