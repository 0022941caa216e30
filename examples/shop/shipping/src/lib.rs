//! Hands confirmed orders to a carrier, which is outside the database and its transactions.

mod carrier;
pub mod shipment;

pub use carrier::Carrier;
use outbox_core::{
    HandlerError, Handlers, Metadata, State, UnitOfWork, event_handler, handlers_in,
};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, Schema};
pub use shipment::Shipment;
use shop_events::OrderConfirmed;

#[event_handler(name = "ship_order")]
async fn ship_order(
    event: OrderConfirmed,
    uow: &mut UnitOfWork,
    meta: &Metadata,
    State(carrier): State<Carrier>,
) -> Result<(), HandlerError> {
    // No rollback undoes this call, so after a crash it is made again. The event's id is the same
    // each time, and lets the carrier see that.
    let tracking = carrier.book(meta.event_id()).await;
    uow.create(Shipment::dispatch(event.order_id, event.customer, tracking))
        .await?;
    Ok(())
}

/// The service's handlers. They need a [`Carrier`] as state.
pub fn handlers() -> Handlers {
    handlers_in!(crate)
}

/// Stands in for the service's own migrations.
pub async fn create_tables(db: &DatabaseConnection) -> Result<(), DbErr> {
    let mut table =
        Schema::new(db.get_database_backend()).create_table_from_entity(shipment::Entity);
    db.execute(table.if_not_exists()).await.map(drop)
}
