//! An aggregate's row through SeaORM: its key, its version, and writes checked against that version.

use sea_orm::sea_query::{FromValueTuple, IntoValueTuple, sea_value_to_json_value};
use sea_orm::{
    ActiveModelBehavior, ActiveModelTrait, ColumnTrait, ConnectionTrait, DbErr, EntityTrait,
    IntoActiveModel, Iterable, ModelTrait, PrimaryKeyToColumn, PrimaryKeyTrait, QueryFilter,
    QuerySelect, Value,
};

use super::{Aggregate, IdOf, ModelOf, Table};
use crate::{AggregateId, Error};

type Active<A> = <<A as Aggregate>::Entity as EntityTrait>::ActiveModel;
type PrimaryKey<A> = <<A as Aggregate>::Entity as EntityTrait>::PrimaryKey;

/// Who chooses a new row's primary key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyFrom {
    Caller,
    Database,
}

/// The text form of a primary key, equal to what [`AggregateId::of`] gives for the same Rust value.
pub(crate) fn id_of(key: impl IntoValueTuple) -> Result<AggregateId, Error> {
    let parts = key.into_value_tuple().into_iter().map(|value| match value {
        Value::ChronoDate(Some(date)) => Ok(date.to_string().into()),
        Value::Bool(_)
        | Value::TinyInt(_)
        | Value::SmallInt(_)
        | Value::Int(_)
        | Value::BigInt(_)
        | Value::TinyUnsigned(_)
        | Value::SmallUnsigned(_)
        | Value::Unsigned(_)
        | Value::BigUnsigned(_)
        | Value::String(_)
        | Value::Enum(_)
        | Value::Char(_)
        | Value::Uuid(_) => Ok(sea_value_to_json_value(&value)),
        _ => Err(Error::invalid(
            "the aggregate's primary key",
            "each of its columns must be text, an integer, a UUID, an enum or a date",
        )),
    });
    AggregateId::of(&parts.collect::<Result<Vec<_>, _>>()?)
}

pub(crate) fn version_of<A: Aggregate>(model: &ModelOf<A>) -> Result<i64, Error> {
    let version = match model.get(A::version_column()) {
        Value::TinyInt(v) => v.map(i64::from),
        Value::SmallInt(v) => v.map(i64::from),
        Value::Int(v) => v.map(i64::from),
        Value::BigInt(v) => v,
        Value::TinyUnsigned(v) => v.map(i64::from),
        Value::SmallUnsigned(v) => v.map(i64::from),
        Value::Unsigned(v) => v.map(i64::from),
        Value::BigUnsigned(v) => v.and_then(|v| v.try_into().ok()),
        _ => None,
    };
    version.ok_or_else(|| bad_version::<A>("it must be an integer that is not NULL"))
}

/// A version as a value of the version column's type.
pub(crate) fn version_value<A: Aggregate>(
    model: &ModelOf<A>,
    version: i128,
) -> Result<Value, Error> {
    fn fit<T: TryFrom<i128> + Into<Value>>(version: i128) -> Option<Value> {
        T::try_from(version).ok().map(Into::into)
    }
    let value = match model.get(A::version_column()) {
        Value::TinyInt(_) => fit::<i8>(version),
        Value::SmallInt(_) => fit::<i16>(version),
        Value::Int(_) => fit::<i32>(version),
        Value::BigInt(_) => fit::<i64>(version),
        Value::TinyUnsigned(_) => fit::<u8>(version),
        Value::SmallUnsigned(_) => fit::<u16>(version),
        Value::Unsigned(_) => fit::<u32>(version),
        Value::BigUnsigned(_) => fit::<u64>(version),
        _ => return Err(bad_version::<A>("it must be an integer")),
    };
    value.ok_or_else(|| bad_version::<A>(&format!("it is too narrow for version {version}")))
}

fn bad_version<A: Aggregate>(reason: &str) -> Error {
    Error::invalid(format!("the version column of {}", A::NAME), reason)
}

/// Whether the id is the placeholder of one that the database is meant to generate.
pub(crate) fn awaits_id<E: Table>(model: &E::Model) -> bool {
    E::PrimaryKey::auto_increment()
        && id_of(model.get_primary_key_value()).is_ok_and(|id| id.as_str() == "0")
}

pub(crate) async fn insert<A: Aggregate>(
    db: &impl ConnectionTrait,
    model: ModelOf<A>,
    version: Value,
    key: KeyFrom,
) -> Result<ModelOf<A>, DbErr> {
    let mut active: Active<A> = model.into_active_model();
    active = active.reset_all();
    active.try_set(A::version_column(), version)?;
    if key == KeyFrom::Database {
        PrimaryKey::<A>::iter().for_each(|part| active.not_set(part.into_column()));
    }
    active.insert(db).await
}

/// The stored row, with only the columns that differ marked as set.
pub(super) fn changes<E: Table>(
    stored: &E::Model,
    changed: &E::Model,
) -> Result<E::ActiveModel, DbErr> {
    let mut active = stored.clone().into_active_model();
    for column in E::Column::iter() {
        let value = changed.get(column);
        if value != stored.get(column) {
            active.try_set(column, value)?;
        }
    }
    Ok(active)
}

/// Writes the changed columns, or gives `None` if the row is no longer at the stored version.
pub(crate) async fn update<A: Aggregate>(
    db: &impl ConnectionTrait,
    stored: &ModelOf<A>,
    changed: &ModelOf<A>,
    next_version: Value,
) -> Result<Option<ModelOf<A>>, DbErr> {
    let version = A::version_column();
    let mut active = changes::<A::Entity>(stored, changed)?;
    active.try_set(version, next_version.clone())?;
    let mut active = active.before_save(db, false).await?;
    // The hook sees the new version, but has no say in it.
    active.try_set(version, next_version)?;
    let update = A::Entity::update(active).validate()?;
    match update
        .filter(version.eq(stored.get(version)))
        .exec(db)
        .await
    {
        Ok(model) => Active::<A>::after_save(model, db, false).await.map(Some),
        Err(DbErr::RecordNotUpdated) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Locks the row, and says whether it is still at the stored version.
pub(crate) async fn lock<A: Aggregate>(
    db: &impl ConnectionTrait,
    stored: &ModelOf<A>,
) -> Result<bool, DbErr> {
    let id = IdOf::<A>::from_value_tuple(stored.get_primary_key_value());
    let found = A::Entity::find_by_id(id).lock_exclusive().one(db).await?;
    Ok(found.is_some_and(|row| row.get(A::version_column()) == stored.get(A::version_column())))
}

/// Deletes the row, or gives `None` if it is no longer at the stored version.
pub(crate) async fn delete<A: Aggregate>(
    db: &impl ConnectionTrait,
    stored: &ModelOf<A>,
) -> Result<Option<()>, DbErr> {
    let version = A::version_column();
    let active: Active<A> = stored.clone().into_active_model();
    let active = active.before_delete(db).await?;
    let delete = A::Entity::delete(active.clone()).validate()?;
    let deleted = delete
        .filter(version.eq(stored.get(version)))
        .exec(db)
        .await?;
    if deleted.rows_affected == 0 {
        return Ok(None);
    }
    active.after_delete(db).await.map(|_| Some(()))
}
