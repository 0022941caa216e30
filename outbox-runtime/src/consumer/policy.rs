//! What becomes of a message that was not applied. Plain decisions with no I/O.

use std::time::Duration;

use outbox_core::DecodeError;

use crate::group::parked::LONGEST_POSTPONEMENT;
use crate::group::{Disposition, State};
use crate::inbox::NotApplied;
use crate::task::Backoff;
use crate::{Error, text};

/// A handler that asks for no wait at all would keep its key busy.
const SHORTEST_POSTPONEMENT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub continue_past_dead: bool,
    pub retry_after_limit: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub kind: FailureKind,
    pub handler: Option<String>,
    pub reason: String,
    /// It kept its slot for long.
    pub is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// It uses up an attempt.
    Attempt,
    /// It uses up an attempt, and no other can succeed.
    Permanent,
    /// The handler asked for this wait.
    Postponed(Duration),
    /// It is dead with no attempt made.
    Unprocessable,
    /// Another transaction or the database was in the way.
    Transient,
    /// This program cannot handle it, and another may.
    Unsupported,
    /// Another running instance has a handler that must apply it.
    Elsewhere,
    /// It was in a process that died.
    SuspectedCrash,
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
            retry_after_limit: Duration::from_secs(24 * 3600),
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
    pub fn decide(&self, failure: Failure, earlier: u32, age: Duration) -> Disposition {
        let used = match failure.kind {
            FailureKind::Postponed(_) => age > self.retry_after_limit,
            kind => matches!(kind, FailureKind::Attempt | FailureKind::Permanent),
        };
        let attempts = earlier.saturating_add(used.into());
        // With no attempt to count, waiting as long as it has waited so far doubles the wait too.
        let by_age = age.clamp(self.backoff.first, self.backoff.longest);
        let retrying = if failure.is_slow {
            State::Slow
        } else {
            State::Retrying
        };
        let (state, wait) = match failure.kind {
            FailureKind::Attempt if attempts < self.max_attempts => {
                (retrying, self.backoff.after(attempts))
            }
            FailureKind::Postponed(wait) if !used || attempts < self.max_attempts => (
                State::Postponed,
                wait.clamp(SHORTEST_POSTPONEMENT, LONGEST_POSTPONEMENT),
            ),
            FailureKind::Attempt
            | FailureKind::Permanent
            | FailureKind::Unprocessable
            | FailureKind::Postponed(_) => (State::Dead, Duration::ZERO),
            FailureKind::Transient => (retrying, by_age.min(Backoff::RECONNECT.longest)),
            FailureKind::Unsupported => (State::TooNew, by_age),
            FailureKind::Elsewhere => (State::Waiting, Duration::from_millis(500)),
            FailureKind::SuspectedCrash => (State::Suspect, Duration::ZERO),
        };
        Disposition {
            state,
            set_aside: state == State::Dead && self.continue_past_dead,
            attempts,
            handler: failure.handler,
            reason: failure.reason,
            wait,
        }
    }

    /// No message is due later than this.
    pub fn longest_wait(&self) -> Duration {
        self.lease(u32::MAX)
    }

    /// How long an attempt keeps its message from being due, should the process die.
    pub fn lease(&self, earlier: u32) -> Duration {
        let backoff = self.backoff.after(earlier.saturating_add(1));
        // Long enough for the attempt to lock its key, which then keeps other members away.
        backoff.max(Duration::from_secs(1))
    }
}

impl Failure {
    pub fn new(kind: FailureKind, reason: &str) -> Self {
        Self {
            kind,
            handler: None,
            reason: text::reason(reason),
            is_slow: false,
        }
    }

    pub fn elsewhere() -> Self {
        Self::new(
            FailureKind::Elsewhere,
            "another instance has a handler that must apply it",
        )
    }

    pub fn of(handler: &str, error: &NotApplied) -> Self {
        let kind = match error {
            NotApplied::Undecodable(DecodeError::TooNew { .. }) => FailureKind::Unsupported,
            NotApplied::Undecodable(_) => FailureKind::Unprocessable,
            NotApplied::Failed(error) if error.is_permanent() => FailureKind::Permanent,
            NotApplied::Failed(error) => error
                .retry_delay()
                .map_or(FailureKind::Attempt, FailureKind::Postponed),
            NotApplied::Panicked(_) | NotApplied::TimedOut(_) => FailureKind::Attempt,
            NotApplied::KeyBusy
            | NotApplied::Overdue
            | NotApplied::Contention(..)
            | NotApplied::Outage(..) => FailureKind::Transient,
        };
        Self {
            // One that never ran stays untried, and so can be in a batch again.
            handler: (!matches!(error, NotApplied::Overdue)).then(|| handler.to_owned()),
            ..Self::new(kind, &text::with_causes(error))
        }
    }
}
