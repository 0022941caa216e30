//! Fields of an aggregate that its row does not hold.

use outbox_core::aggregate;
use outbox_tests::{Engine, TestDb, engine_tests};
use sea_orm::{ConnectionTrait, Schema};

engine_tests!(create_and_save_leave_unstored_fields_alone);

mod carts {
    use sea_orm::Set;
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "carts")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub owner: String,
        pub version: i32,
        #[sea_orm(ignore)]
        pub notes: Vec<String>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    #[async_trait::async_trait]
    impl ActiveModelBehavior for ActiveModel {
        async fn before_save<C: ConnectionTrait>(mut self, _: &C, _: bool) -> Result<Self, DbErr> {
            self.owner = Set(self.owner.as_ref().trim().into());
            Ok(self)
        }
    }
}

fn row(id: i64, owner: &str, version: i32) -> carts::Model {
    let (owner, notes) = (owner.into(), Vec::new());
    carts::Model {
        id,
        owner,
        version,
        notes,
    }
}

#[aggregate(name = "Row")]
impl carts::Model {
    #[command]
    fn note(&mut self, text: &str) {
        self.notes.push(text.into());
    }
}

/// It holds all that the database or a hook can change.
#[derive(Clone)]
struct Cart {
    id: i64,
    owner: String,
    version: i32,
    items: Vec<&'static str>,
}

impl From<carts::Model> for Cart {
    fn from(row: carts::Model) -> Self {
        Self {
            id: row.id,
            owner: row.owner,
            version: row.version,
            items: Vec::new(),
        }
    }
}

impl From<&Cart> for carts::Model {
    fn from(cart: &Cart) -> Self {
        row(cart.id, &cart.owner, 0)
    }
}

#[aggregate(model = carts::Model)]
impl Cart {
    fn draft(owner: &str) -> Self {
        Self {
            id: 0,
            owner: owner.into(),
            version: 0,
            items: vec!["lamp"],
        }
    }

    #[command]
    fn add(&mut self, item: &'static str) {
        self.items.push(item);
    }
}

/// Its block does not show its fields.
#[derive(Clone)]
struct Basket(i64, Vec<&'static str>);

impl From<carts::Model> for Basket {
    fn from(row: carts::Model) -> Self {
        Self(row.id, Vec::new())
    }
}

impl From<&Basket> for carts::Model {
    fn from(basket: &Basket) -> Self {
        row(basket.0, "nobody", 0)
    }
}

#[aggregate(model = carts::Model)]
impl Basket {
    #[command]
    fn add(&mut self, item: &'static str) {
        self.1.push(item);
    }
}

async fn create_and_save_leave_unstored_fields_alone(engine: Engine) {
    let db = TestDb::new(engine).await;
    let outbox = crate::writing::open(db.url(), 1).await;
    let table =
        Schema::new(outbox.db().get_database_backend()).create_table_from_entity(carts::Entity);
    outbox.db().execute(&table).await.unwrap();
    let mut uow = outbox.begin().await.unwrap();

    let sees_both = |cart: &Cart| assert_eq!((cart.id, cart.items.len()), (1, 1));
    let mut cart = uow
        .create_with(Cart::draft(" ada "), sees_both)
        .await
        .unwrap();
    cart.add("desk");
    uow.save(&mut cart).await.unwrap();
    assert_eq!((cart.id, &*cart.owner, cart.version), (1, "ada", 2));
    assert_eq!(cart.items, ["lamp", "desk"]);

    let mut basket = uow.create((Basket(7, vec!["lamp"]), ())).await.unwrap();
    basket.add("desk");
    uow.save(&mut basket).await.unwrap();
    assert_eq!(basket.1, ["lamp", "desk"]);

    let mut model = uow.create((row(8, " bob ", 0), ())).await.unwrap();
    model.note("urgent");
    uow.save(&mut model).await.unwrap();
    assert_eq!((&*model.owner, model.version), ("bob", 2));
    assert_eq!(model.notes, ["urgent"]);
}
