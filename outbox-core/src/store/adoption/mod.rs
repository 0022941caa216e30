//! Taking over a hand-made `outbox_events` in place, while its writers go on.
//!
//! Nothing changes unless the table passes every check. Then columns are added without a rewrite,
//! old rows get event ids in batches, and indexes are built beside the writers. No column of theirs
//! changes its type, which would break their prepared statements. `exact_payload` comes last and
//! marks the table as ours, so a run that was cut short is simply run again.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod sent_rows;
#[cfg(feature = "sqlite")]
mod sqlite;
mod table;

use std::time::Duration;

use backon::BackoffBuilder;
use sea_orm::DbErr;
use tokio::time::{Instant, sleep};

use super::migrating::patiently;
use super::pool::{Connection, db_err};
use super::{Dialect, Row, Store, Trouble};
use crate::Error;
use table::{Column, Kind, Table};

/// How many rows get their event ids in one transaction.
const BATCH: usize = 5000;

const TURN_POLL: Duration = Duration::from_millis(200);

/// The longest rest after a batch that kept writers out.
const REST: Duration = Duration::from_secs(1);

/// What a batch locks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lock {
    Rows,
    /// For pending rows. If they alone were locked, an old poller with `SKIP LOCKED` would pass
    /// them by and send later events first.
    Table,
}

/// What differs between databases. All of it runs on one connection.
pub(super) trait Adopting {
    /// Sets the connection up. `home` is an expression for PostgreSQL's schema.
    fn set_up(&self, _home: &str) -> Option<String> {
        None
    }

    /// A query that gives a row once no other instance is adopting, and from then on keeps them out.
    fn try_turn(&self) -> &'static str;

    /// A query for each column's name and type, and for 1 or 0: whether it takes NULL, and whether
    /// the database fills it.
    fn columns(&self) -> &'static str;

    /// A query for each index's name, and for 1 if it is complete.
    fn indexes(&self) -> &'static str;

    /// A query for what is wrong beyond the columns' types, in words.
    fn flaws(&self) -> &'static str;

    /// A privilege that a later step needs, and a harmless statement that is denied without it.
    fn try_privilege(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The types that will do, as [`columns`](Self::columns) names them. The first is best.
    fn types(&self, kind: Kind) -> &'static [&'static str];

    /// Conditions that no row may meet, each with its meaning, beyond those of every database.
    fn bad_rows(&self) -> &'static [(&'static str, &'static str)];

    /// A condition for a row whose `event_id` the relay could not use.
    fn is_no_uuid(&self) -> &'static str;

    /// Moves their indexes out of the way, and adds what new rows need.
    fn widen(&self, table: &Table) -> Vec<String>;

    /// An expression for a new UUID.
    fn new_event_id(&self) -> &'static str;

    /// Wraps a batch's UPDATE, so that it soon gives up waiting for a lock.
    fn batch(&self, update: String, _lock: Lock) -> String {
        update
    }

    /// More assignments for a batch, each after a comma, that keep their columns as they are.
    fn keeping(&self, _table: &Table) -> String {
        String::new()
    }

    /// Builds the indexes that the table lacks, and then marks it as ours.
    fn finish(&self, table: &Table) -> Vec<String>;
}

impl Store {
    pub(super) async fn adopt(&self, home: &str) -> Result<(), Error> {
        let dialect = self.dialect()?;
        let mut adoption = Adoption {
            connection: dialect.connection(&self.db).await.map_err(db_err)?,
            store: self,
            dialect,
        };
        if let Some(set_up) = dialect.set_up(home) {
            adoption.run(set_up).await?;
        }
        // Waiting inside a statement would keep a snapshot, for which the other's index build waits.
        while adoption.run(dialect.try_turn().into()).await?.is_empty() {
            sleep(TURN_POLL).await;
        }
        let table = adoption.inspect().await?;
        if table.is_ours() {
            return Ok(());
        }
        adoption.check(&table).await?;

        tracing::info!("adopting the hand-made outbox_events: adding columns and event ids");
        adoption.apply(dialect.widen(&table)).await?;
        adoption.give_event_ids(&table).await?;
        tracing::info!("building its indexes, which waits for the transactions that are open now");
        let table = adoption.inspect().await?;
        adoption.apply(dialect.finish(&table)).await?;
        tracing::info!(
            "outbox_events is adopted. Its rows, and any with a value in a column of your own, stay until a relay names a retention"
        );
        Ok(())
    }
}

struct Adoption<'a> {
    connection: Box<dyn Connection>,
    store: &'a Store,
    dialect: &'static dyn Dialect,
}

impl Adoption<'_> {
    /// Runs one message. It is tried again while the table is in use.
    async fn run(&mut self, sql: String) -> Result<Vec<Row>, Error> {
        let mut pauses = patiently().build().enumerate();
        loop {
            let error = match self.connection.run(sql.clone()).await {
                Ok(answer) => {
                    let row = |row| Row::new(row, self.dialect.backend());
                    return Ok(answer.rows.into_iter().map(row).collect());
                }
                Err(error) => db_err(error),
            };
            match (self.store.trouble(&error), pauses.next()) {
                (Trouble::Contention, Some((tries, pause))) => {
                    if tries == 3 {
                        tracing::warn!("waiting for a transaction that uses outbox_events to end");
                    }
                    sleep(pause).await;
                }
                // On SQLite instances do not take turns.
                (Trouble::DuplicateColumn, _) => return Ok(Vec::new()),
                _ => return Err(error.into()),
            }
        }
    }

    async fn query<T>(
        &mut self,
        sql: &str,
        read: impl Fn(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Vec<T>, Error> {
        let mut rows = self.run(sql.into()).await?;
        Ok(rows.iter_mut().map(read).collect::<Result<_, _>>()?)
    }

    async fn number(&mut self, of: &str, from: &str) -> Result<Option<i64>, Error> {
        let sql = format!("SELECT {} FROM {from}", self.dialect.as_int(of));
        Ok(self.query(&sql, Row::opt_int).await?.pop().flatten())
    }

    async fn apply(&mut self, messages: Vec<String>) -> Result<(), Error> {
        for message in messages {
            self.run(message).await?;
        }
        Ok(())
    }

    async fn inspect(&mut self) -> Result<Table, Error> {
        let column = |row: &mut Row| {
            Ok(Column {
                name: row.text()?,
                type_name: row.text()?,
                takes_null: row.int()? != 0,
                is_filled: row.int()? != 0,
            })
        };
        let index = |row: &mut Row| Ok((row.text()?, row.int()? != 0));
        Ok(Table {
            columns: self.query(self.dialect.columns(), column).await?,
            indexes: self.query(self.dialect.indexes(), index).await?,
        })
    }

    async fn check(&mut self, table: &Table) -> Result<(), Error> {
        let mut differences = table.differences(self.dialect);
        // The other checks name columns, and take their types for granted.
        let columns_fit = differences.is_empty();
        if table.has_textbook_columns() {
            differences.extend(self.query(self.dialect.flaws(), Row::text).await?);
        }
        if columns_fit {
            for (condition, meaning) in table.bad_rows(self.dialect) {
                let rows = format!("outbox_events WHERE {condition}");
                if let Some(id) = self.number("MIN(id)", &rows).await? {
                    differences.push(format!("some rows, the first with id {id}, {meaning}"));
                }
            }
        }
        if differences.is_empty() {
            differences = self.signs_of_sent_rows(table.own_columns()).await?;
        }
        if let Some((privilege, trial)) = self.dialect.try_privilege()
            && differences.is_empty()
            && let Err(error) = self.run(trial.into()).await
        {
            if self.store.trouble_in(&error) != Trouble::Denied {
                return Err(error);
            }
            differences.push(format!("this role needs {privilege}"));
        }
        match differences.is_empty() {
            true => Ok(()),
            false => Err(Error::CannotAdopt { differences }),
        }
    }

    /// Every row without one is committed by now, since adding the column waited for its writer.
    async fn give_event_ids(&mut self, table: &Table) -> Result<(), Error> {
        let last = self.number("MAX(id)", "outbox_events").await?.unwrap_or(0);
        let mut after = 0;
        loop {
            let began = Instant::now();
            let batch = format!(
                "(SELECT id FROM outbox_events WHERE id > {after} AND id <= {last} ORDER BY id LIMIT {BATCH}) b"
            );
            let Some(end) = self.number("MAX(id)", &batch).await? else {
                return Ok(());
            };
            // MariaDB briefly locks the row after a range too.
            let pending = format!(
                "(SELECT id, published_at FROM outbox_events WHERE id > {after} ORDER BY id LIMIT {}) b \
                 WHERE published_at IS NULL",
                BATCH + 1
            );
            let pending = self.number("MIN(id)", &pending).await?;
            let lock = pending.map_or(Lock::Rows, |_| Lock::Table);
            let update = format!(
                "UPDATE outbox_events SET event_id = {}{} WHERE id > {after} AND id <= {end} AND event_id IS NULL",
                self.dialect.new_event_id(),
                self.dialect.keeping(table)
            );
            self.run(self.dialect.batch(update, lock)).await?;
            after = end;
            if lock == Lock::Table || self.store.has_one_writer() {
                sleep(began.elapsed().min(REST)).await;
            }
        }
    }
}
