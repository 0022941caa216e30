//! The loaded type and its commands.

use outbox_core::{Aggregate, DomainEvent, aggregate};
use outbox_tests::{TestDb, local_tests};
use schemars::JsonSchema;
use sea_orm::IdenStatic;
use serde::{Deserialize, Serialize};

use super::{sqlite_outbox, stored};

mod orders {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub due: i64,
        #[sea_orm(column_name = "rev")]
        pub row_version: i32,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

async fn create_orders(db: &TestDb) {
    db.execute("CREATE TABLE orders (id BIGINT PRIMARY KEY, due BIGINT, rev INT)")
        .await;
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderPaid(i64);

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct OrderNoted(String);

#[derive(DomainEvent)]
enum OrderChange {
    Paid(OrderPaid),
    Noted(OrderNoted),
}

type Order = orders::Model;
type Decided<T> = Result<T, &'static str>;

#[aggregate(version = row_version)]
impl Order {
    #[command]
    fn place(id: i64, due: i64) -> Decided<(Self, OrderNoted)> {
        let row_version = 0;
        Ok((
            Self {
                id,
                due,
                row_version,
            },
            OrderNoted("new".into()),
        ))
    }

    #[command]
    fn pay(&mut self, cents: i64) -> Decided<OrderPaid> {
        self.due -= cents;
        if self.due < 0 {
            return Err("too much");
        }
        Ok(OrderPaid(cents))
    }

    #[command]
    fn r#type(&self, note: impl Into<String>) -> OrderNoted {
        OrderNoted(note.into())
    }

    #[command]
    fn pay_twice(&mut self, (first, second): (i64, i64), mut state: i64) -> Vec<OrderChange> {
        state += first + second;
        self.due -= state;
        let note = OrderChange::Noted(OrderNoted(format!("{state} in all")));
        vec![OrderChange::Paid(OrderPaid(first)), note]
    }

    #[command]
    fn compare<'a>(&self, other: &Self, why: &'a str) -> Result<Option<OrderNoted>, &'a str> {
        if self.id == other.id {
            return Err(why);
        }
        Ok((self.due == other.due).then(|| OrderNoted("the same".into())))
    }

    #[command]
    fn pay_text<N: std::str::FromStr + Into<i64>>(
        &mut self,
        #[cfg(any())] absent: Missing,
        text: &str,
    ) -> Result<(OrderPaid, OrderNoted), N::Err> {
        let cents = text.parse::<N>()?.into();
        self.due -= cents;
        Ok((OrderPaid(cents), OrderNoted(text.into())))
    }

    #[command]
    #[cfg(any())]
    fn absent(&mut self) -> Missing {}

    fn is_settled(&self) -> bool {
        self.due == 0
    }
}

/// Holds no version, is not `Debug`, and refuses some rows.
#[derive(Clone)]
struct Debt {
    id: i64,
    due: u16,
}

impl TryFrom<orders::Model> for Debt {
    type Error = std::num::TryFromIntError;

    fn try_from(row: orders::Model) -> Result<Self, Self::Error> {
        let (id, due) = (row.id, row.due.try_into()?);
        Ok(Self { id, due })
    }
}

impl From<&Debt> for orders::Model {
    fn from(debt: &Debt) -> Self {
        let (id, due, row_version) = (debt.id, debt.due.into(), 0);
        Self {
            id,
            due,
            row_version,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "bad_debt")]
struct Forgiven;

#[aggregate(name = "bad_debt", model = orders::Model, version = "row_version")]
impl Debt {
    #[command]
    fn forgive(&mut self) -> Forgiven {
        self.due = 0;
        Forgiven
    }
}

#[test]
fn the_name_and_the_version_column_come_from_the_block() {
    assert_eq!((Order::NAME, Debt::NAME), ("Order", "bad_debt"));
    assert_eq!(Order::version_column().as_str(), "rev");
}

#[test]
fn a_command_is_still_a_plain_method() {
    let (mut order, _) = Order::place(7, 900).unwrap();
    assert_eq!(order.pay(900), Ok(OrderPaid(900)));
    assert!(order.is_settled());
}

local_tests!(
    commands_of_every_shape_record_their_events_in_order,
    a_failed_command_changes_and_records_nothing,
    a_type_of_your_own_is_stored_through_its_model,
);

async fn commands_of_every_shape_record_their_events_in_order() {
    let (db, outbox) = sqlite_outbox().await;
    create_orders(&db).await;
    let mut uow = outbox.begin().await.unwrap();
    let mut order: LoadedOrder = uow.create(Order::place(7, 100).unwrap()).await.unwrap();
    let (other, _) = Order::place(8, 0).unwrap();

    assert_eq!(order.pay(10), Ok(OrderPaid(10)));
    order.r#type("typed");
    assert_eq!(order.compare(&other, "itself"), Ok(None));
    order.pay_twice((20, 30), 1);
    order.pay_text::<u8>("39").unwrap();
    order.compare(&other, "itself").unwrap();
    assert!(order.is_settled());
    uow.save(&mut order).await.unwrap();
    uow.commit().await.unwrap();

    assert_eq!(db.scalar::<i64>("SELECT due FROM orders").await, 0);
    assert_eq!(
        stored(&db).await,
        [
            r#"Order 7 OrderNoted "new""#,
            "Order 7 OrderPaid 10",
            r#"Order 7 OrderNoted "typed""#,
            "Order 7 OrderPaid 20",
            r#"Order 7 OrderNoted "51 in all""#,
            "Order 7 OrderPaid 39",
            r#"Order 7 OrderNoted "39""#,
            r#"Order 7 OrderNoted "the same""#,
        ]
    );
}

async fn a_failed_command_changes_and_records_nothing() {
    let (db, outbox) = sqlite_outbox().await;
    create_orders(&db).await;
    db.execute("INSERT INTO orders VALUES (7, 100, 4)").await;
    let mut uow = outbox.begin().await.unwrap();
    let mut order = uow.load::<Order>(7).await.unwrap();

    assert_eq!(order.pay(101), Err("too much"));

    assert_eq!(
        format!("{order:?}"),
        "Model { id: 7, due: 100, row_version: 4 }"
    );
    uow.save(&mut order).await.unwrap();
    uow.commit().await.unwrap();
    assert_eq!(db.count("outbox_events").await, 0);
}

async fn a_type_of_your_own_is_stored_through_its_model() {
    let (db, outbox) = sqlite_outbox().await;
    create_orders(&db).await;
    db.execute("INSERT INTO orders VALUES (7, 100, 4), (8, -1, 1)")
        .await;
    let mut uow = outbox.begin().await.unwrap();
    let mut debt: LoadedBadDebt = uow.load::<Debt>(7).await.unwrap();

    debt.forgive();
    uow.save(&mut debt).await.unwrap();
    uow.commit().await.unwrap();

    assert_eq!(
        db.count("orders WHERE id = 7 AND due = 0 AND rev = 5")
            .await,
        1
    );
    assert_eq!(stored(&db).await, ["bad_debt 7 Forgiven null"]);
    let uow = outbox.begin().await.unwrap();
    let refusal = uow.load::<Debt>(8).await.err().unwrap();
    assert!(
        format!("{refusal:?}").contains("TryFromIntError"),
        "{refusal:?}"
    );
}
