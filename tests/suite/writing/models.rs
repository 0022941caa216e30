//! The aggregates and events of these tests.

use outbox_core::{DomainEvent, aggregate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub mod accounts {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "accounts")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub owner: String,
        pub balance: i64,
        pub version: i32,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct AccountOpened(pub String);

/// The new balance.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct AccountChanged(pub i64);

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct AccountNoted(#[event(key)] pub i64, pub String);

pub type Account = accounts::Model;

#[aggregate]
impl Account {
    #[command]
    pub fn open(id: i64, owner: &str) -> (Self, AccountOpened) {
        let account = Self {
            id,
            owner: owner.into(),
            balance: 0,
            version: 0,
        };
        (account, AccountOpened(owner.into()))
    }

    #[command]
    pub fn deposit(&mut self, cents: i64) -> AccountChanged {
        self.balance += cents;
        AccountChanged(self.balance)
    }

    #[command]
    pub fn withdraw(&mut self, cents: i64) -> Result<AccountChanged, &'static str> {
        self.balance -= cents;
        if self.balance < 0 {
            return Err("overdrawn");
        }
        Ok(AccountChanged(self.balance))
    }

    /// Changes anything, and records anything.
    #[command]
    pub fn apply<E: outbox_core::Events>(&mut self, change: fn(&mut Self), events: E) -> E {
        change(self);
        events
    }
}

/// A generated id, hooks and a relation.
pub mod tickets {
    use sea_orm::Set;
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "tickets")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub title: String,
        pub version: i64,
        #[sea_orm(has_many)]
        pub comments: HasMany<super::comments::Entity>,
    }

    async fn audit(db: &impl ConnectionTrait, step: &str) -> Result<(), DbErr> {
        let sql = format!("INSERT INTO audit (step) VALUES ('{step}')");
        db.execute_unprepared(&sql).await.map(drop)
    }

    #[async_trait::async_trait]
    impl ActiveModelBehavior for ActiveModel {
        async fn before_save<C: ConnectionTrait>(mut self, _: &C, _: bool) -> Result<Self, DbErr> {
            self.title = Set(self.title.as_ref().trim().into());
            Ok(self)
        }

        async fn after_save<C: ConnectionTrait>(
            model: Model,
            db: &C,
            insert: bool,
        ) -> Result<Model, DbErr> {
            if model.title.is_empty() {
                return Err(DbErr::Custom("a ticket needs a title".into()));
            }
            audit(db, if insert { "inserted" } else { "updated" }).await?;
            Ok(model)
        }

        async fn before_delete<C: ConnectionTrait>(self, db: &C) -> Result<Self, DbErr> {
            audit(db, "deleting").await.map(|()| self)
        }

        async fn after_delete<C: ConnectionTrait>(self, db: &C) -> Result<Self, DbErr> {
            audit(db, "deleted").await.map(|()| self)
        }
    }
}

pub mod comments {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "comments")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        #[sea_orm(unique)]
        pub body: String,
        pub ticket_id: i64,
        #[sea_orm(belongs_to, from = "ticket_id", to = "id")]
        pub ticket: BelongsTo<super::tickets::Entity>,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct TicketTitled(#[event(key)] pub i64);

pub type Ticket = tickets::Model;

#[aggregate]
impl Ticket {
    pub fn draft(id: i64, title: &str) -> Self {
        let (title, version) = (title.into(), 0);
        Self { id, title, version }
    }

    #[command]
    pub fn retitle(&mut self, title: &str) -> TicketTitled {
        self.title = title.into();
        TicketTitled(self.id)
    }
}

/// A composite key, and a narrow version.
pub mod seats {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "seats")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub concert: Uuid,
        #[sea_orm(primary_key, auto_increment = false)]
        pub place: String,
        pub taken: bool,
        pub version: i16,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct SeatTaken(#[event(key)] pub Uuid, #[event(key)] pub String);

pub type Seat = seats::Model;

#[aggregate]
impl Seat {
    #[command]
    pub fn offer(concert: Uuid, place: &str) -> (Self, ()) {
        let seat = Self {
            concert,
            place: place.into(),
            taken: false,
            version: 0,
        };
        (seat, ())
    }

    #[command]
    pub fn take(&mut self) -> SeatTaken {
        self.taken = true;
        SeatTaken(self.concert, self.place.clone())
    }
}
