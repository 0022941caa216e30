//! Our own statements inside a unit of work.

use sea_orm::{ConnectionTrait, DbErr};

use super::journal::SharedJournal;
use crate::Error;
use crate::db::{Db, Row, Sql};
use crate::schema::needs_format_2;

/// A unit of work, as the code that stores things in it sees it.
pub struct Link<'a, C> {
    pub(super) connection: &'a C,
    pub(super) db: &'a Db,
    pub(super) journal: &'a SharedJournal,
}

impl<C: ConnectionTrait> Link<'_, C> {
    /// Gives the number of rows that it matched.
    pub(super) async fn count(&self, sql: Sql) -> Result<u64, Error> {
        let done = self
            .connection
            .execute_raw(sql.bound(self.db.dialect()?))
            .await;
        Ok(done.map_err(|error| self.explain(error))?.rows_affected())
    }

    pub(super) async fn rows(&self, sql: Sql) -> Result<Vec<Row>, Error> {
        let dialect = self.db.dialect()?;
        let rows = self.connection.query_all_raw(sql.bound(dialect)).await;
        let rows = rows.map_err(|error| self.explain(error))?.into_iter();
        Ok(rows.map(|row| Row::new(row, dialect.backend())).collect())
    }

    /// Runs a write that gives `None` if its row has changed. Under snapshot isolation the server
    /// fails the statement instead, which is the same conflict, though it poisons.
    pub(super) async fn unless_stale<T>(
        &self,
        write: impl Future<Output = Result<Option<T>, DbErr>>,
    ) -> Result<Option<T>, DbErr> {
        match self.journal.guard(write).await {
            Err(error) if self.db.is_stale_snapshot(&error) => Ok(None),
            written => written,
        }
    }

    /// For what follows a write that must not commit without it.
    pub(super) fn or_poison<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        result.inspect_err(|error| self.journal.lock().fail(DbErr::Custom(error.to_string())))
    }

    fn explain(&self, error: DbErr) -> Error {
        needs_format_2(self.db.explain(error))
    }
}
