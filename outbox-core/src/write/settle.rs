//! Finding out whether a commit took place, after its answer was lost.
//!
//! Its event's row proves that it did. A missing row proves nothing by itself, since a relay may have
//! sent and deleted it. PostgreSQL remembers how the transaction ended. Elsewhere, the answer is no
//! only if nothing can have deleted the row.

use crate::Error;
use crate::db::{DEADLINE, Db, ErrorClass, Row, RowId, sql, within};
use crate::error::CommitTrace;

pub(super) async fn was_committed(db: &Db, trace: CommitTrace) -> Result<bool, Error> {
    let CommitTrace {
        row,
        event_id,
        transaction,
    } = trace;
    let stored = sql!(
        "SELECT 1 FROM outbox_events WHERE id = {row} AND event_id = {event_id}
         UNION ALL SELECT 1 FROM outbox_events_archive WHERE id = {row} AND event_id = {event_id}"
    );
    if db.exists(stored.clone()).await? {
        return Ok(true);
    }
    // The server may still be working on the commit.
    let ending = db
        .dialect()?
        .await_transaction(db.pool(), RowId(row), transaction);
    let ending = async { ending.await.map_err(|error| db.explain(error)) };
    if let Some(known) = within(DEADLINE, ending).await? {
        return Ok(known);
    }
    // In this order, a row that moves or goes meanwhile is seen in one place or the next.
    if db.exists(stored).await? {
        return Ok(true);
    }
    let reason = match db
        .exists(sql!(
            "SELECT 1 FROM outbox_discards WHERE event_id = {event_id}"
        ))
        .await
    {
        Ok(true) => return Ok(true),
        Ok(false) => why_it_may_be_deleted(db, row).await?,
        Err(error) if db.classify(&error) == ErrorClass::Denied => Some(
            "they may have been discarded, and this role lacks SELECT (event_id) on outbox_discards",
        ),
        Err(error) => return Err(error),
    };
    reason.map_or(Ok(false), |reason| Err(Error::CannotSettle { reason }))
}

async fn why_it_may_be_deleted(db: &Db, row: i64) -> Result<Option<&'static str>, Error> {
    let select =
        sql!("SELECT upgraded, (SELECT MAX(last_row) FROM outbox_deletions) FROM outbox_revision");
    let read = |row: &mut Row| Ok((row.int()?, row.opt_int()?));
    Ok(match db.query_one(select, read).await {
        Err(Error::SchemaMissing) | Ok(None | Some((1, _))) => {
            Some("a relay of format 1, which records no deletions, may have deleted them")
        }
        Ok(Some((_, Some(last)))) if last >= row => {
            Some("events as new as they are have been deleted")
        }
        other => other.map(|_| None)?,
    })
}
