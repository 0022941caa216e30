//! What becomes of a message that was not applied. Plain decisions with no I/O.

use std::time::Duration;

use outbox_core::__private::NotApplied;
use outbox_core::__private::store::{Setback, Stage};
use outbox_core::__private::text;
use outbox_core::DecodeError;

use crate::Error;
use crate::backoff::Backoff;

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub continue_past_dead: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub blame: Blame,
    pub handler: Option<String>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// It uses up an attempt.
    Attempt,
    /// It uses up an attempt, and no other can succeed.
    Permanent,
    /// It is dead with no attempt made.
    Hopeless,
    /// Another transaction or the database was in the way.
    Circumstance,
    /// This program cannot handle it, and another may.
    Program,
    /// Another running instance has a handler that must apply it.
    Elsewhere,
    /// It was in a process that died.
    Suspicion,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_attempts: 20,
            backoff: Backoff {
                first: Duration::from_secs(1),
                longest: Duration::from_secs(300),
            },
            continue_past_dead: false,
        }
    }
}

impl Policy {
    pub fn check(&self) -> Result<(), Error> {
        if self.max_attempts == 0 {
            return Err(Error::setting(
                "the number of attempts",
                "it must be at least 1",
            ));
        }
        self.backoff.check("the retry back-off")
    }

    /// `earlier` counts the attempts before this one, and `age` is the time since it was parked.
    pub fn judge(&self, failure: Failure, earlier: u32, age: Duration) -> Setback {
        let used = matches!(failure.blame, Blame::Attempt | Blame::Permanent);
        let attempts = earlier.saturating_add(used.into());
        // With no attempt to count, waiting as long as it has waited so far doubles the wait too.
        let by_age = age.clamp(self.backoff.first, self.backoff.longest);
        let (stage, wait) = match failure.blame {
            Blame::Attempt if attempts < self.max_attempts => {
                (Stage::Retrying, self.backoff.after(attempts))
            }
            Blame::Attempt | Blame::Permanent | Blame::Hopeless => (Stage::Dead, Duration::ZERO),
            Blame::Circumstance => (Stage::Retrying, by_age.min(Backoff::RECONNECT.longest)),
            Blame::Program => (Stage::TooNew, by_age),
            Blame::Elsewhere => (Stage::Waiting, Duration::from_millis(500)),
            Blame::Suspicion => (Stage::Suspect, Duration::ZERO),
        };
        Setback {
            stage,
            set_aside: stage == Stage::Dead && self.continue_past_dead,
            attempts,
            handler: failure.handler,
            reason: failure.reason,
            wait,
        }
    }

    /// How long an attempt keeps its message from being due, should the process die.
    pub fn lease(&self, earlier: u32) -> Duration {
        let backoff = self.backoff.after(earlier.saturating_add(1));
        // Long enough for the attempt to lock its key, which then keeps other members away.
        backoff.max(Duration::from_secs(1))
    }
}

impl Failure {
    pub fn new(blame: Blame, reason: &str) -> Self {
        Self {
            blame,
            handler: None,
            reason: text::reason(reason),
        }
    }

    pub fn of(handler: &str, error: &NotApplied) -> Self {
        let blame = match error {
            NotApplied::Undecodable(DecodeError::TooNew { .. }) => Blame::Program,
            NotApplied::Undecodable(_) => Blame::Hopeless,
            NotApplied::Failed(error) if error.is_permanent() => Blame::Permanent,
            NotApplied::Failed(_) | NotApplied::Panicked(_) | NotApplied::TimedOut(_) => {
                Blame::Attempt
            }
            NotApplied::KeyBusy | NotApplied::Contention(_) | NotApplied::Outage(_) => {
                Blame::Circumstance
            }
        };
        Self {
            handler: Some(handler.to_owned()),
            ..Self::new(blame, &text::with_causes(error))
        }
    }
}
