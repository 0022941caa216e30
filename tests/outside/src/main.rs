use outbox_core::{HandlerError, Metadata, Outbox, State, UnitOfWork};
use outbox_core::{aggregate, event_handler, handlers_in};
use outbox_runtime::{Broker, Consumer, Relay};
use sea_orm::ConnectionTrait;
use shop_events::{ItemAdded, OrderCreated, OrderPaid};
use uuid::Uuid;

mod orders {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub version: i64,
        pub due_cents: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub type Order = orders::Model;
type Depot = tokio::sync::mpsc::Sender<String>;

#[derive(Debug, thiserror::Error)]
#[error("more than is due")]
pub struct OrderError;

#[aggregate]
impl Order {
    #[command]
    pub fn place(id: Uuid, total_cents: i64) -> Result<(Self, OrderCreated), OrderError> {
        let order = Self {
            id,
            version: 0,
            due_cents: total_cents,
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
        if cents > self.due_cents {
            return Err(OrderError);
        }
        self.due_cents -= cents;
        Ok(OrderPaid { cents })
    }
}

#[event_handler(name = "reserve_stock")]
async fn reserve_stock(
    event: OrderCreated,
    uow: &mut UnitOfWork,
    meta: &Metadata,
    State(depot): State<Depot>,
) -> Result<(), HandlerError> {
    let order = uow.load::<Order>(event.order_id).await?;
    depot
        .send(format!(
            "{}: {} of {} due",
            meta.event_type(),
            order.due_cents,
            event.total_cents
        ))
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = sea_orm::Database::connect(std::env::var("DATABASE_URL")?).await?;
    db.execute_unprepared(
        "CREATE TABLE orders (id BLOB PRIMARY KEY, version BIGINT, due_cents BIGINT)",
    )
    .await?;
    let outbox = Outbox::new(db);
    outbox.migrate().await?;

    let (id, sku) = (Uuid::from_u128(7), "lamp".to_owned());
    let mut uow = outbox.begin().await?;
    let mut order = uow.create(Order::place(id, 900)?).await?;
    order.pay(900)?;
    uow.save(&mut order).await?;
    uow.emit(ItemAdded { order_id: id, sku })?;
    uow.commit().await?;

    let (depot, mut reserved) = tokio::sync::mpsc::channel::<String>(1);
    let broker = Broker::connect("local:").await?;
    let consumer = Consumer::builder("inventory", &outbox, &broker)
        .handlers(handlers_in!(crate))
        .state(depot)
        .start()
        .await?;
    let relay = Relay::builder(&outbox, &broker).start().await?;
    println!("{}", reserved.recv().await.ok_or("no event")?);
    relay.shutdown().await?;
    consumer.shutdown().await?;
    print!(
        "{}",
        include_str!(concat!(env!("OUT_DIR"), "/order.item_added.v2.json"))
    );
    Ok(())
}
