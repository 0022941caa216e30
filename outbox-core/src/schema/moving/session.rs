//! The one connection of a move.

use backon::BackoffBuilder;
use sea_orm::DbErr;
use tokio::time::sleep;

use crate::Error;
use crate::db::moving::{OldColumn, OldTable};
use crate::db::pool::Connection;
use crate::db::{Db, Dialect, ErrorClass, Row, SchemaName, sql};
use crate::schema::adoption::{TURN_POLL, pauses};

pub(super) struct Session<'a> {
    connection: Box<dyn Connection>,
    pub db: &'a Db,
    pub dialect: &'static dyn Dialect,
}

/// The pauses between tries of work that found its table in use.
pub(super) struct Retries<'a> {
    db: &'a Db,
    pauses: backon::ExponentialBackoff,
    tries: u32,
}

impl Retries<'_> {
    /// Waits for the next try, or gives the error back if there is none.
    pub async fn after(&mut self, error: Error) -> Result<(), Error> {
        let is_in_use = self.db.classify(&error) == ErrorClass::Contention;
        let pause = self.pauses.next().filter(|_| is_in_use).ok_or(error)?;
        self.tries += 1;
        if self.tries == 4 {
            tracing::warn!("waiting for a transaction that uses the old table to end");
        }
        sleep(pause).await;
        Ok(())
    }
}

impl<'a> Session<'a> {
    pub async fn open(db: &'a Db, schema: Option<SchemaName<'_>>) -> Result<Self, Error> {
        let dialect = db.dialect()?;
        if let Some(schema) = schema.filter(|_| !dialect.has_schemas()) {
            return Err(schema.unsupported());
        }
        let connection = dialect.pool(db.pool()).connection().await?;
        let mut session = Self {
            connection,
            db,
            dialect,
        };
        session.run_any(dialect.set_up(schema)).await?;
        Ok(session)
    }

    /// Waits until no other instance is moving or adopting a table.
    pub async fn take_turn(&mut self) -> Result<(), Error> {
        while self.run(self.dialect.try_turn()).await?.is_empty() {
            sleep(TURN_POLL).await;
        }
        Ok(())
    }

    pub fn retries(&self) -> Retries<'a> {
        Retries {
            db: self.db,
            pauses: pauses().build(),
            tries: 0,
        }
    }

    pub async fn run(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        let (answer, backend) = (
            self.connection.run(sql.into()).await?,
            self.dialect.backend(),
        );
        let rows = answer.rows.into_iter();
        Ok(rows.map(|row| Row::new(row, backend)).collect())
    }

    pub async fn run_any(&mut self, sql: Option<String>) -> Result<(), Error> {
        match sql {
            Some(sql) => self.run(&sql).await.map(drop),
            None => Ok(()),
        }
    }

    /// For a statement outside a transaction, which is tried again while its table is in use.
    pub async fn run_patiently(&mut self, sql: &str) -> Result<(), Error> {
        let mut retries = self.retries();
        while let Err(error) = self.run(sql).await {
            retries.after(error).await?;
        }
        Ok(())
    }

    pub async fn query<T>(
        &mut self,
        sql: &str,
        read: fn(&mut Row) -> Result<T, DbErr>,
    ) -> Result<Vec<T>, Error> {
        let mut rows = self.run(sql).await?;
        Ok(rows.iter_mut().map(read).collect::<Result<_, _>>()?)
    }

    /// Commits if the work went well, and otherwise rolls back.
    pub async fn end<T>(&mut self, work: Result<T, Error>) -> Result<T, Error> {
        let ended = match work {
            Ok(done) => self.run("COMMIT").await.map(|_| done),
            failed => failed,
        };
        if ended.is_err() {
            // It fails if no transaction began, or if the connection has gone and ended it.
            let _ = self.run(self.dialect.roll_back()).await;
        }
        ended
    }

    /// The hand-made tables that have this name, with or without their schema.
    pub async fn tables_named(&mut self, name: &str) -> Result<Vec<OldTable>, Error> {
        let last = name.rsplit('.').next().unwrap_or(name);
        let names = sql!("@bytes({name}), @bytes({last})").literal(self.dialect);
        let select = format!(
            "SELECT home, name FROM ({}) AS t WHERE is_ours = 0 AND {} IN ({names}) ORDER BY home",
            self.dialect.tables(),
            sql!("@bytes(name)").literal(self.dialect),
        );
        let read = |row: &mut Row| {
            Ok(OldTable {
                schema: row.text()?,
                name: row.text()?,
                columns: Vec::new(),
            })
        };
        let mut tables = self.query(&select, read).await?;
        tables.retain(|it| it.name == name || format!("{}.{}", it.schema, it.name) == name);
        for table in &mut tables {
            table.columns = self.columns_of(table).await?;
        }
        Ok(tables)
    }

    pub async fn columns_of(&mut self, table: &OldTable) -> Result<Vec<OldColumn>, Error> {
        let select = self.dialect.old_columns(table).literal(self.dialect);
        let read = |row: &mut Row| {
            Ok(OldColumn {
                name: row.text()?,
                type_name: row.text()?,
                is_key: row.flag()?,
                has_default: row.flag()?,
            })
        };
        self.query(&select, read).await
    }

    /// The name of the trigger that forwards the table's rows now.
    pub async fn trigger(&mut self, family: &str) -> Result<Option<String>, Error> {
        let select = self.dialect.find_trigger(family);
        match self.query(&select, Row::text).await {
            Err(error) if self.db.classify(&error) == ErrorClass::MissingTable => Ok(None),
            found => Ok(found?.pop()),
        }
    }

    /// Statements that drop a table's objects, except those of the trigger `kept`.
    pub async fn leftovers(
        &mut self,
        family: &str,
        kept: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let select = self.dialect.find_leftovers(family, kept);
        self.query(&select, Row::text).await
    }
}
