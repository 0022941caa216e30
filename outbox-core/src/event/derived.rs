//! What `#[derive(DomainEvent)]` calls, so that its expansion stays small and its errors clear.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{
    AggregateId, DecodeError, DomainEvent, EventInfo, Events, Incoming, Owner, RawEvent, Recorder,
};
use crate::Error;

/// What [`DomainEvent::key`] returns.
pub type Key = Option<Result<AggregateId, Error>>;

/// What [`Incoming::decode`] returns.
pub type Decoded<T> = Option<Result<T, DecodeError>>;

/// All that [`DomainEvent`] asks of a type, as one bound.
pub trait Payload: Serialize + DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: Serialize + DeserializeOwned + JsonSchema + Send + 'static> Payload for T {}

/// `==` for constants.
pub const fn same_text(one: &'static str, other: &str) -> bool {
    Owner::named(one).is_only(other)
}

/// The typed step from one version to a later one.
#[diagnostic::on_unimplemented(
    message = "there is no step from `{Old}` to `{Self}`",
    label = "the upgrade needs a conversion from this type",
    note = "implement `From<{Old}>` for `{Self}`, or `TryFrom<{Old}>` with an error that is `Display`"
)]
pub trait UpgradeFrom<Old>: Sized {
    /// Converts, or says why not.
    fn step(old: Old) -> Result<Self, String>;
}

#[diagnostic::do_not_recommend]
impl<Old, New: TryFrom<Old, Error: Display>> UpgradeFrom<Old> for New {
    fn step(old: Old) -> Result<Self, String> {
        Self::try_from(old).map_err(|error| error.to_string())
    }
}

/// Reads a payload as `Old`, through its own upgrades, and takes the step to `New`.
pub fn upgrade<Old, New>(raw: &RawEvent<'_>) -> Result<New, DecodeError>
where
    Old: DomainEvent,
    New: DomainEvent + UpgradeFrom<Old>,
{
    // A version between the two is too new for `Old`, but it is not one that a deploy will bring.
    if raw.version > Old::VERSION {
        return Err(DecodeError::no_upgrade::<New>(raw));
    }
    New::step(raw.read()?).map_err(|reason| {
        let (from, to) = (Old::VERSION, New::VERSION);
        DecodeError::malformed::<New>(format!(
            "the upgrade from version {from} to {to} refused it: {reason}"
        ))
    })
}

/// What a variant of a set can wrap.
#[diagnostic::on_unimplemented(
    message = "a set cannot hold `{Self}`",
    label = "not an event or a set",
    note = "each variant wraps one type that derives `DomainEvent`"
)]
pub trait Member: Sized {
    /// As [`Events::OWNER`].
    const OWNER: Owner;

    /// As [`Events::record`].
    fn record(&self, recorder: &mut Recorder);

    /// As [`Incoming::accepts`].
    fn accepts() -> Vec<EventInfo>;

    /// As [`Incoming::decode`], into a variant.
    fn decode<Set>(raw: &RawEvent<'_>, variant: fn(Self) -> Set) -> Decoded<Set>;
}

#[diagnostic::do_not_recommend]
impl<M: Events + Incoming> Member for M {
    const OWNER: Owner = <M as Events>::OWNER;

    fn record(&self, recorder: &mut Recorder) {
        Events::record(self, recorder);
    }

    fn accepts() -> Vec<EventInfo> {
        <M as Incoming>::accepts()
    }

    fn decode<Set>(raw: &RawEvent<'_>, variant: fn(Self) -> Set) -> Decoded<Set> {
        Some(<M as Incoming>::decode(raw)?.map(variant))
    }
}

/// Reads the event as the first variant that knows its version: a set may hold several versions.
pub fn decode_set<Set>(
    raw: &RawEvent<'_>,
    variants: &[fn(&RawEvent<'_>) -> Decoded<Set>],
) -> Decoded<Set> {
    let mut refusal = None;
    for decoded in variants.iter().filter_map(|decode| decode(raw)) {
        match decoded {
            // It is too new only if it is too new for every variant.
            Err(DecodeError::TooNew { .. }) => refusal = refusal.or(Some(decoded)),
            Err(DecodeError::NoUpgrade { .. }) => refusal = Some(decoded),
            _ => return Some(decoded),
        }
    }
    refusal
}
