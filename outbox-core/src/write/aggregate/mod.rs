//! Aggregates: rows that change only through commands, and whose changes are events.

pub(crate) mod derived;
mod output;
mod refresh;
pub(crate) mod row;
mod tracked;

pub use output::CommandOutput;
use sea_orm::{EntityTrait, IntoActiveModel, PrimaryKeyTrait};
pub use tracked::Tracked;

use crate::error::BoxError;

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
