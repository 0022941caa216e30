//! The application's pool with its dialect: running statements, and reading their errors.

use std::time::Duration;

use backon::{BackoffBuilder, Retryable};
use outbox_macros::sql;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseConnectionType, DatabaseTransaction, DbBackend,
    DbErr, IsolationLevel, RuntimeErr,
};

use super::dialect::{Dialect, ErrorClass, Scope, answer_in};
use super::guarded::Transaction;
use super::locking::LockKey;
use super::pool::{Answer, DEADLINE, within};
use super::row::Row;
use super::sql::Sql;
use super::values::Micros;
use crate::Error;

/// One database. Statements on it run outside any transaction, within [`DEADLINE`] unless they name another.
#[derive(Clone)]
pub struct Db {
    pool: DatabaseConnection,
    /// Missing for a connection that is disconnected, a mock, or of a database whose feature is off.
    dialect: Option<&'static dyn Dialect>,
}

pub(crate) fn dialect_of(backend: DbBackend) -> Result<&'static dyn Dialect, Error> {
    match backend {
        #[cfg(feature = "postgres")]
        DbBackend::Postgres => Ok(&super::postgres::Postgres),
        #[cfg(feature = "mysql")]
        DbBackend::MySql => Ok(&super::mysql::Mysql),
        #[cfg(feature = "sqlite")]
        DbBackend::Sqlite => Ok(&super::sqlite::Sqlite),
        _ => Err(unsupported()),
    }
}

fn unsupported() -> Error {
    Error::invalid(
        "this kind of database connection",
        "turn on the feature `postgres`, `mysql` or `sqlite` for it, and pass a real connection",
    )
}

impl Db {
    pub(crate) fn new(pool: DatabaseConnection) -> Self {
        let backend = match pool.inner {
            #[cfg(feature = "postgres")]
            DatabaseConnectionType::SqlxPostgresPoolConnection(_) => Some(DbBackend::Postgres),
            #[cfg(feature = "mysql")]
            DatabaseConnectionType::SqlxMySqlPoolConnection(_) => Some(DbBackend::MySql),
            #[cfg(feature = "sqlite")]
            DatabaseConnectionType::SqlxSqlitePoolConnection(_) => Some(DbBackend::Sqlite),
            DatabaseConnectionType::Disconnected => None,
            #[allow(unreachable_patterns, reason = "SeaORM's features add variants")]
            _ => None,
        };
        let dialect = backend.and_then(|backend| dialect_of(backend).ok());
        Self { pool, dialect }
    }

    pub fn pool(&self) -> &DatabaseConnection {
        &self.pool
    }

    pub(crate) fn dialect(&self) -> Result<&'static dyn Dialect, Error> {
        self.dialect.ok_or_else(unsupported)
    }

    pub fn backend(&self) -> Option<DbBackend> {
        self.dialect.map(|dialect| dialect.backend())
    }

    /// Tells databases apart within a process. It holds no password.
    pub fn address(&self) -> String {
        let address = self.dialect.map(|dialect| dialect.address(&self.pool));
        address.unwrap_or_default()
    }

    /// How many connections can write at once.
    pub fn writers(&self) -> usize {
        let server = self.dialect.filter(|dialect| !dialect.has_one_writer());
        server.map_or(1, |dialect| dialect.pool(&self.pool).size() as usize)
    }

    /// Whether the database itself takes one writer at a time.
    pub fn has_one_writer(&self) -> bool {
        self.dialect.is_some_and(Dialect::has_one_writer)
    }

    /// Whether a subquery can start its walk of an index at a value of the outer row.
    pub fn seeks_in_subqueries(&self) -> bool {
        self.dialect.is_some_and(Dialect::seeks_in_subqueries)
    }

    /// The text to send, for a statement in a transaction of our own.
    pub fn render(&self, sql: &Sql) -> Result<String, Error> {
        Ok(sql.literal(self.dialect()?))
    }

    pub(crate) async fn send(&self, deadline: Duration, sql: Sql) -> Result<Answer, Error> {
        let sql = self.render(&sql)?;
        self.on_pool(deadline, self.dialect()?.run(&self.pool, deadline, &sql))
            .await
    }

    async fn on_pool<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = Result<T, DbErr>>,
    ) -> Result<T, Error> {
        let result = within(deadline, async {
            work.await.map_err(|error| self.explain(error))
        })
        .await;
        if result.as_ref().is_err_and(|error| self.is_read_only(error)) {
            self.dialect()?.pool(&self.pool).close_idle();
        }
        result
    }

    pub async fn run(&self, sql: Sql) -> Result<(), Error> {
        self.count(sql).await.map(drop)
    }

    /// Gives the number of rows that the last statement matched.
    pub async fn count(&self, sql: Sql) -> Result<u64, Error> {
        Ok(self.send(DEADLINE, sql).await?.affected)
    }

    /// Whether a query gives a row.
    pub async fn exists(&self, sql: Sql) -> Result<bool, Error> {
        Ok(!self.send(DEADLINE, sql).await?.rows.is_empty())
    }

    pub async fn query<T>(
        &self,
        sql: Sql,
        read: impl FnMut(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Vec<T>, Error> {
        self.query_within(DEADLINE, sql, read).await
    }

    pub async fn query_one<T>(
        &self,
        sql: Sql,
        read: impl FnMut(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Option<T>, Error> {
        Ok(self.query(sql, read).await?.pop())
    }

    pub async fn query_within<T>(
        &self,
        deadline: Duration,
        sql: Sql,
        mut read: impl FnMut(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Vec<T>, Error> {
        let backend = self.dialect()?.backend();
        let rows = self.send(deadline, sql).await?.rows.into_iter();
        let rows = rows.map(|row| read(&mut Row::new(row, backend)));
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The first row of a query in a transaction of our own.
    pub async fn query_in(
        &self,
        transaction: &Transaction,
        sql: &Sql,
    ) -> Result<Option<Row>, Error> {
        let dialect = self.dialect()?;
        let row = transaction
            .run(transaction.query_one_raw(sql.bound(dialect)))
            .await;
        Ok(row
            .map_err(|error| self.explain(error))?
            .map(|row| Row::new(row, dialect.backend())))
    }

    /// Runs statements as one transaction under parking locks, and counts the rows of the last.
    pub async fn run_locked(&self, keys: &[LockKey], statements: Vec<Sql>) -> Result<u64, Error> {
        let running = self
            .dialect()?
            .run_under_parking_locks(&self.pool, keys, statements);
        self.on_pool(DEADLINE, running).await
    }

    /// For [`run_locked`](Self::run_locked): takes the handler lock, or soon fails as contention.
    pub fn handler_lock(&self, key: LockKey) -> Result<Sql, Error> {
        Ok(Sql::raw(self.dialect()?.handler_lock(key)))
    }

    /// Whether no handler is running for the key right now.
    pub async fn is_key_free(&self, key: LockKey) -> Result<bool, Error> {
        self.exists(self.dialect()?.try_handler_lock(key)).await
    }

    pub async fn clock(&self) -> Result<Micros, Error> {
        let now = self.query_one(sql!("SELECT @micros(@now)"), Row::micros);
        Ok(now.await?.unwrap_or_default())
    }

    /// Fails unless the database answers.
    pub async fn ping(&self) -> Result<(), Error> {
        self.run(Sql::raw("SELECT 1")).await
    }

    pub(crate) async fn begin(&self, level: Option<IsolationLevel>) -> Result<Transaction, Error> {
        let open = self.dialect()?.begin(&self.pool, level).await?;
        Ok(Transaction::new(open, (self.dialect, &self.pool), false))
    }

    /// Begins a transaction whose statements have the settings of those on the pool.
    pub async fn begin_own(&self) -> Result<Transaction, Error> {
        let transaction = self.begin(Some(IsolationLevel::ReadCommitted)).await?;
        let preamble = self.dialect()?.preamble(DEADLINE);
        if !preamble.is_empty() {
            transaction
                .run(transaction.execute_unprepared(&preamble))
                .await?;
        }
        Ok(transaction)
    }

    pub(crate) fn adopt(&self, open: DatabaseTransaction) -> Transaction {
        Transaction::new(open, (self.dialect, &self.pool), true)
    }

    /// Tries work again after each of the pauses, for as long as it meets contention.
    pub async fn retry_contention<T, F: Future<Output = Result<T, Error>>>(
        &self,
        pauses: impl BackoffBuilder,
        work: impl FnMut() -> F,
    ) -> Result<T, Error> {
        let is_contention = |error: &Error| self.classify(error) == ErrorClass::Contention;
        work.retry(pauses).when(is_contention).await
    }

    pub fn classify(&self, error: &Error) -> ErrorClass {
        match error {
            Error::Database(cause) | Error::Poisoned { source: cause } => self.classify_orm(cause),
            Error::Timeout { .. } | Error::CommitUnknown(_) => ErrorClass::Outage,
            Error::Conflict { .. } => ErrorClass::Contention,
            Error::SchemaMissing => ErrorClass::MissingTable,
            _ => ErrorClass::Other,
        }
    }

    /// For an error whose class is transient.
    pub fn scope(&self, error: &Error) -> Scope {
        match error {
            Error::Database(cause) | Error::Poisoned { source: cause } => self.scope_orm(cause),
            Error::CommitUnknown(commit) => self.scope_orm(&commit.source),
            Error::Conflict { .. } => Scope::Own,
            _ => Scope::Shared,
        }
    }

    pub(crate) fn scope_orm(&self, error: &DbErr) -> Scope {
        match (error, answer_in(error).zip(self.dialect)) {
            (_, Some((answer, dialect))) => dialect.scope(answer),
            // A statement can break its own link, as one that is too large does.
            (
                DbErr::Exec(RuntimeErr::SqlxError(cause))
                | DbErr::Query(RuntimeErr::SqlxError(cause)),
                _,
            ) if matches!(**cause, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)) => Scope::Own,
            _ => Scope::Shared,
        }
    }

    /// Whether a write met a server that only reads. That connection has then left the pool.
    pub(crate) fn is_read_only(&self, error: &Error) -> bool {
        let (Error::Database(cause) | Error::Poisoned { source: cause }) = error else {
            return false;
        };
        let answer = answer_in(cause).zip(self.dialect);
        answer.is_some_and(|(answer, dialect)| dialect.is_read_only(answer))
    }

    pub(crate) fn classify_orm(&self, error: &DbErr) -> ErrorClass {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, WorkerCrashed};
        match error {
            DbErr::ConnectionAcquire(_) => ErrorClass::Outage,
            DbErr::Conn(RuntimeErr::SqlxError(cause))
            | DbErr::Exec(RuntimeErr::SqlxError(cause))
            | DbErr::Query(RuntimeErr::SqlxError(cause)) => match (&**cause, self.dialect) {
                (Database(answer), _) if answer.is_unique_violation() => ErrorClass::Duplicate,
                (Database(answer), Some(dialect)) => dialect.classify(&**answer),
                // How rustls reports a certificate that it does not trust.
                (Io(io), _) if io.kind() == std::io::ErrorKind::InvalidData => ErrorClass::Other,
                (Io(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed, _) => {
                    ErrorClass::Outage
                }
                _ => ErrorClass::Other,
            },
            _ => ErrorClass::Other,
        }
    }

    pub(crate) fn is_stale_snapshot(&self, error: &DbErr) -> bool {
        let answer = answer_in(error).zip(self.dialect);
        answer.is_some_and(|(answer, dialect)| dialect.is_stale_snapshot(answer))
    }

    /// Whether a failed COMMIT is known not to have happened.
    pub(crate) fn proves_rollback(&self, error: &DbErr) -> bool {
        let answer = answer_in(error).zip(self.dialect);
        answer.is_some_and(|(answer, dialect)| dialect.proves_rollback(answer))
    }

    /// Turns "no such table" and the like from one of our own statements into what to do about it.
    pub(crate) fn explain(&self, error: DbErr) -> Error {
        match answer_in(&error).zip(self.dialect) {
            Some((answer, dialect)) if dialect.is_row_security(answer) => {
                Error::row_security(answer.message())
            }
            _ if self.classify_orm(&error) == ErrorClass::MissingTable => Error::SchemaMissing,
            _ => Error::Database(error),
        }
    }
}
