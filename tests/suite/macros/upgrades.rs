//! Old versions on their way to a handler that takes the newest.

use outbox_core::{DecodeError, DomainEvent, Incoming};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arriving;

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "OrderPaid", version = 2)]
struct V2(String);

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "OrderPaid", version = 3, upgrades = V2)]
struct V3(i64);

/// There was never a version 4.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 5, upgrades = V3)]
struct OrderPaid {
    cents: i64,
}

impl TryFrom<V2> for V3 {
    type Error = std::num::ParseIntError;

    fn try_from(old: V2) -> Result<Self, Self::Error> {
        old.0.parse().map(Self)
    }
}

impl From<V3> for OrderPaid {
    fn from(euros: V3) -> Self {
        let cents = euros.0 * 100;
        Self { cents }
    }
}

fn read<E: Incoming>(version: u32, payload: &str) -> Result<E, DecodeError> {
    let meta = arriving("OrderPaid", version);
    E::decode(&meta.raw_event(payload.as_bytes())).unwrap()
}

#[test]
fn every_version_in_the_chain_becomes_the_newest() {
    for (version, payload) in [(2, r#""9""#), (3, "9"), (5, r#"{"cents":900}"#)] {
        let paid: OrderPaid = read(version, payload).unwrap();
        assert_eq!(paid, OrderPaid { cents: 900 });
    }
}

#[test]
fn a_version_before_the_chain_or_in_a_gap_has_no_upgrade() {
    for version in [1, 4] {
        let error = read::<OrderPaid>(version, "9").unwrap_err();
        assert!(
            matches!(error, DecodeError::NoUpgrade { found, .. } if found == version),
            "{error}"
        );
    }
}

#[test]
fn only_a_version_above_the_newest_is_too_new() {
    let error = read::<OrderPaid>(6, "9").unwrap_err();
    assert!(
        matches!(error, DecodeError::TooNew { known: 5, .. }),
        "{error}"
    );
}

#[test]
fn a_step_that_refuses_gives_its_reason() {
    let error = read::<OrderPaid>(2, r#""nine""#).unwrap_err().to_string();
    assert!(error.contains("from version 2 to 3"), "{error}");
    assert!(error.contains("invalid digit"), "{error}");
}

#[test]
fn a_set_of_two_versions_gives_the_one_that_fits() {
    #[derive(Debug, PartialEq, DomainEvent)]
    enum Either {
        Old(V2),
        New(OrderPaid),
    }

    assert_eq!(read(2, r#""9""#).ok(), Some(Either::Old(V2("9".into()))));
    assert_eq!(
        read(3, "9").ok(),
        Some(Either::New(OrderPaid { cents: 900 }))
    );
    let refusal = |version| read::<Either>(version, "9").unwrap_err();
    assert!(matches!(refusal(4), DecodeError::NoUpgrade { .. }));
    assert!(matches!(refusal(6), DecodeError::TooNew { .. }));
}

#[test]
fn a_generic_event_upgrades_from_a_generic_one() {
    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    #[event(name = "OrderPaid")]
    struct Old<A, B>(A, B);

    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    #[event(upgrades = Old<A, bool>, name = "OrderPaid", version = 2)]
    struct New<A>(A);

    impl<A> From<Old<A, bool>> for New<A> {
        fn from(old: Old<A, bool>) -> Self {
            Self(old.0)
        }
    }

    assert_eq!(read::<New<u8>>(1, "[9,true]").unwrap().0, 9);
}
