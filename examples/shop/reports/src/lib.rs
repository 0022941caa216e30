//! Read models: tables that are made from the other services' events alone. It sends no events.

pub mod demand;
pub mod step;

use outbox_core::{Handlers, handlers_in};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, Schema};

/// The service's handlers.
pub fn handlers() -> Handlers {
    handlers_in!(crate)
}

/// Stands in for the service's own migrations.
pub async fn create_tables(db: &DatabaseConnection) -> Result<(), DbErr> {
    let schema = Schema::new(db.get_database_backend());
    db.execute(
        schema
            .create_table_from_entity(demand::Entity)
            .if_not_exists(),
    )
    .await?;
    db.execute(
        schema
            .create_table_from_entity(step::Entity)
            .if_not_exists(),
    )
    .await?;
    Ok(())
}
