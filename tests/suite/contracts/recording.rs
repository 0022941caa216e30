//! A value that would not come back is refused when it is recorded.

use std::collections::BTreeMap;

use outbox_core::{AggregateId, DomainEvent, Error, KeyedEvent, Outbox};
use outbox_tests::{Engine, TestDb, local_tests};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Payload;
use super::types::{Field, Flat, Formula};

local_tests!(
    a_value_that_would_not_come_back_is_refused_by_its_fields_name,
    nulls_that_come_back_are_recorded,
);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
struct Weighed<T>(T);

impl<T: Payload> DomainEvent for Weighed<T> {
    const AGGREGATE_TYPE: &'static str = "Order";
    const EVENT_TYPE: &'static str = "OrderWeighed";

    fn key(&self) -> Option<Result<AggregateId, Error>> {
        Some(AggregateId::of(&7))
    }
}

impl<T: Payload> KeyedEvent for Weighed<T> {}

fn field<T>(value: T) -> Weighed<Field<T>> {
    Weighed(Field { value })
}

async fn outbox() -> (TestDb, Outbox) {
    let db = TestDb::new(Engine::Sqlite).await;
    let outbox = Outbox::new(db.connect().await);
    outbox.migrate().await.unwrap();
    (db, outbox)
}

async fn a_value_that_would_not_come_back_is_refused_by_its_fields_name() {
    let (_db, outbox) = outbox().await;
    let mut uow = outbox.begin().await.unwrap();
    let sum = Formula::Sum(vec![Formula::Zero, Formula::Number(f64::NEG_INFINITY)]);
    let flattened = Flat {
        id: 1,
        rest: BTreeMap::from([("net".to_owned(), Some(f32::NAN))]),
    };
    let deep = (0..200).fold(Formula::Zero, |inner, _| Formula::Negated(Box::new(inner)));

    for (outcome, expected) in [
        (uow.emit(field(f64::NAN)), "the field `value` is NaN"),
        (
            uow.emit(field(Some(f64::INFINITY))),
            "the field `value` is inf",
        ),
        (
            uow.emit(field(sum)),
            "the field `value.Sum[1].Number` is -inf",
        ),
        (uow.emit(Weighed(flattened)), "the field `net` is NaN"),
        (uow.emit(Weighed(f32::NAN)), "its value is NaN"),
        (
            uow.emit(field(vec![None, Some(None::<u8>)])),
            "the field `value[1]` is a `Some`",
        ),
        (
            uow.emit(field(Some(serde_json::Value::Null))),
            "the field `value` is a `Some`",
        ),
        (
            uow.emit(field(BTreeMap::from([((1, 2), 3)]))),
            "value: key must be a string",
        ),
        (
            uow.emit(field(Flat {
                id: 1,
                rest: Field { value: u128::MAX },
            })),
            "would not read back: value",
        ),
        (
            uow.emit(field(deep)),
            "would not read back: value.Negated.Negated",
        ),
    ] {
        let error = outcome.expect_err(expected);
        assert!(
            matches!(
                error,
                Error::Unserializable {
                    event_type: "OrderWeighed",
                    ..
                }
            ),
            "{error}"
        );
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(uow.event_ids().is_empty());
}

async fn nulls_that_come_back_are_recorded() {
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Patch {
        #[serde(
            default,
            skip_serializing_if = "Option::is_none",
            deserialize_with = "present"
        )]
        note: Option<Option<String>>,
    }
    fn present<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Option<String>>, D::Error> {
        Deserialize::deserialize(json).map(Some)
    }

    let (db, outbox) = outbox().await;
    let mut uow = outbox.begin().await.unwrap();
    uow.emit(field((None::<f64>, Some(1.5), "null".to_owned(), ())))
        .unwrap();
    uow.emit(Weighed(Patch { note: Some(None) })).unwrap();
    uow.commit().await.unwrap();
    let stored: Vec<String> = db
        .column("SELECT payload FROM outbox_events ORDER BY id")
        .await;
    assert_eq!(
        stored,
        [r#"{"value":[null,1.5,"null",null]}"#, r#"{"note":null}"#]
    );
}
