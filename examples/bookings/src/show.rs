//! A read model: the seats that are taken for each show.

use outbox_core::{DomainEvent, HandlerError, UnitOfWork, event_handler};
use sea_orm::IntoActiveModel;
use sea_orm::entity::prelude::*;
use sea_orm::prelude::Expr;
use sea_orm::sea_query::{ExprTrait, OnConflict};

use crate::booking::{BookingCancelled, BookingMade};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, DeriveEntityModel)]
#[sea_orm(table_name = "shows")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub seats_taken: i32,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(DomainEvent)]
enum BookingChange {
    Made(BookingMade),
    Cancelled(BookingCancelled),
}

#[event_handler(name = "count_seats")]
async fn count_seats(change: BookingChange, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    let (name, seats_taken) = match change {
        BookingChange::Made(made) => (made.show, made.seats),
        BookingChange::Cancelled(cancelled) => (cancelled.show, -cancelled.seats),
    };
    // One statement, because two bookings of one show are two keys and may run at once.
    let sum = Expr::col((Entity, Column::SeatsTaken)).add(seats_taken);
    let mut or_add = OnConflict::column(Column::Name);
    or_add.value(Column::SeatsTaken, sum);
    let insert = Entity::insert(Model { name, seats_taken }.into_active_model());
    insert.on_conflict(or_add).exec(uow).await?;
    Ok(())
}
