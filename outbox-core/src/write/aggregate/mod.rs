//! Aggregates: state that changes only through commands, and whose changes are events.
//!
//! [`Storage`] has two forms: [`in_row`], with its [`children`], and [`stream`] for event sourcing.

mod children;
pub(crate) mod derived;
pub(crate) mod in_row;
mod output;
mod refresh;
pub(crate) mod row;
pub(crate) mod sourced;
mod stream;
mod tracked;

pub use output::CommandOutput;
use sea_orm::{ConnectionTrait, EntityTrait, IntoActiveModel, PrimaryKeyTrait};
pub use tracked::Tracked;

use super::link::Link;
use crate::error::BoxError;
use crate::event::Encoded;
use crate::{AggregateId, Error};

/// The SeaORM model that stores an aggregate.
pub type ModelOf<A> = <<A as Aggregate>::Entity as EntityTrait>::Model;

/// The value of an aggregate's primary key.
pub type IdOf<A> =
    <<<A as Aggregate>::Entity as EntityTrait>::PrimaryKey as PrimaryKeyTrait>::ValueType;

/// Any entity that SeaORM derives.
pub trait Table:
    EntityTrait<Model: Sync + IntoActiveModel<<Self as EntityTrait>::ActiveModel>, ActiveModel: Send>
{
}

impl<E> Table for E where
    E: EntityTrait<
            Model: Sync + IntoActiveModel<<E as EntityTrait>::ActiveModel>,
            ActiveModel: Send,
        >
{
}

/// State that is stored in one row with a version. Usually implemented by `#[aggregate]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an aggregate",
    note = "put `#[aggregate]` on the `impl` block that holds its commands"
)]
pub trait Aggregate: Clone + Send + Sync + 'static {
    /// The SeaORM entity of its table.
    type Entity: Table;
    /// What loading it gives. By hand, use `Tracked<Self>`.
    type Loaded: Loaded<Aggregate = Self>;

    /// The aggregate type of its events, such as `Order`.
    const NAME: &'static str;

    /// The integer column that every save raises by one.
    fn version_column() -> <Self::Entity as EntityTrait>::Column;

    /// Builds the aggregate from its row.
    fn from_model(model: ModelOf<Self>) -> Result<Self, BoxError>;

    /// The row that stores the aggregate. Its version is ignored.
    fn to_model(&self) -> ModelOf<Self>;

    /// Takes in its row after `create` or `save`, where the version, a generated id or a hook may
    /// have changed it. By default the aggregate is built anew only if it no longer gives that row.
    fn refresh(&mut self, stored: &ModelOf<Self>) -> Result<(), BoxError> {
        refresh::refresh_fields(self, stored, None, &[])
    }

    #[doc(hidden)]
    fn children() -> impl children::Children<Self> {}
}

/// What a unit of work can create, load and save: an [`Aggregate`], or one that `#[aggregate(events = ..)]`
/// made event-sourced. It is not implemented by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an aggregate",
    note = "put `#[aggregate]` on the `impl` block that holds its commands"
)]
pub trait AnyAggregate: Clone + Send + Sync + 'static {
    /// What it is loaded by: its primary key, or for an event-sourced one any [id](AggregateId).
    type Id: Send;
    /// What loading it gives.
    type Loaded: AnyLoaded<Inner = Self>;
    #[doc(hidden)]
    type Storage: Storage<Self>;
}

#[diagnostic::do_not_recommend]
impl<A: Aggregate> AnyAggregate for A {
    type Id = IdOf<A>;
    type Loaded = A::Loaded;
    type Storage = in_row::InRow<A>;
}

/// How an aggregate is stored. A value is what its last load or save has left.
pub trait Storage<A: AnyAggregate>: Send + Sync + Sized {
    const NAME: &'static str;
    const IS_EVENT_SOURCED: bool;

    fn version(&self) -> i64;

    /// Gives the id twice. Not every primary key is `Clone`.
    fn copy_id(id: A::Id) -> (A::Id, A::Id);

    fn id_of_new(aggregate: &A, events: &[Encoded]) -> Result<AggregateId, Error>;

    /// The state after a command that made `draft` of `before`, and returned these events.
    fn after_command(before: &A, draft: A, events: &[Encoded]) -> Result<A, Error>;

    fn create<C: ConnectionTrait>(
        link: &Link<'_, C>,
        aggregate: A,
        id: &AggregateId,
        events: &[Encoded],
    ) -> impl Future<Output = Result<Tracked<A>, Error>> + Send;

    fn load<C: ConnectionTrait>(
        link: &Link<'_, C>,
        id: A::Id,
        lock: bool,
    ) -> impl Future<Output = Result<Tracked<A>, Error>> + Send;

    fn save<C: ConnectionTrait>(
        link: &Link<'_, C>,
        tracked: &mut Tracked<A>,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    fn delete<C: ConnectionTrait>(
        link: &Link<'_, C>,
        tracked: &mut Tracked<A>,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

/// An aggregate inside a unit of work: a [`Tracked`], or the wrapper that `#[aggregate]` generates.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a loaded aggregate",
    note = "use the value that `uow.create(..)` or `uow.load(..)` returned"
)]
pub trait Loaded: Send + Sized {
    /// The aggregate inside.
    type Aggregate: Aggregate;

    /// Wraps a tracked aggregate.
    fn from_tracked(tracked: Tracked<Self::Aggregate>) -> Self;

    /// The tracked aggregate inside.
    fn tracked_mut(this: &mut Self) -> &mut Tracked<Self::Aggregate>;
}

/// What a unit of work can save: a [`Loaded`] aggregate, or a loaded event-sourced one. It is not implemented by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a loaded aggregate",
    note = "use the value that `uow.create(..)` or `uow.load(..)` returned"
)]
pub trait AnyLoaded: Send + Sized {
    /// The aggregate inside.
    type Inner: AnyAggregate;

    #[doc(hidden)]
    fn wrap_tracked(tracked: Tracked<Self::Inner>) -> Self;

    #[doc(hidden)]
    fn unwrap_tracked(this: &mut Self) -> &mut Tracked<Self::Inner>;
}

#[diagnostic::do_not_recommend]
impl<L: Loaded> AnyLoaded for L {
    type Inner = L::Aggregate;

    fn wrap_tracked(tracked: Tracked<L::Aggregate>) -> Self {
        L::from_tracked(tracked)
    }

    fn unwrap_tracked(this: &mut Self) -> &mut Tracked<L::Aggregate> {
        L::tracked_mut(this)
    }
}
