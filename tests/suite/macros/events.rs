//! Names, topics, keys and sets.

use outbox_core::{DomainEvent, Events, Incoming};
use outbox_tests::local_tests;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{sqlite_outbox, stored};

macro_rules! events {
    ($($item:item)*) => {
        $(#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)] $item)*
    };
}

events! {
    struct OrderCreated;

    struct SKURetired;

    #[event(aggregate = "Order")]
    #[event(version = 3)]
    struct ItemAdded {
        #[event(key)]
        order_id: u64,
    }

    #[event(aggregate = "PurchaseOrder")]
    struct PurchaseOrderSent;

    #[event(name = "InvoiceSent", topic = "invoice.mail.sent",)]
    struct Renamed(bool, #[event(key)] String);

    struct r#MatchWon {
        #[event(key)]
        r#type: String,
        #[cfg(any())]
        #[event(key)]
        absent: Missing,
        #[cfg_attr(all(), event(key))]
        round: u8,
    }

    struct SettingChanged<Id, Value = bool>
    where
        Id: Clone,
    {
        #[event(key)]
        id: Id,
        value: Value,
    }
}

#[derive(DomainEvent)]
enum OrderChange {
    Created(OrderCreated),
    #[cfg(any())]
    Absent(Missing),
    Item(ItemAdded),
}

#[derive(DomainEvent)]
enum OrderOr<Other> {
    Order(OrderChange),
    Other(Other),
}

fn names<E: DomainEvent>() -> String {
    let (aggregate, event, version) = (E::AGGREGATE_TYPE, E::EVENT_TYPE, E::VERSION);
    format!(
        "{aggregate} {event} {} v{version}",
        outbox_core::EventInfo::of::<E>().topic()
    )
}

#[test]
fn a_two_word_name_gives_the_aggregate_as_it_is_spelled() {
    assert_eq!(
        names::<OrderCreated>(),
        "Order OrderCreated order.created v1"
    );
    assert_eq!(names::<SKURetired>(), "SKU SKURetired sku.retired v1");
    assert_eq!(names::<MatchWon>(), "Match MatchWon match.won v1");
}

#[test]
fn options_override_the_names_and_the_version() {
    assert_eq!(names::<ItemAdded>(), "Order ItemAdded order.item_added v3");
    assert_eq!(
        names::<Renamed>(),
        "Invoice InvoiceSent invoice.mail.sent v1"
    );
    assert_eq!(
        names::<PurchaseOrderSent>(),
        "PurchaseOrder PurchaseOrderSent purchase_order.sent v1"
    );
}

#[test]
fn an_event_with_no_key_field_has_no_key() {
    assert!(OrderCreated.key().is_none());
}

#[test]
fn a_set_accepts_the_events_of_the_sets_inside_it() {
    let accepted = OrderOr::<SKURetired>::accepts();
    let topics: Vec<_> = accepted.iter().map(|info| info.topic()).collect();
    assert_eq!(topics, ["order.created", "order.item_added", "sku.retired"]);
}

#[test]
fn a_set_belongs_to_an_aggregate_only_if_all_of_its_events_do() {
    assert!(OrderOr::<ItemAdded>::OWNER.is_only("Order"));
    assert!(!OrderOr::<SKURetired>::OWNER.is_only("Order"));
    assert!(!OrderOr::<SKURetired>::OWNER.is_only("SKU"));
}

local_tests!(key_fields_give_the_id_in_their_order);

async fn key_fields_give_the_id_in_their_order() {
    let (db, outbox) = sqlite_outbox().await;
    let mut uow = outbox.begin().await.unwrap();
    uow.emit(ItemAdded { order_id: 7 }).unwrap();
    uow.emit(Renamed(true, "a/b".into())).unwrap();
    let (r#type, round) = ("a/b".into(), 2);
    uow.emit(MatchWon { r#type, round }).unwrap();
    uow.emit(SettingChanged { id: 'x', value: 1 }).unwrap();
    uow.commit().await.unwrap();

    assert_eq!(
        stored(&db).await,
        [
            r#"Order 7 ItemAdded {"order_id":7}"#,
            r#"Invoice a/b InvoiceSent [true,"a/b"]"#,
            r#"Match a%2Fb/2 MatchWon {"type":"a/b","round":2}"#,
            r#"Setting x SettingChanged {"id":"x","value":1}"#,
        ]
    );
}
