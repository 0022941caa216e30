//! How many units of each product were ever ordered.

#![allow(missing_docs, reason = "SeaORM generates items without docs")]

use outbox_core::{HandlerError, UnitOfWork, event_handler};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use sea_orm::sea_query::{ExprTrait, OnConflict};
use shop_events::OrderCreated;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "demand")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub sku: String,
    pub units: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[event_handler(name = "count_demand")]
async fn count_demand(mut event: OrderCreated, uow: &UnitOfWork) -> Result<(), HandlerError> {
    // Locking rows in one order avoids deadlocks.
    event.lines.sort_by(|a, b| a.sku.cmp(&b.sku));
    for line in event.lines {
        let units = i64::from(line.quantity);
        let row = ActiveModel {
            sku: Set(line.sku),
            units: Set(units),
        };
        let add = OnConflict::column(Column::Sku)
            .value(Column::Units, Expr::col((Entity, Column::Units)).add(units))
            .to_owned();
        Entity::insert(row)
            .on_conflict(add)
            .exec_without_returning(uow)
            .await?;
    }
    Ok(())
}
