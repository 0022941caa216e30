//! What the compile-fail cases share, so that each holds little more than its mistake.

#![allow(missing_docs)]

pub use outbox_core::{DomainEvent, HandlerError, Metadata, State, UnitOfWork};
pub use outbox_core::{aggregate, event_handler, handlers_in};
pub use schemars::JsonSchema;
pub use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderPaid;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct StockReserved;

/// Declares a SeaORM model of the case's own, with an id and these fields.
#[macro_export]
macro_rules! model {
    ($($fields:tt)*) => {
        use sea_orm::entity::prelude::*;

        #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
        #[sea_orm(table_name = "orders")]
        pub struct Model {
            #[sea_orm(primary_key)]
            pub id: i64,
            $($fields)*
        }

        #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
        pub enum Relation {}

        impl ActiveModelBehavior for ActiveModel {}
    };
}

pub mod orders {
    model!(pub version: i64);
}
