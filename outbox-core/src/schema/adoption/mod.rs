//! Taking over a hand-made `outbox_events` in place, while its writers go on.
//!
//! Nothing changes unless the table passes every check. Then columns are added without a rewrite,
//! old rows get event ids in batches, and indexes are built beside the writers. No column of theirs
//! changes its type, which would break their prepared statements. `exact_payload` comes last and
//! marks the table as ours, so a run that was cut short is simply run again.

mod sent_rows;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use sea_orm::DbErr;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::db::catalog::{Column, Lock, Table};
use crate::db::pool::Connection;
use crate::db::{Db, Dialect, ErrorClass, Row, SchemaName, Sql, sql};

/// How long a script may take, and how long it is tried again while a table is in use.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// How many rows get their event ids in one transaction.
const BATCH: usize = 5000;

pub(super) const TURN_POLL: Duration = Duration::from_millis(200);

/// The longest rest after a batch that kept writers out.
const REST: Duration = Duration::from_secs(1);

/// The pauses between tries of a statement that found its table in use.
pub(super) fn pauses() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(Duration::from_secs(2))
        .with_total_delay(Some(LONGEST_WAIT))
        .without_max_times()
        .with_jitter()
}

pub(super) async fn adopt(db: &Db, schema: Option<SchemaName<'_>>) -> Result<(), Error> {
    let dialect = db.dialect()?;
    let connection = dialect.pool(db.pool()).connection().await?;
    let mut adoption = Adoption {
        connection,
        db,
        dialect,
    };
    adoption
        .apply(Vec::from_iter(dialect.set_up(schema)))
        .await?;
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

struct Adoption<'a> {
    connection: Box<dyn Connection>,
    db: &'a Db,
    dialect: &'static dyn Dialect,
}

impl Adoption<'_> {
    /// Runs one message. It is tried again while the table is in use.
    async fn run(&mut self, sql: String) -> Result<Vec<Row>, Error> {
        let (db, backend, sql, mut tries) = (self.db, self.dialect.backend(), &sql, 0);
        let connection = &tokio::sync::Mutex::new(&mut self.connection);
        let answer = (|| async move { connection.lock().await.run(sql.clone()).await })
            .retry(pauses())
            .when(|error| db.classify_orm(error) == ErrorClass::Contention)
            .notify(|_, _| {
                tries += 1;
                if tries == 4 {
                    tracing::warn!("waiting for a transaction that uses outbox_events to end");
                }
            })
            .await;
        match answer {
            Ok(answer) => Ok(answer
                .rows
                .into_iter()
                .map(|row| Row::new(row, backend))
                .collect()),
            // On SQLite instances do not take turns.
            Err(error) if db.classify_orm(&error) == ErrorClass::DuplicateColumn => Ok(Vec::new()),
            Err(error) => Err(error.into()),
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

    async fn number(&mut self, select: Sql) -> Result<Option<i64>, Error> {
        let found = self
            .query(&select.literal(self.dialect), Row::opt_int)
            .await;
        Ok(found?.pop().flatten())
    }

    /// The first row that meets a condition.
    async fn first_row(&mut self, condition: Sql) -> Result<Option<i64>, Error> {
        self.number(sql!(
            "SELECT @int(MIN(id)) FROM outbox_events WHERE {condition}"
        ))
        .await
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
                takes_null: row.flag()?,
                is_filled: row.flag()?,
            })
        };
        let index = |row: &mut Row| Ok((row.text()?, row.flag()?));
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
                if let Some(id) = self.first_row(Sql::raw(condition)).await? {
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
            if self.db.classify(&error) != ErrorClass::Denied {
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
        let last = self
            .number(sql!("SELECT @int(MAX(id)) FROM outbox_events"))
            .await?
            .unwrap_or(0);
        let mut after = 0_i64;
        loop {
            let began = Instant::now();
            let end = sql!(
                "SELECT @int(MAX(id)) FROM
                 (SELECT id FROM outbox_events WHERE id > {after} AND id <= {last} ORDER BY id LIMIT {BATCH}) b"
            );
            let Some(end) = self.number(end).await? else {
                return Ok(());
            };
            // MariaDB briefly locks the row after a range too.
            let pending = sql!(
                "SELECT @int(MIN(id)) FROM
                 (SELECT id, published_at FROM outbox_events WHERE id > {after} ORDER BY id LIMIT {(BATCH + 1)}) b
                 WHERE published_at IS NULL"
            );
            let pending = self.number(pending).await?;
            let lock = pending.map_or(Lock::Rows, |_| Lock::Table);
            let update = format!(
                "UPDATE outbox_events SET event_id = {}{} WHERE id > {after} AND id <= {end} AND event_id IS NULL",
                self.dialect.new_event_id(),
                self.dialect.keeping(table)
            );
            self.run(self.dialect.batch(update, lock)).await?;
            after = end;
            if lock == Lock::Table || self.db.has_one_writer() {
                sleep(began.elapsed().min(REST)).await;
            }
        }
    }
}
