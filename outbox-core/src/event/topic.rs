//! The one rule that turns names into a topic.

use heck::ToSnakeCase;

/// RabbitMQ's exchange, unless another is named.
pub const DEFAULT_EXCHANGE: &str = "outbox.events";

/// The topic of an event: `<aggregate>.<rest of the name>` in snake case.
///
/// The rule is the same for derived events and for rows that other programs insert.
///
/// ```
/// use outbox_core::topic_for;
///
/// assert_eq!(topic_for("Order", "OrderCreated"), "order.created");
/// assert_eq!(topic_for("Order", "ItemAdded"), "order.item_added");
/// assert_eq!(topic_for("purchase_order", "purchase_order.sent"), "purchase_order.sent");
/// ```
pub fn topic_for(aggregate_type: &str, event_type: &str) -> String {
    let aggregate = aggregate_type.to_snake_case();
    let event = event_type.to_snake_case();
    let rest = event
        .strip_prefix(&aggregate)
        .and_then(|rest| rest.strip_prefix('_'))
        .unwrap_or(&event);
    format!("{aggregate}.{rest}")
}

/// Whether two spellings are one name: another program's `order_created` is our `OrderCreated`.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    one == other || one.to_snake_case() == other.to_snake_case()
}
