//! The aggregate: one parcel for each order.

#![allow(missing_docs, reason = "SeaORM generates items without docs")]

use outbox_core::aggregate;
use sea_orm::entity::prelude::*;
use shop_events::ShipmentDispatched;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "shipments")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub order_id: Uuid,
    pub recipient: String,
    pub tracking: String,
    pub version: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub type Shipment = Model;

#[aggregate]
impl Shipment {
    #[command]
    pub fn dispatch(
        order_id: Uuid,
        recipient: String,
        tracking: String,
    ) -> (Self, ShipmentDispatched) {
        let shipment = Self {
            order_id,
            recipient,
            tracking: tracking.clone(),
            version: 1,
        };
        (shipment, ShipmentDispatched { order_id, tracking })
    }
}
