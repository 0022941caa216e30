//! What the manual's snippets take for granted. `build.rs` puts each snippet in a function that has it.

#![allow(missing_docs, reason = "these are props")]

pub use outbox_core::testing::*;
pub use outbox_core::{
    DomainEvent, Error, HandlerError, Metadata, Migrations, Outbox, State, UnitOfWork, aggregate,
    event_handler, events_in, handlers_in,
};
pub use schemars::JsonSchema;
pub use sea_orm::{ActiveModelTrait, ConnectionTrait};
pub use serde::{Deserialize, Serialize};
pub use uuid::Uuid;

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/snippets.rs"));

/// A model with no commands, in the crate that calls this, so that a snippet can give it some.
#[macro_export]
macro_rules! models {
    () => {
        pub mod orders {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            #[sea_orm(table_name = "orders")]
            pub struct Model {
                #[sea_orm(primary_key, auto_increment = false)]
                pub id: Uuid,
                pub due_cents: i64,
                pub version: i64,
            }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

/// Another crate's models.
pub mod entity {
    models!();
}

/// The child rows of any parent.
pub mod lines {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "lines")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub invoice_id: i64,
        pub cents: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl<Parent: EntityTrait> Related<Parent> for Entity {
        fn to() -> RelationDef {
            unreachable!("snippets are only compiled")
        }
    }

    impl ActiveModelBehavior for ActiveModel {}
}

/// Another crate's events.
pub mod shop_events {}

pub struct Given {
    pub db: sea_orm::DatabaseConnection,
    pub outbox: Outbox,
    pub broker: outbox_runtime::Broker,
    pub relay: outbox_runtime::Relay,
    pub group: outbox_runtime::ConsumerBuilder,
    pub uow: UnitOfWork,
    pub id: Uuid,
    pub receipt: entity::orders::ActiveModel,
    pub tag: entity::orders::ActiveModel,
    pub options: sea_orm::ConnectOptions,
    pub token: &'static str,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderCreated {
    pub order_id: Uuid,
    pub total_cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderPaid {
    pub cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Order")]
pub struct ItemAdded {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Invoice")]
pub struct ChargeDue {
    #[event(key)]
    pub invoice: Uuid,
    pub cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Invoice")]
pub struct Charged {
    #[event(key)]
    pub invoice: Uuid,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OrderError {
    #[error("that is more than is due")]
    MoreThanDue,
}

pub type Order = entity::orders::Model;

#[aggregate]
impl Order {
    #[command]
    pub fn place(id: Uuid, total_cents: i64) -> Result<(Self, OrderCreated), OrderError> {
        let order = Self {
            id,
            due_cents: total_cents,
            version: 1,
        };
        Ok((
            order,
            OrderCreated {
                order_id: id,
                total_cents,
            },
        ))
    }

    #[command]
    pub fn pay(&mut self, cents: i64) -> Result<OrderPaid, OrderError> {
        self.due_cents -= cents;
        Ok(OrderPaid { cents })
    }
}

#[derive(Clone)]
pub struct Depot;

impl Depot {
    pub async fn reserve(&self, _order: Uuid) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct Gateway;

impl Gateway {
    pub async fn charge(&self, _cents: i64, _idempotency_key: Uuid) -> std::io::Result<()> {
        Ok(())
    }
}
