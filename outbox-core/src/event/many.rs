//! Any number of events: what a command returns.

use super::DomainEvent;
use super::encode::Encoded;
use crate::Error;

/// An event, a set, a `Schedule`, an `Unschedule`, or an `Option`, `Vec` or tuple of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event or a collection of events",
    note = "derive `DomainEvent` for it; an `Option`, `Vec` or tuple of events works too"
)]
pub trait Events {
    /// The aggregate that the events belong to.
    const OWNER: Owner;

    /// Hands each event to the recorder, in order.
    fn record(&self, recorder: &mut Recorder);
}

/// Takes the events out of some [`Events`].
#[derive(Debug)]
pub struct Recorder(Result<Vec<Encoded>, Error>);

impl Recorder {
    /// Records one event.
    pub fn push<E: DomainEvent>(&mut self, event: &E) {
        self.push_encoded(Encoded::one(event));
    }

    pub(super) fn push_encoded(&mut self, event: Result<Encoded, Error>) {
        if let Ok(events) = &mut self.0 {
            match event {
                Ok(encoded) => events.push(encoded),
                Err(error) => self.0 = Err(error),
            }
        }
    }
}

impl Encoded {
    #[cfg_attr(not(feature = "orm"), expect(dead_code))]
    /// Encodes all of the events, or none.
    pub(crate) fn all(events: &impl Events) -> Result<Vec<Self>, Error> {
        let mut recorder = Recorder(Ok(Vec::new()));
        events.record(&mut recorder);
        recorder.0
    }
}

/// The aggregate that some [`Events`] belong to, as the compiler can know it.
#[derive(Clone, Copy, Debug)]
pub struct Owner(Claim);

#[derive(Clone, Copy, Debug)]
enum Claim {
    Nobody,
    One(&'static str),
    Several,
}

impl Owner {
    /// The owner of no events.
    pub const NOBODY: Self = Self(Claim::Nobody);

    /// The aggregate of this name.
    pub const fn named(aggregate: &'static str) -> Self {
        Self(Claim::One(aggregate))
    }

    /// The owner of these events and the other's together.
    #[must_use]
    pub const fn and(self, other: Self) -> Self {
        match self.0 {
            Claim::Nobody => other,
            Claim::One(name) if other.is_only(name) => self,
            _ => Self(Claim::Several),
        }
    }

    /// Whether no event belongs to an aggregate other than this one.
    #[doc(hidden)]
    pub const fn is_only(self, aggregate: &str) -> bool {
        let (mut one, mut other) = match self.0 {
            Claim::Nobody => return true,
            Claim::Several => return false,
            Claim::One(name) => (name.as_bytes(), aggregate.as_bytes()),
        };
        // `==` on text is not const.
        while let ([a, one_rest @ ..], [b, other_rest @ ..]) = (one, other) {
            if *a != *b {
                return false;
            }
            (one, other) = (one_rest, other_rest);
        }
        one.is_empty() && other.is_empty()
    }
}

#[diagnostic::do_not_recommend]
impl<E: DomainEvent> Events for E {
    const OWNER: Owner = Owner::named(E::AGGREGATE_TYPE);

    fn record(&self, recorder: &mut Recorder) {
        recorder.push(self);
    }
}

impl<E: Events> Events for Option<E> {
    const OWNER: Owner = E::OWNER;

    fn record(&self, recorder: &mut Recorder) {
        self.iter().for_each(|events| events.record(recorder));
    }
}

impl<E: Events> Events for Vec<E> {
    const OWNER: Owner = E::OWNER;

    fn record(&self, recorder: &mut Recorder) {
        self.iter().for_each(|events| events.record(recorder));
    }
}

impl Events for () {
    const OWNER: Owner = Owner::NOBODY;

    fn record(&self, _: &mut Recorder) {}
}

macro_rules! tuple {
    ($($part:ident $index:tt),+) => {
        #[diagnostic::do_not_recommend]
        impl<$($part: Events),+> Events for ($($part,)+) {
            const OWNER: Owner = Owner::NOBODY$(.and($part::OWNER))+;

            fn record(&self, recorder: &mut Recorder) {
                $(self.$index.record(recorder);)+
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
