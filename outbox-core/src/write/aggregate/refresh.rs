//! Bringing an aggregate up to date with its row after a write, without losing what the row lacks.
//!
//! The database and SeaORM's hooks can change a row as it is written, and only `from_model` can read
//! it. But that makes a whole new aggregate, in which a field that has no column is empty.

use sea_orm::{EntityTrait, Iterable, ModelTrait};

use super::{Aggregate, ModelOf};
use crate::error::BoxError;

/// Exchanges one field of two aggregates.
pub type Swap<A> = fn(&mut A, &mut A);

/// For an aggregate that is its own model.
pub fn refresh_columns<M: ModelTrait>(model: &mut M, stored: &M) -> Result<(), BoxError> {
    for column in <M::Entity as EntityTrait>::Column::iter() {
        let value = stored.get(column);
        if value != model.get(column) {
            model.try_set(column, value)?;
        }
    }
    Ok(())
}

/// For a type of the user's own, of which these fields are known. A field keeps its value unless the
/// row says otherwise. The version is apart, because `to_model` need not pass it on.
pub fn refresh_fields<A: Aggregate>(
    state: &mut A,
    stored: &ModelOf<A>,
    version: Option<Swap<A>>,
    fields: &[Swap<A>],
) -> Result<(), BoxError> {
    let mut other = A::from_model(stored.clone())?;
    let rebuilt = other.to_model();
    // A column that does not survive the two conversions says nothing of the aggregate.
    let columns =
        <A::Entity as EntityTrait>::Column::iter().map(|column| (column, stored.get(column)));
    let columns = Vec::from_iter(columns.filter(|(column, value)| rebuilt.get(*column) == *value));
    let fits_row = |aggregate: &A| {
        let model = aggregate.to_model();
        (columns.iter()).all(|(column, value)| model.get(*column) == *value)
    };

    let swap_versions = version.unwrap_or(|_, _| {});
    swap_versions(state, &mut other);
    if fits_row(state) {
        return Ok(());
    }
    swap_versions(state, &mut other);
    std::mem::swap(state, &mut other);
    for swap in fields {
        swap(state, &mut other);
        if !fits_row(state) {
            swap(state, &mut other);
        }
    }
    Ok(())
}
