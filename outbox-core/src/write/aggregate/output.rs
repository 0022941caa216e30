//! What a command may return.

use crate::Events;

/// [`Events`], bare or in a `Result`.
#[diagnostic::on_unimplemented(
    message = "a command cannot return `{Self}`",
    note = "return an event, a set, or an `Option`, `Vec` or tuple of them, bare or in a `Result`"
)]
pub trait CommandOutput {
    /// The events of a command that succeeded.
    type Events: Events;

    /// The events, or `None` if the command failed.
    fn events(&self) -> Option<&Self::Events>;
}

#[diagnostic::do_not_recommend]
impl<E: Events> CommandOutput for E {
    type Events = E;

    fn events(&self) -> Option<&E> {
        Some(self)
    }
}

impl<E: Events, Failure> CommandOutput for Result<E, Failure> {
    type Events = E;

    fn events(&self) -> Option<&E> {
        self.as_ref().ok()
    }
}
