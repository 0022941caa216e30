//! Each order's way through the services, one row per event.

#![allow(missing_docs, reason = "SeaORM generates items without docs")]

use outbox_core::{DomainEvent, HandlerError, Metadata, UnitOfWork, event_handler};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use shop_events::{
    OrderCancelled, OrderConfirmed, OrderCreated, OrderShipped, ReservationMade,
    ReservationRefused, ShipmentDispatched,
};

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "steps")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub order_id: Uuid,
    #[sea_orm(primary_key, auto_increment = false)]
    pub event_id: Uuid,
    /// The event whose handler recorded this one.
    pub caused_by: Option<String>,
    pub service: String,
    pub event_type: String,
    pub detail: String,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

/// A set: one handler takes any of these.
#[derive(DomainEvent)]
enum Progress {
    Created(OrderCreated),
    Reserved(ReservationMade),
    Refused(ReservationRefused),
    Confirmed(OrderConfirmed),
    Cancelled(OrderCancelled),
    Dispatched(ShipmentDispatched),
    Shipped(OrderShipped),
}

#[event_handler(name = "record_step")]
async fn record_step(
    event: Progress,
    uow: &UnitOfWork,
    meta: &Metadata,
) -> Result<(), HandlerError> {
    let is_last = matches!(event, Progress::Cancelled(_) | Progress::Shipped(_));
    let (order_id, detail) = match event {
        Progress::Created(event) => {
            let lines = event
                .lines
                .iter()
                .map(|line| format!("{} x {}", line.quantity, line.sku));
            (event.order_id, Vec::from_iter(lines).join(", "))
        }
        Progress::Reserved(event) => (event.order_id, String::new()),
        Progress::Refused(event) => (event.order_id, event.sku),
        Progress::Confirmed(event) => (event.order_id, String::new()),
        Progress::Cancelled(event) => (event.order_id, event.reason),
        Progress::Dispatched(event) => (event.order_id, event.tracking),
        Progress::Shipped(event) => (event.order_id, String::new()),
    };
    let step = ActiveModel {
        order_id: Set(order_id),
        event_id: Set(meta.event_id()),
        caused_by: Set(meta.causation_id().map(str::to_owned)),
        service: Set(meta.source().to_owned()),
        event_type: Set(meta.event_type().to_owned()),
        detail: Set(detail),
        is_last: Set(is_last),
    };
    step.insert(uow).await?;
    Ok(())
}

/// An order's steps so far, each caused by the one before it.
///
/// Only events of one key arrive in order, and these have three keys. So a step may be stored
/// before its cause, and is left out until that arrives.
pub async fn way_of(db: &impl ConnectionTrait, order_id: Uuid) -> Result<Vec<Model>, DbErr> {
    let mut steps = Entity::find()
        .filter(Column::OrderId.eq(order_id))
        .all(db)
        .await?;
    let (mut way, mut cause) = (Vec::new(), None);
    while let Some(index) = steps.iter().position(|step| step.caused_by == cause) {
        let step = steps.swap_remove(index);
        cause = Some(step.event_id.to_string());
        way.push(step);
    }
    Ok(way)
}
