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
/// assert_eq!(OrderCreated::topic(), "order.created");
/// assert_eq!(ItemAdded::topic(), "order.item_added");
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
