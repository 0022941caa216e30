//! Reading one value the same way from every database, whatever the width or collation of its column.

use sea_orm::{DbErr, QueryResult, TryGetable};
use uuid::Uuid;

/// A type that [`TestDb::scalar`](crate::TestDb::scalar) and [`TestDb::column`](crate::TestDb::column)
/// can read: `i64` from any integer, `String` from text or a UUID, `bool`, `Uuid`, `Vec<u8>`, or an
/// `Option` of those. Cast anything else in SQL, such as a sum or PostgreSQL's `json`.
pub trait Scalar: Sized {
    /// Reads the first column of `row`, with `None` for NULL.
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr>;
}

fn first<T: TryGetable>(row: &QueryResult) -> Result<Option<T>, DbErr> {
    row.try_get_by_index(0)
}

fn converted<T: TryGetable, U: TryFrom<T>>(row: &QueryResult) -> Option<Option<U>> {
    first::<T>(row).ok()?.map(U::try_from).transpose().ok()
}

impl Scalar for i64 {
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr> {
        first(row).or_else(|error| {
            converted::<i32, _>(row)
                .or_else(|| converted::<i16, _>(row))
                .or_else(|| converted::<u64, _>(row))
                .ok_or(error)
        })
    }
}

impl Scalar for String {
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr> {
        // MySQL presents text with a binary collation as bytes.
        first(row).or_else(|error| {
            converted::<Vec<u8>, _>(row)
                .or_else(|| converted::<Uuid, _>(row))
                .ok_or(error)
        })
    }
}

impl Scalar for Uuid {
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr> {
        first(row).or_else(|_| {
            let parsed = String::read(row)?.map(|text| text.parse()).transpose();
            parsed.map_err(|error: uuid::Error| DbErr::Type(error.to_string()))
        })
    }
}

impl Scalar for bool {
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr> {
        first(row)
    }
}

impl Scalar for Vec<u8> {
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr> {
        first(row).or_else(|error| converted::<String, _>(row).ok_or(error))
    }
}

impl<T: Scalar> Scalar for Option<T> {
    fn read(row: &QueryResult) -> Result<Option<Self>, DbErr> {
        T::read(row).map(Some)
    }
}
