//! The aggregate: a SeaORM model with a version, its commands and their events.

use outbox_core::{DomainEvent, aggregate};
use schemars::JsonSchema;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, DeriveEntityModel)]
#[sea_orm(table_name = "bookings")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub show: String,
    pub seats: i32,
    pub cancelled: bool,
    pub version: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct BookingMade {
    pub show: String,
    pub seats: i32,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct BookingCancelled {
    pub show: String,
    pub seats: i32,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("a booking is for 1 to 10 seats")]
    Seats,
    #[error("a show's name has 1 to 100 letters, digits and dashes")]
    Show,
    #[error("the booking is cancelled already")]
    Cancelled,
}

pub type Booking = Model;

#[aggregate]
impl Booking {
    /// A booking whose id the database has yet to choose.
    pub fn draft(show: String, seats: i32) -> Result<Self, Refusal> {
        if !(1..=10).contains(&seats) {
            return Err(Refusal::Seats);
        }
        let plain = show.chars().all(|c| c.is_alphanumeric() || c == '-');
        if !plain || !(1..=100).contains(&show.chars().count()) {
            return Err(Refusal::Show);
        }
        Ok(Self {
            id: 0,
            show,
            seats,
            cancelled: false,
            version: 0,
        })
    }

    pub fn made(&self) -> BookingMade {
        BookingMade {
            show: self.show.clone(),
            seats: self.seats,
        }
    }

    #[command]
    pub fn cancel(&mut self) -> Result<BookingCancelled, Refusal> {
        if std::mem::replace(&mut self.cancelled, true) {
            return Err(Refusal::Cancelled);
        }
        Ok(BookingCancelled {
            show: self.show.clone(),
            seats: self.seats,
        })
    }
}
