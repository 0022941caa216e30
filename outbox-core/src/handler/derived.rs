//! What `#[event_handler]` calls. Arguments are told apart by type, so aliases and any order work.

pub use super::Settings;
pub use super::batch::BatchHandler;
use super::{HandlerError, State, StateType, States};
use crate::{Metadata, UnitOfWork};

/// All that a handler can ask for besides its event.
pub struct Supply<'a> {
    uow: Option<&'a mut UnitOfWork>,
    meta: &'a Metadata,
    states: &'a States,
}

impl<'a> Supply<'a> {
    /// The supply for one call.
    pub fn new(uow: &'a mut UnitOfWork, meta: &'a Metadata, states: &'a States) -> Self {
        Self {
            uow: Some(uow),
            meta,
            states,
        }
    }
}

/// An argument after the event.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    label = "not an argument that a consumer can supply",
    note = "after the event, take `&mut UnitOfWork`, `&Metadata`, or `State<T>` where `T: Clone + Send + Sync`"
)]
pub trait Argument<'a>: Sized {
    /// There is one unit of work, so the macro allows one such argument.
    const IS_UNIT_OF_WORK: bool = false;

    /// A batch has none of its own, so the macro refuses it there.
    const IS_METADATA: bool = false;

    /// Adds the state that it reads.
    fn need(_needs: &mut Vec<StateType>) {}

    /// Takes it from the supply.
    fn take(supply: &mut Supply<'a>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<'a> Argument<'a> for &'a mut UnitOfWork {
    const IS_UNIT_OF_WORK: bool = true;

    fn take(supply: &mut Supply<'a>) -> Result<Self, HandlerError> {
        let uow = supply.uow.take();
        uow.ok_or_else(|| HandlerError::permanent("the handler takes the unit of work twice"))
    }
}

#[diagnostic::do_not_recommend]
impl<'a> Argument<'a> for &'a UnitOfWork {
    const IS_UNIT_OF_WORK: bool = true;

    fn take(supply: &mut Supply<'a>) -> Result<Self, HandlerError> {
        Ok(<&mut UnitOfWork>::take(supply)?)
    }
}

#[diagnostic::do_not_recommend]
impl<'a> Argument<'a> for &'a Metadata {
    const IS_METADATA: bool = true;

    fn take(supply: &mut Supply<'a>) -> Result<Self, HandlerError> {
        Ok(supply.meta)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Argument<'_> for State<T> {
    fn need(needs: &mut Vec<StateType>) {
        needs.push(StateType::of::<T>());
    }

    fn take(supply: &mut Supply<'_>) -> Result<Self, HandlerError> {
        Ok(supply.states.get()?)
    }
}

/// What a handler returns.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "must return `Result<(), HandlerError>`",
    note = "another error type works if `?` converts it; to publish an event, use `uow.emit(..)`"
)]
pub trait Outcome {
    /// As the consumer needs it.
    fn into_result(self) -> Result<(), HandlerError>;
}

#[diagnostic::do_not_recommend]
impl<E: Into<HandlerError>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<(), HandlerError> {
        self.map_err(Into::into)
    }
}
