use outbox_core::DomainEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Doc comments become the schema's descriptions.
#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderCreated {
    pub order_id: Uuid,
    pub total_cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Order", version = 2)]
pub struct ItemAdded {
    #[event(key)]
    pub order_id: Uuid,
    pub sku: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderPaid {
    pub cents: i64,
}

#[derive(DomainEvent)]
pub enum OrderChange {
    Item(ItemAdded),
    Paid(OrderPaid),
}
