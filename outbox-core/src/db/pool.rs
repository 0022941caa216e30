//! Unprepared messages on a pooled connection, which is closed if its statement is given up.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sea_orm::{DbErr, QueryResult, RuntimeErr};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Database, Either, Executor};
use tokio::time::timeout;

use crate::Error;

/// How long a statement on the pool may take, with the wait for a connection.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// A connection does not keep a buffer that a message of this size has grown.
const LARGE: usize = 1 << 20;

/// What the last statement of a message gave.
#[derive(Default)]
pub(crate) struct Answer {
    pub rows: Vec<QueryResult>,
    pub affected: u64,
    /// By the statement before it.
    pub affected_before: u64,
}

/// Gives database work a deadline.
pub async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let timed = timeout(deadline, work).await;
    timed.unwrap_or(Err(Error::Timeout { waited: deadline }))
}

/// For an error of a statement that did not go through SeaORM.
pub fn db_err(error: sqlx::Error) -> DbErr {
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

struct InUse<D: Database>(PoolConnection<D>, Abandoned, fn(&D::QueryResult) -> u64);

impl<D: Database> Drop for InUse<D> {
    fn drop(&mut self) {
        if self.1 == Abandoned::Close {
            self.0.close_on_drop();
        }
    }
}

/// One connection, for work that rests on its session.
#[async_trait]
pub(crate) trait Connection: Send {
    /// Runs unprepared statements, and gives the answer to the last.
    async fn run(&mut self, sql: String) -> Result<Answer, DbErr>;
}

#[async_trait]
impl<D: Database> Connection for InUse<D>
where
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    QueryResult: From<D::Row>,
{
    async fn run(&mut self, sql: String) -> Result<Answer, DbErr> {
        run_on::<D>(&mut self.0, self.2, sql).await
    }
}

/// It has left its place in the pool to another.
struct Detached<D: Database>(D::Connection, fn(&D::QueryResult) -> u64);

#[async_trait]
impl<D: Database> Connection for Detached<D>
where
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    QueryResult: From<D::Row>,
{
    async fn run(&mut self, sql: String) -> Result<Answer, DbErr> {
        run_on::<D>(&mut self.0, self.1, sql).await
    }
}

async fn run_on<D: Database>(
    connection: &mut D::Connection,
    affected: fn(&D::QueryResult) -> u64,
    sql: String,
) -> Result<Answer, DbErr>
where
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    QueryResult: From<D::Row>,
{
    let (mut answer, mut rows) = (Answer::default(), Vec::new());
    // Safe: the text is ours, and `Sql` has escaped every value in it.
    let mut parts = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(connection);
    while let Some(part) = parts.try_next().await.map_err(db_err)? {
        match part {
            Either::Right(row) => rows.push(row.into()),
            Either::Left(end) => {
                answer = Answer {
                    rows: std::mem::take(&mut rows),
                    affected: affected(&end),
                    affected_before: answer.affected,
                };
            }
        }
    }
    Ok(answer)
}

#[async_trait]
pub(crate) trait Pool: Send + Sync {
    fn size(&self) -> u32;

    /// With [`Abandoned::Close`], nothing that is set on its session reaches the pool.
    async fn connection(&self) -> Result<Box<dyn Connection>, DbErr>;

    /// One that does not count against the pool's size, for long work beside the service.
    async fn detached(&self) -> Result<Box<dyn Connection>, DbErr>;

    async fn run(&self, sql: String) -> Result<Answer, DbErr>;

    /// After a switch-over, they lead where the connection did that was just found to only read.
    fn close_idle(&self);
}

pub(super) struct SqlxPool<'a, D: Database> {
    pub pool: &'a sqlx::Pool<D>,
    pub abandoned: Abandoned,
    pub affected: fn(&D::QueryResult) -> u64,
}

impl<D: Database> SqlxPool<'_, D> {
    async fn take(&self) -> Result<InUse<D>, DbErr> {
        let mut acquiring = std::pin::pin!(self.pool.acquire());
        let connection = match timeout(DEADLINE * 7 / 10, &mut acquiring).await {
            Ok(Err(late @ sqlx::Error::PoolTimedOut)) => Err(self.refusal().await.unwrap_or(late)),
            Ok(acquired) => acquired,
            Err(_) => tokio::select! {
                acquired = acquiring => acquired,
                Some(refusal) = self.refusal() => Err(refusal),
            },
        };
        Ok(InUse(
            connection.map_err(db_err)?,
            self.abandoned,
            self.affected,
        ))
    }

    /// Why the server takes no connection. The pool tries again until its time-out, and keeps no cause.
    async fn refusal(&self) -> Option<sqlx::Error> {
        if self.abandoned == Abandoned::Keep {
            return None;
        }
        let options = self.pool.connect_options();
        let trying = async { options.connect().await?.close().await };
        let error = timeout(DEADLINE / 5, trying).await.ok()?.err()?;
        error.as_database_error().is_some().then_some(error)
    }
}

#[async_trait]
impl<D: Database> Pool for SqlxPool<'_, D>
where
    InUse<D>: Connection,
    Detached<D>: Connection,
{
    fn size(&self) -> u32 {
        self.pool.options().get_max_connections()
    }

    async fn connection(&self) -> Result<Box<dyn Connection>, DbErr> {
        Ok(Box::new(self.take().await?))
    }

    async fn detached(&self) -> Result<Box<dyn Connection>, DbErr> {
        let connection = self.pool.acquire().await.map_err(db_err)?;
        Ok(Box::new(Detached::<D>(connection.detach(), self.affected)))
    }

    async fn run(&self, sql: String) -> Result<Answer, DbErr> {
        let (mut connection, is_large) = (self.take().await?, sql.len() > LARGE);
        let answer = connection.run(sql).await?;
        if is_large {
            connection.0.shrink_buffers();
        }
        // After an error it is closed too: after a failover it may lead to a server that only reads.
        connection.1 = Abandoned::Keep;
        if self.abandoned == Abandoned::Close {
            // The pool pings what it takes back, with no deadline. A link that went silent just now
            // would keep its place in the pool until the operating system gave it up.
            let returning = connection.0.return_to_pool();
            tokio::spawn(timeout(DEADLINE / 2, returning));
        }
        Ok(answer)
    }

    fn close_idle(&self) {
        for _ in 0..self.pool.num_idle() {
            if let Some(mut idle) = self.pool.try_acquire() {
                idle.close_on_drop();
            }
        }
    }
}
