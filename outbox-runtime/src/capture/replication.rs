//! PostgreSQL's logical replication: publications, slots and positions in the log.

#![cfg_attr(not(feature = "cdc"), allow(dead_code))]

use outbox_core::Error;
use sea_orm::{DbBackend, DbErr, RuntimeErr};

use crate::db::{Db, Raw, Row, Sql, sql};

/// Begins the name of each publication and slot. Those belong to a database, which may have an
/// outbox in each of its schemas.
const PREFIX: &str = "(SELECT 'outbox_' || to_hex(hashtext(relnamespace::regnamespace::text)) || '_' \
                                 FROM pg_class WHERE oid = 'outbox_events'::regclass)";

/// Instances that start together take turns under this advisory lock.
pub(super) const SET_UP_LOCK: i64 = 122_550_255_775_609;

/// A transaction's id, as the log gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xid(pub u32);

/// Who reads the inserts into `outbox_events`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publication {
    /// It has only the ids.
    Relays,
    Debezium,
}

impl Publication {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Relays => "cdc",
            Self::Debezium => "debezium",
        }
    }

    /// A query that gives a row if it exists, and has this outbox's inserts.
    pub(super) fn membership(self) -> String {
        format!(
            "(SELECT r.oid FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid \
             WHERE p.pubname = {PREFIX} || '{}' AND p.pubinsert AND r.prrelid = 'outbox_events'::regclass)",
            self.suffix()
        )
    }

    /// Ends a query of its slots. Debezium's outlives a renaming of the schema.
    pub(super) fn slots(which: Option<Self>) -> String {
        format!(
            "FROM pg_replication_slots WHERE database = current_database() AND \
             (starts_with(slot_name, {PREFIX} || '{}') OR slot_name = (SELECT slot FROM outbox_debezium))",
            which.map_or("", Self::suffix)
        )
    }
}

/// A slot of a relay or of Debezium.
#[derive(Clone, Debug)]
pub struct Slot {
    pub name: String,
    /// The server process that streams it.
    pub reader: Option<i64>,
    /// A position in the log. Missing while it is being made, and once the server has removed WAL that it needs.
    pub confirmed: Option<u64>,
    /// The end of the log.
    end: u64,
    pub wal_bytes: u64,
}

impl Slot {
    pub fn behind_bytes(&self) -> u64 {
        self.confirmed
            .map_or(0, |confirmed| self.end.saturating_sub(confirmed))
    }
}

/// `pg_publication` and `pg_replication_slots`.
#[derive(Clone, Copy)]
pub struct Replication<'a>(pub &'a Db);

impl Replication<'_> {
    /// Checks the server's settings and makes the publication, or says what an administrator must do.
    /// It gives the publication's name, with which the names of its slots must begin.
    pub async fn publish_inserts(self, publication: Publication) -> Result<String, Error> {
        if !is_postgres(self.0) {
            return Err(Error::change_capture(
                "only PostgreSQL has a log that it can read; poll instead",
            ));
        }
        let settings =
            "SELECT current_setting('wal_level'), current_setting('server_version_num')::int8";
        let found = self
            .0
            .query(Sql::raw(settings), |row| Ok((row.text()?, row.int()?)));
        match found.await?.pop().unwrap_or_default() {
            (_, version) if version < 150_000 => {
                return Err(Error::change_capture("it needs PostgreSQL 15 or later"));
            }
            (level, _) if level != "logical" => {
                return Err(Error::change_capture(format!(
                    "wal_level is {level}: run `ALTER SYSTEM SET wal_level = logical` and restart PostgreSQL"
                )));
            }
            _ => {}
        }
        self.check_standby_names().await?;
        let prefix = self
            .0
            .query_one(sql!("SELECT {Raw(PREFIX)}"), Row::text)
            .await?;
        let name = prefix.unwrap_or_default() + publication.suffix();
        let columns = if publication == Publication::Relays {
            " (id)"
        } else {
            ""
        };
        let create = format!(
            "CREATE PUBLICATION {name} FOR TABLE outbox_events{columns} WITH (publish = 'insert')"
        );
        let ensure = format!(
            "DO $$ BEGIN PERFORM pg_advisory_xact_lock({SET_UP_LOCK}); \
             IF NOT EXISTS {} THEN DROP PUBLICATION IF EXISTS {name}; {create}; END IF; END $$",
            publication.membership()
        );
        match self.0.run(Sql::raw(ensure)).await {
            Err(error) if has_code(&error, NO_PRIVILEGE) => Err(Error::change_capture(format!(
                "this role may not create the publication: as the table's owner, run `{create}`"
            ))),
            ensured => ensured.map(|()| name),
        }
    }

    /// Fails if the server would take a reader of the log for a standby, and so count a commit as
    /// replicated that no standby has.
    pub async fn check_standby_names(self) -> Result<(), Error> {
        let wildcard =
            "SELECT 1::int8 WHERE strpos(current_setting('synchronous_standby_names'), '*') > 0";
        match self.0.query(Sql::raw(wildcard), Row::int).await?.pop() {
            Some(_) => Err(Error::change_capture(
                "synchronous_standby_names has `*`, so a reader of the log would count as a synchronous standby: \
                 name the real standbys there",
            )),
            None => Ok(()),
        }
    }

    /// The log shows a commit before queries do: briefly, or until a synchronous standby has it.
    pub async fn are_visible(self, transactions: &[Xid]) -> Result<bool, Error> {
        let look = "SELECT pg_snapshot_xmax(s)::text::int8, running::text::int8 \
                    FROM pg_current_snapshot() s LEFT JOIN pg_snapshot_xip(s) running ON true";
        // The log leaves out the high half of an id.
        let read = |row: &mut Row| Ok((row.int()? as u32, row.opt_int()?.map(|id| id as u32)));
        let snapshot = self.0.query(Sql::raw(look), read).await?;
        let ended = |&Xid(id): &Xid| {
            let mut rows = snapshot.iter();
            rows.all(|&(next, running)| {
                id.wrapping_sub(next).cast_signed() < 0 && running != Some(id)
            })
        };
        Ok(transactions.iter().all(ended))
    }

    pub async fn slots(self) -> Result<Vec<Slot>, Error> {
        let look = format!(
            "SELECT slot_name::text, active_pid::int8, \
             CASE WHEN wal_status <> 'lost' THEN (confirmed_flush_lsn - '0/0')::int8 END, \
             (pg_current_wal_insert_lsn() - '0/0')::int8, (pg_current_wal_lsn() - restart_lsn)::int8 {}",
            Publication::slots(None)
        );
        let read = |row: &mut Row| {
            Ok(Slot {
                name: row.text()?,
                reader: row.opt_int()?,
                confirmed: row.opt_int()?.map(i64::unsigned_abs),
                end: row.count()?,
                wal_bytes: row.count()?,
            })
        };
        self.0.query(Sql::raw(look), read).await
    }
}

pub(super) fn is_postgres(db: &Db) -> bool {
    db.backend() == Some(DbBackend::Postgres)
}

pub(super) const NO_PRIVILEGE: &str = "42501";

pub(super) fn has_code(error: &Error, code: &str) -> bool {
    let Error::Database(DbErr::Query(RuntimeErr::SqlxError(cause))) = error else {
        return false;
    };
    let found = cause.as_database_error().and_then(|answer| answer.code());
    found.is_some_and(|found| found == code)
}

/// What to do about a role that may not use slots.
pub fn replication_remedy(role: &str) -> String {
    let role = crate::text::printable(&role.replace('"', "\"\""));
    format!(
        "this role may not read the log: as a superuser, run `ALTER ROLE \"{role}\" REPLICATION`"
    )
}
