//! Building the indexes for operators' searches while a table's writers go on.
//!
//! Everything works without them, only more slowly. So they come after the format is raised, one
//! instance builds them while the others start, and a build that fails is taken up by the next run.

use std::time::Duration;

use super::adoption::pauses;
use crate::db::{Db, Row, SchemaName, Sql};
use crate::{Error, text};

/// After this, a service starts, and the build goes on beside it.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// The build goes on if this is cancelled.
pub(super) async fn build_lacking(db: &Db, schema: Option<SchemaName<'_>>) -> Result<(), Error> {
    let dialect = db.dialect()?;
    let Some(find) = dialect.find_lacking_indexes() else {
        return Ok(());
    };
    let (db, find) = (db.clone(), dialect.enter_schema(schema) + &find);
    let building = async move {
        if let Err(error) = db.retry_contention(pauses(), || build(&db, &find)).await {
            tracing::warn!(
                "searches are slow until `outbox migrate`, as the tables' owner, has built their indexes: {}",
                text::reason_of(&error)
            );
        }
    };
    let _ = tokio::spawn(building).await;
    Ok(())
}

/// On connections of its own, which have no deadline and take no place in the pool.
async fn build(db: &Db, find: &str) -> Result<(), Error> {
    if lacking(db, find).await?.is_empty() {
        return Ok(());
    }
    let dialect = db.dialect()?;
    let (try_turn, set_up) = dialect.index_building();
    let mut turn = dialect.pool(db.pool()).detached().await?;
    if turn.run(try_turn.into()).await?.rows.is_empty() {
        return Ok(());
    }
    // Another instance may have finished meanwhile.
    let statements = lacking(db, find).await?;
    let mut connection = dialect.pool(db.pool()).detached().await?;
    if let Some(set_up) = set_up {
        connection.run(set_up).await?;
    }
    for statement in statements {
        tracing::info!("building indexes for searches: {statement}");
        connection.run(statement).await?;
    }
    Ok(())
}

async fn lacking(db: &Db, find: &str) -> Result<Vec<String>, Error> {
    let found = db.query(Sql::raw(find.to_owned()), Row::opt_text).await?;
    Ok(found.into_iter().flatten().collect())
}
