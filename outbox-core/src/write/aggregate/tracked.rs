//! An aggregate inside a unit of work: its state, the row as last stored, and its unsaved events.

use std::fmt;
use std::ops::Deref;

use super::{Aggregate, CommandOutput, Loaded, ModelOf};
use crate::event::Encoded;
use crate::write::ticket::Ticket;

/// A loaded aggregate. It reads like the aggregate, and changes only through commands.
///
/// `#[aggregate]` wraps it in a type with a method for each command.
pub struct Tracked<A: Aggregate> {
    pub(crate) state: A,
    pub(crate) stored: ModelOf<A>,
    pub(crate) ticket: Ticket,
}

impl<A: Aggregate> Tracked<A> {
    /// Runs a command and records its events. One that fails leaves the aggregate as it was.
    ///
    /// An event that cannot be stored is reported by the next `save`.
    pub fn command<R: CommandOutput>(this: &mut Self, command: impl FnOnce(&mut A) -> R) -> R {
        let mut draft = this.state.clone();
        let output = command(&mut draft);
        if let Some(events) = output.events() {
            this.state = draft;
            this.ticket.record(Encoded::all(events));
        }
        output
    }
}

impl<A: Aggregate> Deref for Tracked<A> {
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

impl<A: Aggregate + fmt::Debug> fmt::Debug for Tracked<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}
