//! What `#[aggregate]` calls. Each trait is one rule, with the message for breaking it.

use std::marker::PhantomData;
use std::ops::Deref;

use sea_orm::{EntityTrait, ModelTrait};

pub use super::children::{ChildRows, Children};
pub use super::refresh::{refresh_columns, refresh_fields};
pub use super::sourced::{Deciding, EventSourced, Folding};
pub use super::stream::{Stream, StreamId};
use super::{AnyAggregate, CommandOutput, Tracked};
use crate::{Events, Owner};

/// The error of [`from_model`](super::Aggregate::from_model).
pub type BoxError = crate::error::BoxError;

/// A SeaORM model.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a SeaORM model",
    note = "name the model that stores the aggregate: `#[aggregate(model = orders::Model)]`"
)]
pub trait Model {
    /// Its entity.
    type Entity;
    /// The enum of its columns.
    type Column;
}

#[diagnostic::do_not_recommend]
impl<M: ModelTrait> Model for M {
    type Entity = M::Entity;
    type Column = <M::Entity as EntityTrait>::Column;
}

/// A type that can be named only once a constant has compiled.
pub trait If<const COMPILED: bool> {
    /// The type itself.
    type Then;
}

impl<T> If<true> for T {
    type Then = T;
}

/// The type of a version column.
#[diagnostic::on_unimplemented(
    message = "the version column is a `{Self}`, but it must be an integer that is never NULL",
    label = "the version column",
    note = "make it an `i32` or an `i64`, or name another with `#[aggregate(version = revision)]`"
)]
pub trait Version {}

macro_rules! versions {
    ($($integer:ty),+) => {
        $(#[diagnostic::do_not_recommend] impl Version for $integer {})+
    };
}

versions!(i8, i16, i32, i64, u8, u16, u32, u64);

/// Compiles only for a [`Version`].
pub fn is_version(_: &impl Version) {}

/// An aggregate that can be built from its row.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be built from `{M}`",
    note = "implement `From<{M}>` for `{Self}`, or `TryFrom<{M}>` with an error that is `Error + Send + Sync`"
)]
pub trait FromModel<M>: Sized {
    /// As [`from_model`](super::Aggregate::from_model).
    fn from_model(model: M) -> Result<Self, BoxError>;
}

#[diagnostic::do_not_recommend]
impl<M, A: TryFrom<M, Error: Into<BoxError>>> FromModel<M> for A {
    fn from_model(model: M) -> Result<Self, BoxError> {
        Self::try_from(model).map_err(Into::into)
    }
}

/// An aggregate whose clone can become its row.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored as `{M}`",
    note = "implement `From<&{Self}>` or `From<{Self}>` for `{M}`"
)]
pub trait ToModel<M> {
    /// As [`to_model`](super::Aggregate::to_model).
    fn to_model(&self) -> M;
}

#[diagnostic::do_not_recommend]
impl<M, A: Clone + Into<M>> ToModel<M> for A {
    fn to_model(&self) -> M {
        self.clone().into()
    }
}

/// Converts with `From<&A>`. Without that impl, method lookup goes on to [`ByValue`].
pub struct ByReference<A, M>(ByValue<A, M>);

/// Converts with `From<A>`.
pub struct ByValue<A, M>(PhantomData<(A, M)>);

impl<A, M> ByReference<A, M> {
    /// The start of the lookup.
    pub const NEW: Self = Self(ByValue(PhantomData));
}

impl<A, M: for<'a> From<&'a A>> ByReference<A, M> {
    /// As [`to_model`](super::Aggregate::to_model).
    pub fn to_model(&self, aggregate: &A) -> M {
        aggregate.into()
    }
}

impl<A, M> Deref for ByReference<A, M> {
    type Target = ByValue<A, M>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<A, M> ByValue<A, M> {
    /// As [`to_model`](super::Aggregate::to_model).
    pub fn to_model(&self, aggregate: &A) -> M
    where
        A: ToModel<M>,
    {
        ToModel::to_model(aggregate)
    }
}

/// What a command that takes `self` returns.
#[diagnostic::on_unimplemented(
    message = "a command cannot return `{Self}`",
    label = "not events",
    note = "return an event, a set, or an `Option`, `Vec` or tuple of them, bare or in a `Result`"
)]
pub trait Command: Sized {
    /// The aggregate that its events belong to.
    const OWNER: Owner;

    /// As [`Tracked::command`].
    fn run<A: AnyAggregate>(tracked: &mut Tracked<A>, command: impl FnOnce(&mut A) -> Self)
    -> Self;
}

#[diagnostic::do_not_recommend]
impl<R: CommandOutput> Command for R {
    const OWNER: Owner = <R::Events as Events>::OWNER;

    fn run<A: AnyAggregate>(tracked: &mut Tracked<A>, command: impl FnOnce(&mut A) -> R) -> R {
        Tracked::command(tracked, command)
    }
}

/// What a command that makes an `A` returns.
#[diagnostic::on_unimplemented(
    message = "a command with no `self` is a constructor, and cannot return `{Self}`",
    label = "not the aggregate with its events",
    note = "return `(Self, TheEvent)`, bare or in a `Result`, or take `&mut self`"
)]
pub trait Constructor<A> {
    /// The aggregate that its events belong to.
    const OWNER: Owner;
}

#[diagnostic::do_not_recommend]
impl<A, E: Events> Constructor<A> for (A, E) {
    const OWNER: Owner = E::OWNER;
}

#[diagnostic::do_not_recommend]
impl<A, E: Events, Failure> Constructor<A> for Result<(A, E), Failure> {
    const OWNER: Owner = E::OWNER;
}

/// Nothing implements it. A method that would change a loaded aggregate in silence asks for it.
#[diagnostic::on_unimplemented(
    message = "this method takes `&mut self` but is not a command, so a loaded aggregate cannot call it",
    label = "it lacks `#[command]`",
    note = "put `#[command]` on the method and return its events, or `()` for none"
)]
pub trait IsCommand {}
