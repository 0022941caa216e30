//! Given a state, when a command, then these events.

use std::fmt::Debug;

use super::{Seen, assert_same, listed, or_panic};
use crate::event::Encoded;
use crate::write::aggregate::sourced::{EventSourced, Folding, Start, decide, fold};
use crate::{CommandOutput, Events};

/// Starts a test of a command from this state.
///
/// ```
/// use outbox_core::testing::given;
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent)]
/// # struct OrderPaid { cents: i64 }
/// # #[derive(Clone)]
/// # struct Order { paid: bool }
/// # impl Order {
/// #     fn pay(&mut self, cents: i64) -> Result<OrderPaid, &'static str> {
/// #         if std::mem::replace(&mut self.paid, true) { Err("paid already") } else { Ok(OrderPaid { cents }) }
/// #     }
/// # }
///
/// let paid = given(Order { paid: false })
///     .when(|order| order.pay(900))
///     .then(OrderPaid { cents: 900 });
///
/// given(paid).when(|order| order.pay(900)).then_fails("paid already");
/// ```
pub fn given<A: Clone>(state: A) -> Given<A> {
    Given(state)
}

/// Starts a test of an event-sourced aggregate's command from its history: one event, or a tuple or `Vec`.
#[track_caller]
pub fn given_events<A: EventSourced>(history: impl Events) -> Given<A> {
    Given(or_panic(
        Encoded::all(&history).and_then(|events| fold(A::default(), &events)),
    ))
}

/// Takes what a command that creates an aggregate returned, as in `created(Order::place(id)?)`.
#[track_caller]
pub fn created<A: 'static, E: Events>((mut state, output): (A, E)) -> Outcome<A, E> {
    if let Some(fold) = Folding::find::<A>() {
        or_panic(Encoded::all(&output).and_then(|events| fold(&mut state, &events, Start::New)));
    }
    Outcome { state, output }
}

/// A state that awaits its command. See [`given`].
#[derive(Debug)]
#[must_use = "follow it with `.when(..)`"]
pub struct Given<A>(A);

impl<A: Clone + 'static> Given<A> {
    /// Runs the command. As in a unit of work, one that fails leaves the state as it was,
    /// and an event-sourced aggregate applies the events.
    #[track_caller]
    pub fn when<R: CommandOutput>(self, command: impl FnOnce(&mut A) -> R) -> Outcome<A, R> {
        let mut draft = self.0.clone();
        let (output, events) = decide(|| command(&mut draft));
        let mut state = self.0;
        match (events, Folding::find::<A>()) {
            (Some(events), Some(fold)) => {
                or_panic(events.and_then(|events| fold(&mut state, &events, Start::Existing)))
            }
            (Some(_), None) => state = draft,
            (None, _) => {}
        }
        Outcome { state, output }
    }
}

/// What a command did. Each assertion gives the state that it left.
#[derive(Debug)]
#[must_use = "nothing is asserted until `.then(..)` or `.then_fails(..)`"]
pub struct Outcome<A, R> {
    state: A,
    output: R,
}

impl<A, E: Events> Outcome<A, E> {
    /// Asserts exactly these events: one, a tuple or `Vec` in order, or `()` for none.
    #[track_caller]
    pub fn then(self, expected: impl Events) -> A {
        assert_same(&Seen::all(&self.output), &expected);
        self.state
    }
}

impl<A, E: Events, Failure: Debug> Outcome<A, Result<E, Failure>> {
    /// Asserts success with exactly these events: one, a tuple or `Vec` in order, or `()` for none.
    #[track_caller]
    pub fn then(self, expected: impl Events) -> A {
        match self.output {
            Ok(events) => Outcome {
                state: self.state,
                output: events,
            }
            .then(expected),
            Err(error) => panic!(
                "the command failed with {error:?}\n  expected:{}",
                listed(&Seen::all(&expected))
            ),
        }
    }

    /// Asserts that the command failed with this error.
    #[track_caller]
    pub fn then_fails(self, expected: Failure) -> A
    where
        Failure: PartialEq,
    {
        assert_eq!(
            self.failure(),
            &expected,
            "the command failed in another way"
        );
        self.state
    }

    /// Asserts that the command failed, and gives its error to match on.
    #[track_caller]
    pub fn failure(&self) -> &Failure {
        match &self.output {
            Ok(events) => panic!(
                "the command did not fail\n  found:{}",
                listed(&Seen::all(events))
            ),
            Err(error) => error,
        }
    }
}
