//! Opening the transaction in which one handler applies events, with their inbox rows.

use std::collections::HashSet;

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbErr, IsolationLevel};

use crate::Error;
use crate::db::entering::InboxRequest;
use crate::db::{Db, Dialect, LockKey, Row, RowId, Transaction, sql};

/// Whether the handler may have an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    /// The transaction holds the key's lock and the inbox row.
    Granted,
    /// It has applied the event before, or the event was discarded.
    Done,
    /// A parked message or a kept copy goes first, or an audit is placing a missing event.
    BehindParked,
    /// Another transaction holds the key's lock.
    Busy,
}

/// Where an event must be, for its handler to have it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Parked in the row that the request names, or not at all.
    AsRequested,
    /// Anywhere at the front of its key, since it can be parked while a late handler runs.
    First,
}

/// What the tables say about one event.
struct Obstacles {
    is_done: bool,
    head: Option<RowId>,
    own: Option<RowId>,
    waits: bool,
}

impl Obstacles {
    fn read(row: &mut Row) -> Result<Self, DbErr> {
        Ok(Self {
            is_done: row.flag()?,
            head: row.opt_int()?.map(RowId),
            own: row.opt_int()?.map(RowId),
            waits: row.flag()?,
        })
    }
}

/// Begins a handler's transaction.
pub(super) async fn enter(
    db: &Db,
    request: &InboxRequest<'_>,
    place: Place,
) -> Result<(Transaction, Vec<Entry>), Error> {
    let dialect = db.dialect()?;
    let at_once = match request.events {
        [event] => dialect.enter_at_once(request, event),
        _ => None,
    };
    let at_once = at_once.map(|sql| sql.literal(dialect));
    let mut transaction = db
        .begin(at_once.is_none().then_some(IsolationLevel::ReadCommitted))
        .await?;
    transaction.reset_with(dialect.restore_session());
    let entries = async {
        if let Some(call) = at_once {
            if transaction.execute_unprepared(&call).await?.rows_affected() == 1 {
                return Ok(vec![Entry::Granted]);
            }
        } else if let Some(limits) = dialect.limit_session(request.timeouts) {
            transaction.execute_unprepared(&limits).await?;
        }
        enter_in_steps(dialect, &transaction, request, place).await
    };
    let entries = transaction
        .run(entries)
        .await
        .map_err(|error| db.explain(error))?;
    Ok((transaction, entries))
}

/// What [`enter`] would find now, if no key were locked. It changes nothing.
pub(super) async fn look(db: &Db, request: &InboxRequest<'_>) -> Result<Vec<Entry>, Error> {
    let mut found = Vec::new();
    for select in db.dialect()?.find_obstacles(request) {
        found.extend(db.query(select, Obstacles::read).await?);
    }
    let locked = std::iter::repeat(true);
    Ok(judge(request, Place::AsRequested, &found, locked)?)
}

async fn enter_in_steps(
    dialect: &dyn Dialect,
    transaction: &DatabaseTransaction,
    request: &InboxRequest<'_>,
    place: Place,
) -> Result<Vec<Entry>, DbErr> {
    let runs = request.events.chunk_by(|one, next| one.key == next.key);
    let keys = Vec::from_iter(runs.map(|run| LockKey::of(request.group, &run[0].key)));
    let locked = dialect.try_handler_locks(transaction, &keys).await?;
    let mut found = Vec::new();
    for select in dialect.find_obstacles(request) {
        for row in transaction.query_all_raw(select.bound(dialect)).await? {
            found.push(Obstacles::read(&mut Row::new(row, dialect.backend()))?);
        }
    }
    let entries = judge(request, place, &found, locked)?;
    let events = request.events.iter().zip(&entries);
    let granted = events.filter(|(_, entry)| **entry == Entry::Granted);
    let granted = Vec::from_iter(granted.map(|(event, _)| event.event_id));
    if !granted.is_empty() {
        let insert = dialect.insert_inbox_rows(request, &granted);
        transaction
            .execute_unprepared(&insert.literal(dialect))
            .await?;
    }
    Ok(entries)
}

/// `locked` has an item for each key. Once an event must wait, so must its key's later ones.
fn judge(
    request: &InboxRequest<'_>,
    place: Place,
    found: &[Obstacles],
    locked: impl IntoIterator<Item = bool>,
) -> Result<Vec<Entry>, DbErr> {
    if found.len() != request.events.len() {
        return Err(DbErr::RecordNotFound("the state of a key".into()));
    }
    let (mut entries, mut granted) = (Vec::with_capacity(found.len()), HashSet::new());
    let runs = request.events.chunk_by(|one, next| one.key == next.key);
    for (run, is_locked) in runs.zip(locked) {
        let mut is_behind = false;
        for (n, event) in run.iter().enumerate() {
            let found = &found[entries.len()];
            let row = match place {
                Place::AsRequested => event.parked.map(|at| at.row),
                Place::First => found.own,
            };
            is_behind |= n == 0 && (found.head != row || found.waits);
            // Done comes first, so that a duplicate is not parked behind a later event.
            let is_done = found.is_done || granted.contains(&event.event_id);
            is_behind |= !is_done && found.own != row;
            entries.push(match (is_done, is_behind, is_locked) {
                (true, ..) => Entry::Done,
                (_, true, _) => Entry::BehindParked,
                (.., false) => Entry::Busy,
                _ => {
                    granted.insert(event.event_id);
                    Entry::Granted
                }
            });
        }
    }
    Ok(entries)
}

/// Makes the inbox rows from before a replay the replay's own, and says whether there were any.
pub(super) async fn renew(
    db: &Db,
    transaction: &impl ConnectionTrait,
    request: &InboxRequest<'_>,
    started: i64,
) -> Result<bool, Error> {
    let events = crate::db::list(request.events.iter().map(|event| event.event_id));
    let update = db.render(&sql!(
        "UPDATE processed_events SET processed_at = @now
         WHERE event_id IN ({events}) AND consumer_group = {request.group} AND handler = {request.handler}
         AND @micros(processed_at) <= {started}"
    ))?;
    let renewed = transaction.execute_unprepared(&update).await;
    Ok(renewed.map_err(|error| db.explain(error))?.rows_affected() > 0)
}
