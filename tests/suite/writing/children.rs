//! Child rows, which load and save with their aggregate.

use outbox_core::{DomainEvent, Error, aggregate};
use outbox_tests::{Engine, engine_tests};
use schemars::JsonSchema;
use sea_orm::ConnectionTrait;
use serde::{Deserialize, Serialize};

use super::{Bank, assert_refused};

engine_tests!(
    children_are_created_loaded_changed_and_deleted_with_their_aggregate,
    a_stale_copy_leaves_the_children_alone,
    another_aggregates_child_cannot_be_taken,
);
engine_tests!([Postgres, Mysql]: a_load_never_mixes_two_versions);

mod carts {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "carts")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub cents: i64,
        pub version: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// A generated id, and a column with another name.
mod items {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "items")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        #[sea_orm(column_name = "cart")]
        pub cart_id: i64,
        pub cents: i64,
    }

    impl Related<super::carts::Entity> for Entity {
        fn to() -> RelationDef {
            Entity::belongs_to(super::carts::Entity)
                .from(Column::CartId)
                .to(super::carts::Column::Id)
                .into()
        }
    }

    impl ActiveModelBehavior for ActiveModel {}
}

/// The parent's id is a part of the key.
mod coupons {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "coupons")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub cart_id: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub code: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {
        #[sea_orm(
            belongs_to = "super::carts::Entity",
            from = "Column::CartId",
            to = "super::carts::Column::Id"
        )]
        Cart,
    }

    impl Related<super::carts::Entity> for Entity {
        fn to() -> RelationDef {
            Relation::Cart.def()
        }
    }

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct CartChanged(Vec<i64>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Cart {
    id: i64,
    cents: i64,
    items: Vec<items::Model>,
    coupons: Vec<coupons::Model>,
}

impl From<carts::Model> for Cart {
    fn from(row: carts::Model) -> Self {
        Self {
            id: row.id,
            cents: row.cents,
            ..Self::default()
        }
    }
}

impl From<&Cart> for carts::Model {
    fn from(cart: &Cart) -> Self {
        Self {
            id: cart.id,
            cents: cart.cents,
            version: 0,
        }
    }
}

#[aggregate(model = carts::Model, children = [items, coupons])]
impl Cart {
    #[command]
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> CartChanged {
        change(self);
        self.cents = self.items.iter().map(|item| item.cents).sum();
        self.changed()
    }

    fn changed(&self) -> CartChanged {
        CartChanged(self.items.iter().map(|item| item.id).collect())
    }
}

fn item(cents: i64) -> items::Model {
    items::Model {
        id: 0,
        cart_id: 0,
        cents,
    }
}

fn coupon(code: &str) -> coupons::Model {
    coupons::Model {
        cart_id: 0,
        code: code.into(),
    }
}

/// Carts 1 and 2, each with items of 1, 2 and 3 cents and a coupon.
async fn shop(engine: Engine) -> Bank {
    let bank = Bank::new(engine).await;
    bank.create_table(carts::Entity).await;
    bank.create_table(items::Entity).await;
    bank.create_table(coupons::Entity).await;
    for _ in 0..2 {
        let draft = Cart {
            id: 0,
            cents: 6,
            items: vec![item(1), item(2), item(3)],
            coupons: vec![coupon("a")],
        };
        let mut uow = bank.begin().await;
        uow.create_with(draft, Cart::changed).await.unwrap();
        uow.commit().await.unwrap();
    }
    bank
}

async fn prices(bank: &Bank) -> Vec<i64> {
    bank.column("SELECT cart * 100 + cents FROM items ORDER BY id")
        .await
}

async fn children_are_created_loaded_changed_and_deleted_with_their_aggregate(engine: Engine) {
    let bank = shop(engine).await;
    assert_eq!(bank.events().await, ["1@1 [1,2,3]", "2@1 [4,5,6]"]);

    let mut uow = bank.begin().await;
    let mut cart = uow.load::<Cart>(1).await.unwrap();
    cart.change(|cart| {
        cart.items.remove(0);
        cart.items[0].cents = 20;
        cart.items.extend([item(4), item(5)]);
        cart.coupons.push(coupon("b"));
    });
    uow.save(&mut cart).await.unwrap();
    // The copy knows the new rows' ids.
    cart.change(|cart| cart.items[3].cents = 50);
    uow.save(&mut cart).await.unwrap();
    assert_eq!(*uow.load::<Cart>(1).await.unwrap(), *cart);
    uow.commit().await.unwrap();
    assert_eq!(prices(&bank).await, [120, 103, 201, 202, 203, 104, 150]);
    assert_eq!(bank.count("coupons WHERE cart_id = 1").await, 2);

    let mut uow = bank.begin().await;
    let cart = uow.load::<Cart>(1).await.unwrap();
    uow.delete(cart).await.unwrap();
    uow.commit().await.unwrap();
    assert_eq!(
        (prices(&bank).await, bank.count("coupons").await),
        (vec![201, 202, 203], 1)
    );
}

async fn a_stale_copy_leaves_the_children_alone(engine: Engine) {
    let bank = shop(engine).await;
    let mut uow = bank.begin().await;
    let (mut saved, deleted) = (
        uow.load::<Cart>(1).await.unwrap(),
        uow.load::<Cart>(1).await.unwrap(),
    );
    uow.execute_unprepared("UPDATE carts SET version = 2")
        .await
        .unwrap();

    saved.change(|cart| cart.items.clear());
    assert!(matches!(
        uow.save(&mut saved).await,
        Err(Error::Conflict { .. })
    ));
    assert!(matches!(
        uow.delete(deleted).await,
        Err(Error::Conflict { .. })
    ));
    uow.abandon(saved);
    uow.commit().await.unwrap();

    assert_eq!(prices(&bank).await, [101, 102, 103, 201, 202, 203]);
}

async fn another_aggregates_child_cannot_be_taken(engine: Engine) {
    let bank = shop(engine).await;
    for id in [4, 1] {
        let mut uow = bank.begin().await;
        let mut cart = uow.load::<Cart>(1).await.unwrap();
        cart.change(|cart| cart.items.push(items::Model { id, ..item(9) }));
        assert!(matches!(uow.save(&mut cart).await, Err(Error::Database(_))));
        uow.abandon(cart);
        assert_refused(uow.commit().await, "earlier failure");
    }
    assert_eq!(prices(&bank).await, [101, 102, 103, 201, 202, 203]);
}

async fn a_load_never_mixes_two_versions(engine: Engine) {
    let bank = shop(engine).await;
    let raise = async || {
        let raise = |cart: &mut Cart| cart.change(|cart| cart.items[0].cents += 1);
        bank.outbox.execute(1, raise).await.unwrap();
    };
    let assert_whole = |cart: &Cart| {
        assert_eq!(
            cart.cents,
            cart.items.iter().map(|item| item.cents).sum::<i64>()
        )
    };

    // On MySQL, the lock sees a newer row than the transaction's snapshot has.
    let mut uow = bank.begin().await;
    uow.load::<Cart>(2).await.unwrap();
    raise().await;
    let mut cart = uow.load_for_update::<Cart>(1).await.unwrap();
    assert_whole(&cart);
    cart.change(|cart| cart.items.push(item(20)));
    uow.save(&mut cart).await.unwrap();
    assert_eq!(*uow.load::<Cart>(1).await.unwrap(), *cart);
    uow.rollback().await.unwrap();

    let read = async {
        loop {
            assert_whole(&bank.begin().await.load::<Cart>(1).await.unwrap());
        }
    };
    let write = async {
        for _ in 0..60 {
            raise().await;
        }
    };
    tokio::select! {
        () = read => {}
        () = write => {}
    }
}
