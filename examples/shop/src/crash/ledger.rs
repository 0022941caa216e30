//! The consumer's effect: a row each time that it applies an event.

use sea_orm::entity::prelude::*;
use sea_orm::{NotSet, Schema, Set};
use shop_events::OrderCreated;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "ledger")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub order_id: Uuid,
    pub customer: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub async fn create_table(db: &DatabaseConnection) -> Result<(), DbErr> {
    let mut table = Schema::new(db.get_database_backend()).create_table_from_entity(Entity);
    db.execute(table.if_not_exists()).await.map(drop)
}

pub async fn book(db: &impl ConnectionTrait, event: &OrderCreated) -> Result<(), DbErr> {
    let entry = ActiveModel {
        id: NotSet,
        order_id: Set(event.order_id),
        customer: Set(event.customer.clone()),
    };
    entry.insert(db).await.map(drop)
}

/// The order of each entry.
pub async fn order_ids(db: &DatabaseConnection, customer: &str) -> Result<Vec<Uuid>, DbErr> {
    let entries = Entity::find()
        .filter(Column::Customer.eq(customer))
        .all(db)
        .await?;
    Ok(entries.iter().map(|entry| entry.order_id).collect())
}
