//! The aggregate that the writers change, and its events.

use outbox_core::{DomainEvent, aggregate};
use schemars::JsonSchema;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

/// The accounts from this id on are those whose handlers hang.
pub const KEYS: i64 = 200;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "accounts")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub entries: i64,
    pub version: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub account: i64,
    pub number: i64,
    pub memo: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct AccountCredited(pub Line);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct AccountDebited(pub Line);

#[derive(DomainEvent)]
pub enum Change {
    Credited(AccountCredited),
    Debited(AccountDebited),
}

/// The events whose number is a multiple of this are debits.
pub const DEBIT_EVERY: i64 = 5;

pub type Account = Model;

#[aggregate]
impl Account {
    #[command]
    pub fn book(&mut self, memo: String) -> Change {
        self.entries += 1;
        let line = Line {
            account: self.id,
            number: self.entries,
            memo,
        };
        match line.number % DEBIT_EVERY {
            0 => Change::Debited(AccountDebited(line)),
            _ => Change::Credited(AccountCredited(line)),
        }
    }
}
