//! How a service tests its commands, its handlers and its contract. None of it needs a server.

use outbox_core::testing::{TestOutbox, created, given};
use sea_orm::EntityTrait;
use shop_events::*;
use shop_inventory::stock;
use shop_orders::{Order, OrderError, Status};
use shop_shipping::Carrier;
use uuid::Uuid;

const ID: Uuid = Uuid::from_u128(7);

fn lamps(quantity: u16) -> Vec<Line> {
    vec![Line::new(quantity, "lamp")]
}

#[test]
fn an_order_is_confirmed_once() {
    let customer = || "Ada".to_owned();
    let placed = created(Order::place(ID, "Ada", lamps(2)).unwrap()).then(OrderCreated {
        order_id: ID,
        customer: customer(),
        lines: lamps(2),
    });
    let confirmed = given(placed).when(Order::confirm).then(OrderConfirmed {
        order_id: ID,
        customer: customer(),
    });
    given(confirmed)
        .when(Order::confirm)
        .then_fails(OrderError::WrongStatus {
            found: Status::Confirmed,
            needed: Status::Placed,
        });
}

async fn inventory_with_lamps(count: i64) -> TestOutbox {
    let kit = TestOutbox::new().await.handlers(shop_inventory::handlers());
    kit.create_table(stock::Entity).await;
    shop_inventory::set_stock(kit.outbox().db(), "lamp", count)
        .await
        .unwrap();
    kit
}

async fn lamps_left(kit: &TestOutbox) -> i64 {
    let row = stock::Entity::find_by_id("lamp").one(kit.outbox().db());
    row.await.unwrap().unwrap().available
}

#[tokio::test]
async fn an_order_is_shipped_once_though_every_event_comes_twice() {
    let carrier = Carrier::default();
    let mut kit = inventory_with_lamps(5)
        .await
        .handlers(shop_orders::handlers())
        .handlers(shop_shipping::handlers())
        .state(carrier.clone())
        .deliver_twice();
    shop_orders::create_tables(kit.outbox().db()).await.unwrap();
    shop_shipping::create_tables(kit.outbox().db())
        .await
        .unwrap();

    shop_orders::place(kit.outbox(), ID, "Ada", lamps(2))
        .await
        .unwrap();
    kit.run().await;

    assert_eq!(kit.recorded::<OrderShipped>().await.len(), 1);
    assert_eq!((lamps_left(&kit).await, carrier.parcels()), (3, 1));
}

#[tokio::test]
async fn version_1_of_an_order_still_reserves_stock() {
    let mut kit = inventory_with_lamps(5).await;
    let old = |quantity| OrderCreatedV1 {
        order_id: ID,
        customer: "Ada".into(),
        sku: "lamp".into(),
        quantity,
    };

    kit.deliver(old(4)).await;
    kit.assert_recorded(ReservationMade { order_id: ID }).await;
    kit.deliver(old(2)).await;
    kit.assert_recorded(ReservationRefused {
        order_id: ID,
        sku: "lamp".into(),
    })
    .await;
    assert_eq!(lamps_left(&kit).await, 1);
}

#[test]
fn what_the_build_wrote_breaks_no_released_schema() {
    let report = outbox_core::contract::check("schemas", env!("OUT_DIR")).unwrap();
    assert!(report.is_compatible(), "{report}");
}

#[test]
fn the_released_schemas_are_current() {
    outbox_core::events_in!(shop_events).assert_matches("schemas");
}
