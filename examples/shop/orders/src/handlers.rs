//! What the other services' events mean for an order.
//!
//! `?` retries the event. An order in the wrong status stays so, which makes that failure permanent.

use outbox_core::{HandlerError, UnitOfWork, event_handler};
use shop_events::{ReservationMade, ReservationRefused, ShipmentDispatched};

use crate::Order;

#[event_handler(name = "confirm_order")]
async fn confirm(event: ReservationMade, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    let mut order = uow.load::<Order>(event.order_id).await?;
    order.confirm().map_err(HandlerError::permanent)?;
    Ok(uow.save(&mut order).await?)
}

#[event_handler(name = "cancel_order")]
async fn cancel(event: ReservationRefused, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    let mut order = uow.load::<Order>(event.order_id).await?;
    let reason = format!("{} is out of stock", event.sku);
    order.cancel(reason).map_err(HandlerError::permanent)?;
    Ok(uow.save(&mut order).await?)
}

#[event_handler(name = "mark_order_shipped")]
async fn mark_shipped(event: ShipmentDispatched, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    let mut order = uow.load::<Order>(event.order_id).await?;
    order.mark_shipped().map_err(HandlerError::permanent)?;
    Ok(uow.save(&mut order).await?)
}
