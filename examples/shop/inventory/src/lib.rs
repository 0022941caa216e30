//! Sets stock aside for orders. It has no aggregate: plain SeaORM queries, and `emit` for its events.

pub mod stock;

use outbox_core::{HandlerError, Handlers, UnitOfWork, event_handler, handlers_in};
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, EntityTrait, QueryFilter, Schema, Set};
use shop_events::{Line, OrderCreated, ReservationMade, ReservationRefused};
use stock::Column::{Available, Sku};

/// Subtracting twice would be wrong. The inbox row in `uow` is what rules that out.
#[event_handler(name = "reserve_stock")]
async fn reserve_stock(event: OrderCreated, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    let (order_id, mut lines) = (event.order_id, event.lines);
    // Orders are handled side by side. Locking rows in one order keeps them from deadlocking.
    lines.sort_by(|a, b| a.sku.cmp(&b.sku));

    let all_lines = uow.savepoint().await?;
    for line in lines {
        if !take(&all_lines, &line).await? {
            all_lines.rollback().await?;
            let sku = line.sku;
            return Ok(uow.emit(ReservationRefused { order_id, sku })?);
        }
    }
    all_lines.commit().await?;
    Ok(uow.emit(ReservationMade { order_id })?)
}

/// Whether there was enough to take.
async fn take(db: &impl ConnectionTrait, line: &Line) -> Result<bool, DbErr> {
    let quantity = i64::from(line.quantity);
    let update = stock::Entity::update_many()
        .col_expr(Available, Expr::col(Available).sub(quantity))
        .filter(Expr::col(Sku).eq(&line.sku))
        .filter(Expr::col(Available).gte(quantity));
    Ok(update.exec(db).await?.rows_affected == 1)
}

/// Sets how many units of a product are free.
pub async fn set_stock(db: &impl ConnectionTrait, sku: &str, available: i64) -> Result<(), DbErr> {
    let row = stock::ActiveModel {
        sku: Set(sku.to_owned()),
        available: Set(available),
    };
    let overwrite = OnConflict::column(Sku).update_column(Available).to_owned();
    let insert = stock::Entity::insert(row).on_conflict(overwrite);
    insert.exec_without_returning(db).await.map(drop)
}

/// The service's handlers.
pub fn handlers() -> Handlers {
    handlers_in!(crate)
}

/// Stands in for the service's own migrations.
pub async fn create_tables(db: &DatabaseConnection) -> Result<(), DbErr> {
    let mut table = Schema::new(db.get_database_backend()).create_table_from_entity(stock::Entity);
    db.execute(table.if_not_exists()).await.map(drop)
}
