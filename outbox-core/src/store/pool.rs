//! Statements on the pool, outside any transaction, each with a deadline.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, QueryResult, RuntimeErr};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Database, Either, Executor, Pool};
use uuid::Uuid;

use super::dialect::Heard;
use super::locking::KeyHash;
use super::{DEADLINE, Row, Sql, Store};
use crate::Error;

/// What the last statement of a message gave.
#[derive(Default)]
pub(super) struct Answer {
    pub rows: Vec<QueryResult>,
    pub affected: u64,
    /// By the statement before it.
    pub affected_before: u64,
}

impl Store {
    /// Runs what `write` returns, within the deadline.
    pub(super) async fn run(
        &self,
        deadline: Duration,
        write: impl FnOnce(&Sql) -> String,
    ) -> Result<Answer, Error> {
        let dialect = self.dialect()?;
        let sql = write(&Sql::literal(dialect));
        within(deadline, async {
            dialect
                .run(&self.db, sql)
                .await
                .map_err(|error| self.explain(db_err(error)))
        })
        .await
    }

    /// Runs a statement, and gives the number of rows that it matched.
    pub(super) async fn execute(&self, write: impl FnOnce(&Sql) -> String) -> Result<u64, Error> {
        Ok(self.run(DEADLINE, write).await?.affected)
    }

    pub(super) async fn query<T>(
        &self,
        write: impl FnOnce(&Sql) -> String,
        read: impl FnMut(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Vec<T>, Error> {
        self.query_within(DEADLINE, write, read).await
    }

    pub(super) async fn query_within<T>(
        &self,
        deadline: Duration,
        write: impl FnOnce(&Sql) -> String,
        mut read: impl FnMut(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Vec<T>, Error> {
        let backend = self.dialect()?.backend();
        let rows = self.run(deadline, write).await?.rows.into_iter();
        Ok(rows
            .map(|row| read(&mut Row::new(row, backend)))
            .collect::<Result<_, _>>()?)
    }

    /// Runs statements as one transaction under a parking lock, and counts the rows of the last.
    pub(super) async fn count_under_lock(
        &self,
        key: KeyHash,
        statements: impl FnOnce(&Sql) -> Vec<String>,
    ) -> Result<u64, Error> {
        let dialect = self.dialect()?;
        let statements = statements(&Sql::literal(dialect));
        if !self.has_one_writer() {
            let script = |sql: &Sql| sql.under_parking_lock(key, &(statements.join("; ") + ";"));
            let answer = self.run(DEADLINE, script).await?;
            let ends_in_commit = dialect.backend() == DbBackend::MySql;
            return Ok(if ends_in_commit {
                answer.affected_before
            } else {
                answer.affected
            });
        }
        // SQLite's connections outlive an error, so the driver must know of the transaction.
        within(DEADLINE, async {
            let (transaction, mut count) = (self.begin(None).await?, 0);
            for statement in statements {
                let written = transaction.execute_unprepared(&statement).await;
                count = written
                    .map_err(|error| self.explain(error))?
                    .rows_affected();
            }
            transaction.commit().await?;
            Ok(count)
        })
        .await
    }

    /// Whether the database takes one writer at a time.
    pub fn has_one_writer(&self) -> bool {
        self.dialect
            .is_some_and(|dialect| dialect.backend() == DbBackend::Sqlite)
    }

    /// Fails unless the database answers.
    pub async fn ping(&self) -> Result<(), Error> {
        self.execute(|_| "SELECT 1".into()).await.map(drop)
    }

    /// Only PostgreSQL can wake relays in other processes, and has a log that they can read.
    pub fn is_postgres(&self) -> bool {
        self.dialect
            .is_some_and(|dialect| dialect.backend() == DbBackend::Postgres)
    }

    pub(crate) async fn notify(&self, sender: Uuid) -> Result<(), Error> {
        match self.dialect()?.notify(&sender.to_string()) {
            Some(statement) => self.execute(|_| statement).await.map(drop),
            None => Ok(()),
        }
    }

    pub(crate) async fn listen(&self, heard: &Heard<'_>) -> Result<(), Error> {
        Ok(self
            .dialect()?
            .listen(&self.db, heard)
            .await
            .map_err(db_err)?)
    }
}

/// Gives database work a deadline.
pub async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let timed = tokio::time::timeout(deadline, work).await;
    timed.unwrap_or(Err(Error::Timeout { waited: deadline }))
}

pub(super) fn db_err(error: sqlx::Error) -> DbErr {
    DbErr::Query(RuntimeErr::SqlxError(error.into()))
}

/// What to do with a connection whose statement was given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Abandoned {
    /// The link may be silent, and the pool would wait for it without end.
    Close,
    /// There is no link, and closing an in-memory database would lose it.
    Keep,
}

struct InUse<D: Database>(PoolConnection<D>, Abandoned);

impl<D: Database> Drop for InUse<D> {
    fn drop(&mut self) {
        if self.1 == Abandoned::Close {
            self.0.close_on_drop();
        }
    }
}

/// One connection, for work that rests on its session.
#[async_trait]
pub(super) trait Connection: Send {
    /// Runs unprepared statements, and gives the answer to the last.
    async fn run(&mut self, sql: String) -> Result<Answer, sqlx::Error>;
}

pub(super) struct Kept<D: Database>(InUse<D>, fn(&D::QueryResult) -> u64);

#[async_trait]
impl<D: Database> Connection for Kept<D>
where
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    QueryResult: From<D::Row>,
{
    async fn run(&mut self, sql: String) -> Result<Answer, sqlx::Error> {
        let (mut answer, mut rows) = (Answer::default(), Vec::new());
        // Safe: the text is ours, and `Sql` has escaped every value in it.
        let mut parts = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(&mut *self.0.0);
        while let Some(part) = parts.try_next().await? {
            match part {
                Either::Right(row) => rows.push(row.into()),
                Either::Left(end) => {
                    answer = Answer {
                        rows: std::mem::take(&mut rows),
                        affected: self.1(&end),
                        affected_before: answer.affected,
                    };
                }
            }
        }
        Ok(answer)
    }
}

/// With [`Abandoned::Close`], nothing that is set on its session reaches the pool.
pub(super) async fn keep<D: Database>(
    pool: &Pool<D>,
    abandoned: Abandoned,
    affected: fn(&D::QueryResult) -> u64,
) -> Result<Box<dyn Connection>, sqlx::Error>
where
    Kept<D>: Connection,
{
    Ok(Box::new(Kept(
        InUse(pool.acquire().await?, abandoned),
        affected,
    )))
}

pub(super) async fn run_on<D: Database>(
    pool: &Pool<D>,
    sql: String,
    abandoned: Abandoned,
    affected: fn(&D::QueryResult) -> u64,
) -> Result<Answer, sqlx::Error>
where
    Kept<D>: Connection,
{
    let mut kept = Kept(InUse(pool.acquire().await?, abandoned), affected);
    let answer = kept.run(sql).await?;
    let Kept(mut connection, _) = kept;
    // After an error it is closed too: after a failover it may lead to a server that only reads.
    connection.1 = Abandoned::Keep;
    if abandoned == Abandoned::Close {
        // The pool pings what it takes back, with no deadline. A link that went silent just now
        // would keep its place in the pool until the operating system gave it up.
        let returning = connection.0.return_to_pool();
        tokio::spawn(tokio::time::timeout(DEADLINE / 2, returning));
    }
    Ok(answer)
}
