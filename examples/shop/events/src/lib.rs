//! The events that the shop's services share, and nothing else of each other.
//!
//! Doc comments become the descriptions in `../schemas`.

use outbox_core::DomainEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Some units of one product.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    /// The product.
    pub sku: String,
    /// How many.
    pub quantity: u16,
}

impl Line {
    /// So many of this product.
    pub fn new(quantity: u16, sku: impl Into<String>) -> Self {
        let sku = sku.into();
        Self { sku, quantity }
    }
}

/// A customer placed an order.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 2, upgrades = OrderCreatedV1)]
pub struct OrderCreated {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
    /// Who placed it.
    pub customer: String,
    /// What it holds.
    pub lines: Vec<Line>,
}

/// A customer placed an order for a single product.
// Nothing sends it any more. It stays for as long as a queue or an archive may hold one.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "OrderCreated")]
pub struct OrderCreatedV1 {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
    /// Who placed it.
    pub customer: String,
    /// The product.
    pub sku: String,
    /// How many.
    pub quantity: u16,
}

impl From<OrderCreatedV1> for OrderCreated {
    fn from(old: OrderCreatedV1) -> Self {
        Self {
            order_id: old.order_id,
            customer: old.customer,
            lines: vec![Line::new(old.quantity, old.sku)],
        }
    }
}

/// An order has its stock, and can be shipped.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderConfirmed {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
    /// Who gets it.
    pub customer: String,
}

/// An order will not be shipped.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderCancelled {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
    /// Why not.
    pub reason: String,
}

/// An order is on its way to the customer.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderShipped {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
}

/// All of an order's products are set aside.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct ReservationMade {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
}

/// A product is short, so nothing is set aside for the order.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct ReservationRefused {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
    /// The product that is short.
    pub sku: String,
}

/// An order's parcel was handed to a carrier.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct ShipmentDispatched {
    /// The order.
    #[event(key)]
    pub order_id: Uuid,
    /// The carrier's number for the parcel.
    pub tracking: String,
}
