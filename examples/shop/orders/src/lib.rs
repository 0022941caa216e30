//! Takes orders, and follows each until it is shipped or cancelled.

mod handlers;
pub mod order;

pub use order::{Order, OrderError, Status};
use outbox_core::{Handlers, Outbox, handlers_in};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, Schema};
use shop_events::Line;
use uuid::Uuid;

/// Why an order was not placed.
#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    /// The order itself is wrong.
    #[error(transparent)]
    Refused(#[from] OrderError),
    /// It could not be stored.
    #[error(transparent)]
    Outbox(#[from] outbox_core::Error),
}

/// Stores an order and its `OrderCreated`: both or neither.
pub async fn place(
    outbox: &Outbox,
    id: Uuid,
    customer: &str,
    lines: Vec<Line>,
) -> Result<(), PlaceError> {
    let mut uow = outbox.begin().await?;
    // Every event that follows from this one carries it too, in whichever service.
    uow.set_correlation_id(id.to_string())?;
    uow.create(Order::place(id, customer, lines)?).await?;
    Ok(uow.commit().await?)
}

/// The service's handlers.
pub fn handlers() -> Handlers {
    handlers_in!(crate)
}

/// Stands in for the service's own migrations.
pub async fn create_tables(db: &DatabaseConnection) -> Result<(), DbErr> {
    let mut table = Schema::new(db.get_database_backend()).create_table_from_entity(order::Entity);
    db.execute(table.if_not_exists()).await.map(drop)
}
