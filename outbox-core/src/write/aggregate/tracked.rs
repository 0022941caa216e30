//! An aggregate inside a unit of work: its state, what was last stored, and its unsaved events.

use std::fmt;
use std::ops::Deref;

use super::sourced::decide;
use super::{Aggregate, AnyAggregate, CommandOutput, Loaded, Storage};
use crate::write::ticket::Ticket;

/// A loaded aggregate. It reads like the aggregate, and changes only through commands.
///
/// `#[aggregate]` wraps it in a type with a method for each command.
pub struct Tracked<A: AnyAggregate> {
    pub(crate) state: A,
    pub(crate) stored: A::Storage,
    pub(crate) ticket: Ticket,
}

impl<A: AnyAggregate> Tracked<A> {
    /// Runs a command and records its events. One that fails leaves the aggregate as it was.
    ///
    /// An event that cannot be stored is reported by the next `save`.
    pub fn command<R: CommandOutput>(this: &mut Self, command: impl FnOnce(&mut A) -> R) -> R {
        let mut draft = this.state.clone();
        let (output, events) = decide(|| command(&mut draft));
        if let Some(events) = events {
            let events = events.and_then(|events| {
                this.state = A::Storage::after_command(&this.state, draft, &events)?;
                Ok(events)
            });
            this.ticket.record(events);
        }
        output
    }
}

impl<A: AnyAggregate> Deref for Tracked<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.state
    }
}

impl<A: Aggregate> Loaded for Tracked<A> {
    type Aggregate = A;

    fn from_tracked(tracked: Self) -> Self {
        tracked
    }

    fn tracked_mut(this: &mut Self) -> &mut Self {
        this
    }
}

impl<A: AnyAggregate + fmt::Debug> fmt::Debug for Tracked<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}
