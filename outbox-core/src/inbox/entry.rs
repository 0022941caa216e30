//! Opening the transaction in which one handler applies one event, with its inbox row.

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbErr, IsolationLevel};

use crate::Error;
use crate::db::locking::InboxRequest;
use crate::db::{Db, Dialect, LockKey, Row, Sql, Transaction, is_key, names, sql};
use crate::handler::EVERY_HANDLER;
use crate::message::Key;

/// Whether the handler may run.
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

/// Begins a handler's transaction.
pub(super) async fn enter(
    db: &Db,
    request: &InboxRequest<'_>,
) -> Result<(Transaction, Entry), Error> {
    let dialect = db.dialect()?;
    let at_once = dialect.enter_inbox(request).map(|sql| sql.literal(dialect));
    let mut transaction = db
        .begin(at_once.is_none().then_some(IsolationLevel::ReadCommitted))
        .await?;
    transaction.reset_with(dialect.restore_session());
    let entry = async {
        let Some(call) = at_once else {
            return enter_in_steps(dialect, &transaction, request).await;
        };
        if transaction.execute_unprepared(&call).await?.rows_affected() == 1 {
            return Ok(Entry::Granted);
        }
        Ok(obstacle(dialect, &transaction, request)
            .await?
            .unwrap_or(Entry::Busy))
    };
    let entry = transaction
        .run(entry)
        .await
        .map_err(|error| db.explain(error))?;
    Ok((transaction, entry))
}

async fn enter_in_steps(
    dialect: &dyn Dialect,
    transaction: &DatabaseTransaction,
    request: &InboxRequest<'_>,
) -> Result<Entry, DbErr> {
    if let Some(limits) = dialect.limit_session(request.timeouts) {
        transaction.execute_unprepared(&limits).await?;
    }
    let lock = dialect.try_handler_lock(LockKey::of(request.group, request.key));
    let locked = transaction
        .query_one_raw(lock.bound(dialect))
        .await?
        .is_some();
    match obstacle(dialect, transaction, request).await? {
        Some(obstacle) => return Ok(obstacle),
        None if !locked => return Ok(Entry::Busy),
        None => {}
    }
    let insert = sql!(
        "INSERT INTO processed_events (consumer_group, handler, event_id)
         VALUES ({request.group}, {request.handler}, {request.event_id})"
    );
    transaction.execute_raw(insert.bound(dialect)).await?;
    Ok(Entry::Granted)
}

/// Why the handler must not run, if anything in the tables says so.
async fn obstacle(
    dialect: &dyn Dialect,
    transaction: &DatabaseTransaction,
    request: &InboxRequest<'_>,
) -> Result<Option<Entry>, DbErr> {
    let InboxRequest {
        group,
        handler,
        event_id,
        key,
        ..
    } = *request;
    let alternatives = request.rules.iter().flat_map(|rules| &rules.alternatives);
    let handlers = names(
        alternatives
            .map(String::as_str)
            .chain([handler, EVERY_HANDLER]),
    );
    // A copy for this handler is not yet parked, or an audit is about to place a missing event.
    let waits = request.rules.map_or(sql!("1 = 0"), |rules| {
        sql!(
            "EXISTS (SELECT 1 FROM outbox_kept_messages k @index(outbox_kept_messages_key)
                 WHERE {is_key(group, key)} AND handler = {handler} AND route NOT IN ({names(&rules.lacking)})
                 AND (SELECT p.id FROM outbox_parked_messages p
                     WHERE p.event_id = k.event_id AND p.consumer_group = k.consumer_group) IS NULL)
             OR (EXISTS (SELECT 1 FROM outbox_missing_events @index(outbox_missing_events_key) WHERE {is_key(group, key)})
                 AND EXISTS (SELECT 1 FROM outbox_groups
                     WHERE consumer_group = {group} AND delivering = 1 AND audit_expires_at > @micros(@now)))"
        )
    });
    let select = sql!(
        "SELECT (SELECT COUNT(*) FROM processed_events
                 WHERE event_id = {event_id} AND consumer_group = {group} AND handler IN ({handlers})),
             ({parked_head(group, key)}),
             (SELECT id FROM outbox_parked_messages WHERE event_id = {event_id} AND consumer_group = {group}),
             @int(CASE WHEN {waits} THEN 1 ELSE 0 END)"
    );
    let row = transaction.query_one_raw(select.bound(dialect)).await?;
    let row = row.ok_or_else(|| DbErr::RecordNotFound("the state of a key".into()))?;
    let mut row = Row::new(row, dialect.backend());
    let (done, head, own) = (row.flag()?, row.opt_int()?, row.opt_int()?);
    let parked = request.parked.map(|row| row.0);
    let is_behind = head != parked || own != parked || row.flag()?;
    // Done comes first, so that a duplicate is not parked behind a later event.
    Ok(done
        .then_some(Entry::Done)
        .or(is_behind.then_some(Entry::BehindParked)))
}

/// A query for the id of a key's oldest parked message that is not set aside. Only the key's index
/// has this order, so no planner can walk other keys' rows for it.
pub fn parked_head(group: &str, key: &Key) -> Sql {
    sql!(
        "SELECT CASE set_aside WHEN 0 THEN id END AS head FROM outbox_parked_messages @index(outbox_parked_messages_key)
         WHERE {is_key(group, key)} ORDER BY set_aside, id LIMIT 1"
    )
}

/// Makes an inbox row from before a replay the replay's own, and says whether there was one.
pub(super) async fn renew(
    db: &Db,
    transaction: &impl ConnectionTrait,
    request: &InboxRequest<'_>,
    started: i64,
) -> Result<bool, Error> {
    let update = db.render(&sql!(
        "UPDATE processed_events SET processed_at = @now
         WHERE event_id = {request.event_id} AND consumer_group = {request.group} AND handler = {request.handler}
         AND @micros(processed_at) <= {started}"
    ))?;
    let renewed = transaction.execute_unprepared(&update).await;
    Ok(renewed.map_err(|error| db.explain(error))?.rows_affected() > 0)
}
