//! The aggregate: a SeaORM model with a version, and the commands that change it.

#![allow(missing_docs, reason = "SeaORM generates items without docs")]

use outbox_core::aggregate;
use sea_orm::entity::prelude::*;
use shop_events::{Line, OrderCancelled, OrderConfirmed, OrderCreated, OrderShipped};

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "orders")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub customer: String,
    pub status: Status,
    pub version: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum Status {
    Placed,
    Confirmed,
    Shipped,
    Cancelled,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    #[error("an order needs at least one line, and at least one unit on each")]
    Empty,
    #[error("the order is {found:?}, and must be {needed:?}")]
    WrongStatus { found: Status, needed: Status },
}

pub type Order = Model;

#[aggregate]
impl Order {
    #[command]
    pub fn place(
        id: Uuid,
        customer: &str,
        lines: Vec<Line>,
    ) -> Result<(Self, OrderCreated), OrderError> {
        if lines.is_empty() || lines.iter().any(|line| line.quantity == 0) {
            return Err(OrderError::Empty);
        }
        let order = Self {
            id,
            customer: customer.to_owned(),
            status: Status::Placed,
            version: 1,
        };
        let created = OrderCreated {
            order_id: id,
            customer: customer.to_owned(),
            lines,
        };
        Ok((order, created))
    }

    #[command]
    pub fn confirm(&mut self) -> Result<OrderConfirmed, OrderError> {
        self.advance(Status::Placed, Status::Confirmed)?;
        Ok(OrderConfirmed {
            order_id: self.id,
            customer: self.customer.clone(),
        })
    }

    #[command]
    pub fn cancel(&mut self, reason: String) -> Result<OrderCancelled, OrderError> {
        self.advance(Status::Placed, Status::Cancelled)?;
        Ok(OrderCancelled {
            order_id: self.id,
            reason,
        })
    }

    #[command]
    pub fn mark_shipped(&mut self) -> Result<OrderShipped, OrderError> {
        self.advance(Status::Confirmed, Status::Shipped)?;
        Ok(OrderShipped { order_id: self.id })
    }

    fn advance(&mut self, needed: Status, next: Status) -> Result<(), OrderError> {
        let found = self.status;
        if found != needed {
            return Err(OrderError::WrongStatus { found, needed });
        }
        self.status = next;
        Ok(())
    }
}
