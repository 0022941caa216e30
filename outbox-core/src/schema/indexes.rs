//! Building the indexes for operators' searches while a table's writers go on.
//!
//! Everything works without them, only more slowly. So they come after the format is raised, one
//! instance builds them while the others start, and a build that was cut short is taken up by the next run.

use crate::Error;
use crate::db::{Db, ErrorClass, Row, SchemaName, Sql};

use super::adoption::pauses;

pub(super) async fn build_lacking(db: &Db, schema: Option<SchemaName<'_>>) -> Result<(), Error> {
    let dialect = db.dialect()?;
    let Some(find) = dialect.find_lacking_indexes() else {
        return Ok(());
    };
    let find = Sql::raw(dialect.enter_schema(schema) + &find);
    let lacking = db.query(find, Row::opt_text).await?;
    if lacking.iter().all(Option::is_none) {
        return Ok(());
    }
    match db.retry_contention(pauses(), || build(db, schema)).await {
        Err(error) if db.classify(&error) == ErrorClass::Denied => {
            tracing::warn!(
                "searches lack indexes that this role may not build: run `outbox migrate` as the tables' owner"
            );
            Ok(())
        }
        built => built,
    }
}

/// On a connection of its own, which has no deadline and does not return to the pool.
async fn build(db: &Db, schema: Option<SchemaName<'_>>) -> Result<(), Error> {
    let dialect = db.dialect()?;
    let mut connection = dialect.pool(db.pool()).connection().await?;
    if let Some(set_up) = dialect.set_up(schema) {
        connection.run(set_up).await?;
    }
    if connection
        .run(dialect.try_turn().into())
        .await?
        .rows
        .is_empty()
    {
        return Ok(());
    }
    // Another instance may have finished meanwhile.
    let find = dialect.find_lacking_indexes().unwrap_or_default();
    for row in connection.run(find).await?.rows {
        if let Some(statement) = Row::new(row, dialect.backend()).opt_text()? {
            tracing::info!("building indexes for searches: {statement}");
            connection.run(statement).await?;
        }
    }
    Ok(())
}
