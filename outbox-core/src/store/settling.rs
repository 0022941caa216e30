//! Finding out whether a commit took place, after its answer was lost.
//!
//! Its event's row proves that it did. A missing row proves nothing by itself, since a relay may have
//! sent and deleted it. PostgreSQL remembers how the transaction ended. Elsewhere, the answer is no
//! only if nothing can have deleted the row.

use std::time::Duration;

use sea_orm::{DbBackend, DbErr};

use super::{DEADLINE, EventRef, Row, Sql, Store, Trouble, within};
use crate::Error;

const POLL: Duration = Duration::from_millis(50);

/// What a commit leaves behind if it takes place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Witness {
    pub(super) event: EventRef,
    pub(super) transaction: Option<PostgresTransaction>,
}

/// A transaction's id, and what tells whether that id still means the same. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct PostgresTransaction {
    id: i64,
    /// The same on a promoted standby, and another in a copy of the database.
    table: i64,
    server_started: i64,
    inserted_at: i64,
}

impl PostgresTransaction {
    /// For the RETURNING clause of the events' INSERT.
    pub fn columns(sql: &Sql) -> String {
        format!(
            "txid_current(), tableoid::int8, {}, {}",
            sql.micros("pg_postmaster_start_time()"),
            sql.micros(sql.now())
        )
    }

    pub fn read(row: &mut Row) -> Result<Self, DbErr> {
        Ok(Self {
            id: row.int()?,
            table: row.int()?,
            server_started: row.int()?,
            inserted_at: row.int()?,
        })
    }

    /// A query for its status, and for 1 unless a crash or a failover may have given its id to another
    /// transaction. Recovery from a crash resets the statistics. On a standby, which may lag, it fails.
    fn status(&self, sql: &Sql) -> String {
        let Self {
            id,
            table,
            server_started,
            inserted_at,
        } = self;
        format!(
            "SELECT CASE WHEN 'outbox_events'::regclass::oid::int8 <> {table} THEN NULL \
             WHEN {id} >= txid_current() THEN 'aborted' ELSE txid_status({id}) END, \
             ({} = {server_started} AND {} < {inserted_at})::int::int8",
            sql.micros("pg_postmaster_start_time()"),
            sql.micros("pg_stat_get_bgwriter_stat_reset_time()"),
        )
    }
}

impl Store {
    pub(crate) async fn was_committed(&self, witness: Witness) -> Result<bool, Error> {
        if self.is_stored(witness.event).await? {
            return Ok(true);
        }
        if let Some(known) = within(DEADLINE, self.await_end(witness)).await? {
            return Ok(known);
        }
        // In this order, a row that moves or goes meanwhile is seen in one place or the next.
        if self.is_stored(witness.event).await? || self.is_discarded(witness.event).await? {
            return Ok(true);
        }
        match self.may_be_deleted(witness.event).await? {
            Some(reason) => Err(Error::CannotSettle { reason }),
            None => Ok(false),
        }
    }

    /// The server may still be working on the commit. Gives the outcome, if the server can vouch for it.
    async fn await_end(&self, witness: Witness) -> Result<Option<bool>, Error> {
        let Some(transaction) = witness.transaction else {
            if self.has_one_writer() {
                self.begin(None).await?.rollback().await?;
            } else if self.dialect()?.backend() == DbBackend::MySql {
                let row = witness.event.row.0;
                let lock =
                    format!("SELECT 1 FROM outbox_events WHERE id = {row} LOCK IN SHARE MODE");
                self.execute(|_| lock).await?;
            }
            return Ok(None);
        };
        loop {
            let read = |row: &mut Row| Ok((row.text()?, row.count()? > 0));
            let found = self.query(|sql| transaction.status(sql), read).await?.pop();
            let (status, is_ours) = found.unwrap_or_default();
            match status.as_str() {
                "in progress" => tokio::time::sleep(POLL).await,
                // An id is given out again only if its first transaction left nothing.
                "aborted" => return Ok(Some(false)),
                "committed" if is_ours => return Ok(Some(true)),
                _ => return Ok(None),
            }
        }
    }

    async fn is_stored(&self, event: EventRef) -> Result<bool, Error> {
        let find = |sql: &Sql| {
            let row = format!(
                "id = {} AND event_id = {}",
                event.row.0,
                sql.uuid(event.event_id)
            );
            format!(
                "SELECT 1 FROM outbox_events WHERE {row} \
                 UNION ALL SELECT 1 FROM outbox_events_archive WHERE {row}"
            )
        };
        Ok(!self.query(find, |_| Ok(())).await?.is_empty())
    }

    async fn is_discarded(&self, event: EventRef) -> Result<bool, Error> {
        let find = |sql: &Sql| {
            let event_id = sql.uuid(event.event_id);
            format!("SELECT 1 FROM outbox_discards WHERE event_id = {event_id}")
        };
        match self.query(find, |_| Ok(())).await {
            Err(error) if self.trouble_in(&error) == Trouble::Denied => Err(Error::CannotSettle {
                reason: "they may have been discarded, and this role lacks SELECT (event_id) on outbox_discards",
            }),
            found => Ok(!found?.is_empty()),
        }
    }

    /// Why the row may have been there and gone, if it may.
    async fn may_be_deleted(&self, event: EventRef) -> Result<Option<&'static str>, Error> {
        let select =
            "SELECT upgraded, (SELECT MAX(last_row) FROM outbox_deletions) FROM outbox_revision";
        let read = |row: &mut Row| Ok((row.int()?, row.opt_int()?));
        let found = match self.query(|_| select.into(), read).await {
            Err(Error::SchemaMissing) => None,
            found => found?.pop(),
        };
        Ok(match found {
            None | Some((1, _)) => {
                Some("a relay of format 1, which records no deletions, may have deleted them")
            }
            Some((_, Some(last))) if last >= event.row.0 => {
                Some("events as new as they are have been deleted")
            }
            Some(_) => None,
        })
    }
}
