//! Reading a result row, column after column, the same way on every database.

use chrono::{DateTime, Utc};
use sea_orm::{DbBackend, DbErr, QueryResult, TryGetable};
use uuid::Uuid;

use super::values::{EventRef, Micros, RowId};
use crate::message::Key;

/// Integers must be 64-bit, and times must come as `@micros(..)`.
pub struct Row {
    result: QueryResult,
    backend: DbBackend,
    column: usize,
    is_garbled: bool,
}

impl Row {
    pub(crate) fn new(result: QueryResult, backend: DbBackend) -> Self {
        Self {
            result,
            backend,
            column: 0,
            is_garbled: false,
        }
    }

    fn next<T: TryGetable>(&mut self) -> Result<T, DbErr> {
        self.column += 1;
        self.result.try_get_by_index(self.column - 1)
    }

    pub fn skip(&mut self, columns: usize) {
        self.column += columns;
    }

    pub fn opt_int(&mut self) -> Result<Option<i64>, DbErr> {
        match self.next() {
            // An adopted table's id may be unsigned.
            Err(_) if self.backend == DbBackend::MySql => {
                let unsigned: Option<u64> = self.result.try_get_by_index(self.column - 1)?;
                Ok(unsigned.map(u64::cast_signed))
            }
            signed => signed,
        }
    }

    pub fn int(&mut self) -> Result<i64, DbErr> {
        (self.opt_int()?).ok_or_else(|| DbErr::Type("a number is NULL".into()))
    }

    /// A count or a size.
    pub fn count(&mut self) -> Result<u64, DbErr> {
        Ok(self.opt_int()?.unwrap_or(0).max(0).unsigned_abs())
    }

    /// A number of attempts.
    pub fn attempts(&mut self) -> Result<u32, DbErr> {
        Ok(self.count()?.try_into().unwrap_or(u32::MAX))
    }

    /// 1 or 0. NULL counts as 0.
    pub fn flag(&mut self) -> Result<bool, DbErr> {
        Ok(self.count()? > 0)
    }

    /// A binary column.
    pub fn bytes(&mut self) -> Result<Vec<u8>, DbErr> {
        self.next()
    }

    /// The bytes of a text column.
    pub fn opt_text_bytes(&mut self) -> Result<Option<Vec<u8>>, DbErr> {
        match self.backend {
            DbBackend::Postgres => match self.next::<Option<String>>() {
                Ok(text) => Ok(text.map(String::into_bytes)),
                Err(error) => self.garbled_text().map(Some).ok_or(error),
            },
            // MySQL keeps keys as binary, and SQLite lets a writer put anything anywhere.
            _ => self.next(),
        }
    }

    /// The last column, if it is not UTF-8. PostgreSQL checks no text under the encoding SQL_ASCII.
    #[cfg(feature = "postgres")]
    fn garbled_text(&mut self) -> Option<Vec<u8>> {
        let value = sqlx::Row::try_get_raw(self.result.try_as_pg_row()?, self.column - 1).ok()?;
        let bytes = value
            .as_bytes()
            .ok()
            .filter(|bytes| str::from_utf8(bytes).is_err())?;
        self.is_garbled = true;
        Some(bytes.to_vec())
    }

    #[cfg(not(feature = "postgres"))]
    fn garbled_text(&mut self) -> Option<Vec<u8>> {
        None
    }

    /// Whether a column so far had text that PostgreSQL should not have taken.
    pub fn is_garbled(&self) -> bool {
        self.is_garbled
    }

    pub fn opt_text(&mut self) -> Result<Option<String>, DbErr> {
        Ok(self.opt_text_bytes()?.map(|bytes| {
            String::from_utf8(bytes)
                .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into())
        }))
    }

    pub fn text(&mut self) -> Result<String, DbErr> {
        Ok(self.opt_text()?.unwrap_or_default())
    }

    pub fn opt_uuid(&mut self) -> Result<Option<Uuid>, DbErr> {
        let parse = |text: String| {
            text.parse()
                .map_err(|_| DbErr::Type(format!("{text:?} is not a UUID")))
        };
        self.opt_text()?.map(parse).transpose()
    }

    pub fn uuid(&mut self) -> Result<Uuid, DbErr> {
        Ok(self.opt_uuid()?.unwrap_or_default())
    }

    pub fn opt_micros(&mut self) -> Result<Option<Micros>, DbErr> {
        Ok(self.opt_int()?.map(Micros))
    }

    pub fn micros(&mut self) -> Result<Micros, DbErr> {
        self.int().map(Micros)
    }

    pub fn opt_time(&mut self) -> Result<Option<DateTime<Utc>>, DbErr> {
        Ok(self.opt_int()?.and_then(DateTime::from_timestamp_micros))
    }

    pub fn time(&mut self) -> Result<DateTime<Utc>, DbErr> {
        Ok(self.opt_time()?.unwrap_or_default())
    }

    /// `id`, then `event_id`.
    pub fn event_ref(&mut self) -> Result<EventRef, DbErr> {
        let id = self.int()?;
        // Only an adopted table on MySQL lets such a row in.
        let bad = |_| {
            DbErr::Type(format!(
                "the event_id of the row with id {id} is not a UUID"
            ))
        };
        Ok(EventRef {
            row: RowId(id),
            event_id: self.text()?.parse().map_err(bad)?,
        })
    }

    /// `aggregate_type`, then `aggregate_id`.
    pub fn key(&mut self) -> Result<Key, DbErr> {
        Ok(Key {
            aggregate_type: self.text()?,
            aggregate_id: self.text()?,
        })
    }
}
