//! Rows of other tables that an aggregate owns. SeaORM's relation says which they are, and the
//! aggregate's version guards them.

use std::collections::HashMap;

use sea_orm::sea_query::DynIden;
use sea_orm::{
    ActiveModelTrait, ColumnTrait, ConnectionTrait, DbErr, EntityTrait, FromQueryResult,
    IdenStatic, IntoActiveModel, Iterable, ModelTrait, PrimaryKeyToColumn, QueryFilter, QueryOrder,
    QuerySelect, Related, Value,
};

use super::refresh::refresh_columns;
use super::row::{awaits_id, changes};
use super::{Aggregate, ModelOf, Table};

/// All of an aggregate's fields of child rows: `()`, or one and the rest.
pub trait Children<A: Aggregate>: Send + Sync {
    /// Whether there is such a field.
    fn any(&self) -> bool {
        false
    }

    /// Exchanges the rows of two aggregates.
    fn swap(&self, _one: &mut A, _other: &mut A) {}

    /// Fills the fields, in the order of the rows' primary keys.
    fn load(
        &self,
        _db: &impl ConnectionTrait,
        _parent: &ModelOf<A>,
        _state: &mut A,
        _lock: bool,
    ) -> impl Future<Output = Result<(), DbErr>> + Send {
        async { Ok(()) }
    }

    /// Writes what differs from `before`, and takes in the rows as they are then stored.
    fn save(
        &self,
        _db: &impl ConnectionTrait,
        _parent: &ModelOf<A>,
        _before: Option<&A>,
        _state: &mut A,
    ) -> impl Future<Output = Result<(), DbErr>> + Send {
        async { Ok(()) }
    }

    /// Deletes the rows.
    fn delete(
        &self,
        _db: &impl ConnectionTrait,
        _stored: &A,
    ) -> impl Future<Output = Result<(), DbErr>> + Send {
        async { Ok(()) }
    }
}

impl<A: Aggregate> Children<A> for () {}

/// One field of child rows, and the other fields.
pub struct ChildRows<A, M, Rest> {
    rows: fn(&A) -> &Vec<M>,
    rows_mut: fn(&mut A) -> &mut Vec<M>,
    rest: Rest,
}

impl<A, M, Rest> ChildRows<A, M, Rest> {
    /// From the ways to the field.
    pub fn new(rows: fn(&A) -> &Vec<M>, rows_mut: fn(&mut A) -> &mut Vec<M>, rest: Rest) -> Self {
        Self {
            rows,
            rows_mut,
            rest,
        }
    }
}

impl<A, M, E, Rest> Children<A> for ChildRows<A, M, Rest>
where
    A: Aggregate,
    M: ModelTrait<Entity = E> + FromQueryResult + IntoActiveModel<E::ActiveModel> + Sync,
    E: Table<Model = M> + Related<A::Entity>,
    Rest: Children<A>,
{
    fn any(&self) -> bool {
        true
    }

    fn swap(&self, one: &mut A, other: &mut A) {
        std::mem::swap((self.rows_mut)(one), (self.rows_mut)(other));
        self.rest.swap(one, other);
    }

    async fn load(
        &self,
        db: &impl ConnectionTrait,
        parent: &ModelOf<A>,
        state: &mut A,
        lock: bool,
    ) -> Result<(), DbErr> {
        let mut query = E::find();
        for (column, value) in foreign_key::<A, E>(parent)? {
            query = query.filter(column.eq(value));
        }
        for part in E::PrimaryKey::iter() {
            query = query.order_by_asc(part.into_column());
        }
        *(self.rows_mut)(state) = if lock { query.lock_exclusive() } else { query }
            .all(db)
            .await?;
        self.rest.load(db, parent, state, lock).await
    }

    async fn save(
        &self,
        db: &impl ConnectionTrait,
        parent: &ModelOf<A>,
        before: Option<&A>,
        state: &mut A,
    ) -> Result<(), DbErr> {
        let (foreign_key, rows) = (foreign_key::<A, E>(parent)?, (self.rows_mut)(state));
        let old = before.map_or(&[][..], |before| (self.rows)(before));
        let mut unmatched =
            HashMap::<_, _>::from_iter(old.iter().map(|row| (row.get_primary_key_value(), row)));
        let mut olds = Vec::with_capacity(rows.len());
        for row in rows.iter_mut() {
            for (column, value) in &foreign_key {
                row.try_set(*column, value.clone())?;
            }
            // A second row with that key counts as new, and the database refuses it.
            olds.push(unmatched.remove(&row.get_primary_key_value()));
        }
        // In this order, a row can take a unique value that another gives up.
        for gone in old
            .iter()
            .filter(|row| unmatched.contains_key(&row.get_primary_key_value()))
        {
            gone.clone().into_active_model().delete(db).await?;
        }
        for (row, old) in rows.iter_mut().zip(&olds) {
            if let Some(old) = old {
                update::<E>(db, old, row).await?;
            }
        }
        for (row, old) in rows.iter_mut().zip(&olds) {
            if old.is_none() {
                insert::<E>(db, row).await?;
            }
        }
        self.rest.save(db, parent, before, state).await
    }

    async fn delete(&self, db: &impl ConnectionTrait, stored: &A) -> Result<(), DbErr> {
        self.rest.delete(db, stored).await?;
        for row in (self.rows)(stored) {
            row.clone().into_active_model().delete(db).await?;
        }
        Ok(())
    }
}

async fn insert<E: Table>(db: &impl ConnectionTrait, row: &mut E::Model) -> Result<(), DbErr> {
    let mut active = row.clone().into_active_model().reset_all();
    if awaits_id::<E>(row) {
        E::PrimaryKey::iter().for_each(|part| active.not_set(part.into_column()));
    }
    take_in(row, &active.insert(db).await?)
}

async fn update<E: Table>(
    db: &impl ConnectionTrait,
    old: &E::Model,
    row: &mut E::Model,
) -> Result<(), DbErr> {
    let active = changes::<E>(old, row)?;
    match active.is_changed() {
        true => take_in(row, &active.update(db).await?),
        false => Ok(()),
    }
}

fn take_in<M: ModelTrait>(row: &mut M, stored: &M) -> Result<(), DbErr> {
    refresh_columns(row, stored).map_err(|error| DbErr::Type(error.to_string()))
}

/// The child's columns that lead to the parent, with this parent's values.
fn foreign_key<A: Aggregate, E: EntityTrait + Related<A::Entity>>(
    parent: &ModelOf<A>,
) -> Result<Vec<(E::Column, Value)>, DbErr> {
    fn column<E: EntityTrait>(name: &DynIden) -> Option<E::Column> {
        E::Column::iter().find(|column| column.as_str() == name.to_string())
    }
    let relation = E::to();
    let is_plain = !relation.is_owner && relation.on_condition.is_none() && E::via().is_none();
    let pairs = relation.from_col.iter().zip(relation.to_col.iter());
    let pairs =
        pairs.map(|(own, its)| Some((column::<E>(own)?, parent.get(column::<A::Entity>(its)?))));
    pairs.collect::<Option<_>>().filter(|_| is_plain).ok_or_else(|| {
        DbErr::Custom(format!(
            "the rows of {} cannot be children of {}: their relation to it must be a plain `belongs_to`",
            E::default().table_name(),
            A::NAME
        ))
    })
}
