//! The inbox: opening the transaction in which one handler applies one event.

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbErr, IsolationLevel};
use uuid::Uuid;

use super::audits::is_being_delivered;
use super::kept::copy_waits;
use super::locking::{KeyHash, Patience};
use super::parked::{head_of, is_event};
use super::{Key, Row, RowId, Sql, Store};
use crate::Error;
use crate::handler::routes::Route;

/// In the inbox, the name that stands for every handler. A discard leaves it.
pub const EVERY_HANDLER: &str = "*";

/// One handler's wish to apply one event.
pub(crate) struct Turn<'a> {
    pub group: &'a str,
    pub handler: &'a str,
    pub event_id: Uuid,
    pub key: &'a Key,
    /// The message's row, if it comes from the parked messages and not from the broker.
    pub parked: Option<RowId>,
    /// Missing in a replay, which runs the handler whatever else is waiting for it.
    pub standing: Option<&'a Standing>,
}

/// What the group's record says about one handler and one type of event.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// An event that one of these has applied is done.
    pub alternatives: Vec<String>,
    /// What the handler takes only in other programs. Copies of those do not hold a key here.
    pub lacking: Vec<Route>,
}

/// Whether the handler may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// The transaction holds the key's lock and the inbox row.
    Granted,
    /// It has applied the event before, or the event was discarded.
    Done,
    /// A parked message or a kept copy goes first, or an audit is placing a missing event.
    Held,
    /// Another transaction holds the key's lock.
    Busy,
}

impl Store {
    /// Begins a handler's transaction. Whatever the entry, end it with
    /// [`session_reset`](Self::session_reset).
    pub(crate) async fn enter(
        &self,
        turn: &Turn<'_>,
        patience: Patience,
    ) -> Result<(DatabaseTransaction, Entry), Error> {
        let dialect = self.dialect()?;
        let at_once = dialect.enter_at_once(&Sql::literal(dialect), turn, patience);
        let isolation = at_once.is_none().then_some(IsolationLevel::ReadCommitted);
        let transaction = self.begin(isolation).await?;
        let entry = match at_once {
            Some(call) => enter_at_once(dialect, &transaction, turn, &call).await,
            None => enter_in_steps(dialect, &transaction, turn, patience).await,
        };
        Ok((transaction, entry.map_err(|error| self.explain(error))?))
    }

    /// What must follow the COMMIT or ROLLBACK of a handler's transaction on its connection.
    pub(crate) fn session_reset(&self) -> Option<&'static str> {
        self.dialect?.restore_session()
    }
}

type Dialect = &'static dyn super::Dialect;

async fn enter_at_once(
    dialect: Dialect,
    transaction: &DatabaseTransaction,
    turn: &Turn<'_>,
    call: &str,
) -> Result<Entry, DbErr> {
    if transaction.execute_unprepared(call).await?.rows_affected() == 1 {
        return Ok(Entry::Granted);
    }
    let obstacle = obstacle(dialect, transaction, turn).await?;
    Ok(obstacle.unwrap_or(Entry::Busy))
}

async fn enter_in_steps(
    dialect: Dialect,
    transaction: &DatabaseTransaction,
    turn: &Turn<'_>,
    patience: Patience,
) -> Result<Entry, DbErr> {
    if let Some(limits) = dialect.limit_session(patience) {
        transaction.execute_unprepared(&limits).await?;
    }
    let lock = dialect.try_handler_lock(KeyHash::of(turn.group, turn.key));
    let lock = Sql::bound(dialect).statement(lock);
    let locked = transaction.query_one_raw(lock).await?.is_some();
    match obstacle(dialect, transaction, turn).await? {
        Some(obstacle) => return Ok(obstacle),
        None if !locked => return Ok(Entry::Busy),
        None => {}
    }
    let sql = Sql::bound(dialect);
    let insert = format!(
        "INSERT INTO processed_events (consumer_group, handler, event_id) VALUES ({}, {}, {})",
        sql.text(turn.group),
        sql.text(turn.handler),
        sql.uuid(turn.event_id)
    );
    transaction.execute_raw(sql.statement(insert)).await?;
    Ok(Entry::Granted)
}

/// Why the handler must not run, if anything in the tables says so.
async fn obstacle(
    dialect: Dialect,
    transaction: &DatabaseTransaction,
    turn: &Turn<'_>,
) -> Result<Option<Entry>, DbErr> {
    let sql = Sql::bound(dialect);
    let event = is_event(&sql, turn.group, turn.event_id);
    let alternatives = turn.standing.iter().flat_map(|it| &it.alternatives);
    let waits = turn.standing.map_or("1 = 0".into(), |standing| {
        let copy = copy_waits(&sql, turn.group, turn.key, turn.handler, &standing.lacking);
        format!(
            "{copy} OR {}",
            is_being_delivered(&sql, turn.group, turn.key)
        )
    });
    let read = format!(
        "SELECT (SELECT COUNT(*) FROM processed_events WHERE {event} AND handler IN ({}, '{EVERY_HANDLER}')), \
         ({}), (SELECT id FROM outbox_parked_messages WHERE {event}), {}",
        sql.names(alternatives.map(String::as_str).chain([turn.handler])),
        head_of(&sql, turn.group, turn.key),
        sql.as_int(&format!("CASE WHEN {waits} THEN 1 ELSE 0 END")),
    );
    let row = transaction.query_one_raw(sql.statement(read)).await?;
    let row = row.ok_or_else(|| DbErr::RecordNotFound("the state of a key".into()))?;
    let mut row = Row::new(row, dialect.backend());
    let (done, head, own) = (row.count()? > 0, row.opt_int()?, row.opt_int()?);
    let parked = turn.parked.map(|row| row.0);
    let held = head != parked || own != parked || row.int()? != 0;
    // Done comes first, so that a duplicate is not parked behind a later event.
    Ok(done.then_some(Entry::Done).or(held.then_some(Entry::Held)))
}
