//! What a command returns to send an event later, or to call that off.

use std::marker::PhantomData;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::encode::{Action, Due, Encoded};
use super::{DomainEvent, EventInfo, Events, Owner, Recorder};
use crate::Error;

/// The end of the year 9999, in microseconds since 1970. Not every database has later times.
const LAST_TIME: i64 = 253_402_300_800_000_000 - 1;

/// When a scheduled event goes: a `Duration` from the commit, or a `DateTime<Utc>`. Both go by the
/// database's clock. A time in the past means at once, and one after the year 9999 is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct When(Due);

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self(Due::After(delay))
    }
}

impl From<DateTime<Utc>> for When {
    fn from(time: DateTime<Utc>) -> Self {
        let rest = i64::from(!time.timestamp_subsec_nanos().is_multiple_of(1000));
        Self(Due::At((time.timestamp_micros() + rest).max(0)))
    }
}

/// An event that goes later. A command returns it as it returns an event.
///
/// The aggregate and the name identify it, so it replaces an earlier one of that name.
///
/// ```
/// use std::time::Duration;
/// use outbox_core::{Schedule, Unschedule};
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent)]
/// # struct InvoiceOverdue;
/// # struct Invoice;
///
/// impl Invoice {
///     fn send(&self) -> Schedule<InvoiceOverdue> {
///         Schedule::new("dunning", InvoiceOverdue, Duration::from_secs(3 * 86400))
///     }
///
///     fn pay(&self) -> Unschedule<InvoiceOverdue> {
///         Unschedule::new("dunning")
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule<E> {
    name: String,
    event: E,
    when: When,
}

impl<E: DomainEvent> Schedule<E> {
    /// The name has 1 to 255 bytes. The aggregate's next `save` refuses a bad name or time.
    pub fn new(name: impl Into<String>, event: E, when: impl Into<When>) -> Self {
        Self {
            name: name.into(),
            event,
            when: when.into(),
        }
    }

    pub(crate) fn encode(&self) -> Result<Encoded, Error> {
        let (name, When(due)) = (checked(&self.name)?, self.when);
        let time = match due {
            Due::After(delay) => {
                delay.as_micros().cast_signed() + i128::from(Utc::now().timestamp_micros())
            }
            Due::At(time) => time.into(),
        };
        if time > LAST_TIME.into() {
            let what = format!("the time of the scheduled event {name:?}");
            return Err(Error::invalid(what, "it is after the year 9999"));
        }
        Ok(Encoded {
            action: Action::Schedule { name, due },
            ..Encoded::one(&self.event)?
        })
    }
}

impl<E: DomainEvent> Events for Schedule<E> {
    const OWNER: Owner = Owner::named(E::AGGREGATE_TYPE);

    fn record(&self, recorder: &mut Recorder) {
        recorder.push_encoded(self.encode());
    }
}

/// Cancels the aggregate's [`Schedule`] of this name, unless its event has gone already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unschedule<E> {
    name: String,
    event: PhantomData<fn() -> E>,
}

impl<E: DomainEvent> Unschedule<E> {
    /// It does nothing if no event has that name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            event: PhantomData,
        }
    }

    pub(crate) fn encode(&self) -> Result<Encoded, Error> {
        Ok(Encoded {
            info: EventInfo::of::<E>(),
            key: None,
            payload: "null".into(),
            action: Action::Cancel {
                name: checked(&self.name)?,
            },
        })
    }
}

impl<E: DomainEvent> Events for Unschedule<E> {
    const OWNER: Owner = Owner::named(E::AGGREGATE_TYPE);

    fn record(&self, recorder: &mut Recorder) {
        recorder.push_encoded(self.encode());
    }
}

fn checked(name: &str) -> Result<String, Error> {
    crate::text::check_name("the scheduled event's name", name).map(|()| name.into())
}
