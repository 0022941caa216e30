//! A transaction that leaves its pool in good order, however it ends.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::dialect::{Dialect, answer_in};
use super::returning::{CloseOnDrop, Release};

/// How long an end that nobody awaits may take, before the server is asked whether it is at work.
const PATIENCE: Duration = Duration::from_secs(5);

/// An open transaction. Dropping it rolls back.
pub struct Transaction {
    /// Taken by the end.
    open: Option<DatabaseTransaction>,
    /// Missing if there is no link that could fail, as on SQLite.
    server: Option<Server>,
    /// It may be a savepoint of a transaction that goes on, so it cannot end in the background.
    is_adopted: bool,
    /// Undoes the settings of its session.
    reset: Option<&'static str>,
    /// A statement is running, or was given up.
    is_busy: AtomicBool,
    met_read_only: AtomicBool,
}

#[derive(Clone)]
struct Server {
    dialect: &'static dyn Dialect,
    pool: DatabaseConnection,
    began: Instant,
}

#[derive(Clone, Copy)]
enum End {
    Commit,
    Rollback,
}

impl Transaction {
    pub(super) fn new(
        open: DatabaseTransaction,
        (dialect, pool): (Option<&'static dyn Dialect>, &DatabaseConnection),
        is_adopted: bool,
    ) -> Self {
        let server = |dialect| Server {
            dialect,
            pool: pool.clone(),
            began: Instant::now(),
        };
        Self {
            open: Some(open),
            server: dialect.filter(|it| !it.has_one_writer()).map(server),
            is_adopted,
            reset: None,
            is_busy: AtomicBool::new(false),
            met_read_only: AtomicBool::new(false),
        }
    }

    /// From now on the pool gets the connection back only after this statement has run on it.
    pub(crate) fn reset_with(&mut self, statement: Option<&'static str>) {
        self.reset = statement;
    }

    /// Runs statements of this transaction, and notes what they show about its connection.
    pub(crate) async fn run<T>(
        &self,
        statements: impl Future<Output = Result<T, DbErr>>,
    ) -> Result<T, DbErr> {
        self.is_busy.store(true, Ordering::Relaxed);
        let result = statements.await;
        self.is_busy.store(false, Ordering::Relaxed);
        if let (Err(error), Some(Server { dialect, pool, .. })) = (&result, &self.server)
            && answer_in(error).is_some_and(|answer| dialect.is_read_only(answer))
        {
            self.met_read_only.store(true, Ordering::Relaxed);
            dialect.pool(pool).close_idle();
        }
        result
    }

    /// If it is dropped half way, it may still commit.
    pub async fn commit(mut self) -> Result<(), DbErr> {
        self.end(End::Commit).await
    }

    pub(crate) async fn rollback(mut self) -> Result<(), DbErr> {
        self.end(End::Rollback).await
    }

    fn release(&self) -> Release {
        match self.met_read_only.load(Ordering::Relaxed) {
            true => Release::Close,
            false => Release::Return,
        }
    }

    fn end(&mut self, end: End) -> Ending {
        let (open, reset) = (self.open.take(), self.reset);
        let work = async move {
            let mut open = open;
            if let Some(reset) = reset {
                // In one message, so that the session's time-outs last as long as its locks do.
                let mut unless_reset = CloseOnDrop(open);
                let word = match end {
                    End::Commit => "COMMIT",
                    End::Rollback => "ROLLBACK",
                };
                if let Some(open) = &unless_reset.0 {
                    open.execute_unprepared(&format!("{word}; {reset}")).await?;
                }
                open = unless_reset.0.take();
            }
            match (open, end) {
                (Some(open), End::Commit) => open.commit().await,
                (Some(open), End::Rollback) => open.rollback().await,
                (None, _) => Ok(()),
            }
        };
        Ending {
            work: Some(work.boxed()),
            release: self.server.is_some().then(|| self.release()),
            server: self.server.clone().filter(|_| !self.is_adopted),
        }
    }
}

impl Deref for Transaction {
    type Target = DatabaseTransaction;

    fn deref(&self) -> &DatabaseTransaction {
        self.open.as_ref().expect("only its end takes it")
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.open.is_none() || self.server.is_none() {
            return;
        }
        match *self.is_busy.get_mut() || self.reset.is_some() {
            true => drop(self.end(End::Rollback)),
            false => self.release().during(|| self.open = None),
        }
    }
}

/// A commit or a rollback, which goes on in the background if it is dropped.
struct Ending {
    work: Option<BoxFuture<'static, Result<(), DbErr>>>,
    release: Option<Release>,
    /// Missing if it cannot go on in the background.
    server: Option<Server>,
}

impl Future for Ending {
    type Output = Result<(), DbErr>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let release = self.release;
        let mut poll =
            || (self.work.as_mut()).map_or(Poll::Pending, |work| work.poll_unpin(context));
        let ended = ready!(match release {
            Some(release) => release.during(poll),
            None => poll(),
        });
        self.work = None;
        Poll::Ready(ended)
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let (Some(_), Some(server), Ok(runtime)) =
            (&self.work, self.server.take(), Handle::try_current())
        else {
            return;
        };
        let mut rest = CloseOnDrop(Some(Self {
            work: self.work.take(),
            release: self.release,
            server: None,
        }));
        let given_up = Instant::now();
        // A silent link must leave the pool. A statement that waits for a lock must keep its place,
        // or each one that is given up would leave a process on the server.
        runtime.spawn(async move {
            let Server {
                dialect,
                pool,
                began,
            } = &server;
            let ages = || given_up.elapsed()..began.elapsed();
            while let Some(ending) = &mut rest.0
                && timeout(PATIENCE, ending).await.is_err()
                && dialect.may_be_working(pool, ages()).await
            {}
            drop(rest);
        });
    }
}
