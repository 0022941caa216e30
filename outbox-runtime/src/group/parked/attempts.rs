//! Trying parked messages: finding those that are due, and beginning and ending an attempt.

use std::time::Duration;

use outbox_core::Error;
use sea_orm::DbErr;
use uuid::Uuid;

use super::heads::parked_head;
use super::{Disposition, LONGEST_POSTPONEMENT, ParkedMessages, State, read_envelope};
use crate::db::{Db, LockKey, Raw, Row, RowId, Sql, is_event, join, list, names, sql};
use crate::message::{Envelope, Key};

/// A key's head that will be tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Due {
    pub row: RowId,
    pub key: Key,
    pub event_type: String,
    pub attempts: u32,
    pub pace: Pace,
    /// The bytes of its payload.
    pub size: usize,
    /// Zero if it is due now.
    pub wait: Duration,
    /// The handler that failed last.
    pub handler: Option<String>,
    /// It is small, and nothing is known against it. So it can be [taken](ParkedMessages::take) with others.
    pub is_untried: bool,
    /// Later messages of its key are parked.
    pub has_followers: bool,
}

/// What its last attempt leads one to expect of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Usual,
    Slow,
    /// It may be what kills the process.
    Suspect,
}

/// A message whose attempt is recorded.
pub struct Claimed {
    pub row: RowId,
    pub event_type: String,
    pub event_id: Uuid,
    pub envelope: Envelope,
    pub payload: Vec<u8>,
    /// With this one, unless it was taken with others.
    pub attempts: u32,
    pub suspect: bool,
    /// The handler that failed last.
    pub handler: Option<String>,
    pub age: Duration,
}

impl ParkedMessages<'_> {
    /// The heads that are due within `horizon`, the earliest first. Up to `limit` of the usual pace
    /// are among them, however many others come first. Events of the types `except` are left out.
    pub async fn due(
        self,
        horizon: Duration,
        limit: usize,
        except: &[String],
    ) -> Result<Vec<Due>, Error> {
        let except = match except {
            [] => Sql::default(),
            types => sql!("AND event_type NOT IN ({list(types)})"),
        };
        let find = async |condition: Sql| {
            let select = sql!(
                "@prefer_indexes {select_due(self.0)} @index(outbox_parked_messages_due)
                 WHERE consumer_group = {self.1} AND retry_at <= @now_plus({horizon}) {except} {condition} ORDER BY retry_at LIMIT {limit}"
            );
            self.0.query(select, read_due).await
        };
        let mut found = find(Sql::default()).await?;
        if found.len() == limit && found.iter().any(|due| due.pace != Pace::Usual) {
            found.retain(|due| due.pace != Pace::Usual);
            found.extend(find(sql!("AND state NOT IN ('slow', 'running', 'suspect')")).await?);
        }
        let mut due = Vec::with_capacity(found.len());
        for head in found {
            // An attempt that outlasts its lease has not died.
            let may_be_running = head.pace == Pace::Suspect && head.wait.is_zero();
            if !may_be_running || self.0.is_key_free(LockKey::of(self.1, &head.key)).await? {
                due.push(head);
            }
        }
        Ok(due)
    }

    /// One key's head, unless it has none or that is dead.
    pub async fn next_due(self, key: &Key) -> Result<Option<Due>, Error> {
        let select = sql!(
            "{select_due(self.0)} WHERE id = ({parked_head(self.1, key)}) AND retry_at IS NOT NULL"
        );
        self.0.query_one(select, read_due).await
    }

    /// The same for several keys.
    pub(super) async fn next_dues(self, keys: &[&Key]) -> Result<Vec<Due>, Error> {
        let heads = self.heads_at_once(keys).unwrap_or_else(|| {
            let each = keys
                .iter()
                .map(|key| sql!("SELECT ({parked_head(self.1, key)}) AS head"));
            sql!("SELECT head FROM ({join(\" UNION ALL \", each)}) heads")
        });
        // The index of due messages must not serve the last condition.
        let select = sql!(
            "{select_due(self.0)} WHERE id IN ({heads}) AND CASE WHEN retry_at IS NULL THEN 0 ELSE 1 END = 1"
        );
        self.0.query(select, read_due).await
    }

    /// Records an attempt and gives the message, if it is still due and nobody is running its key.
    /// Should the attempt never end, it is due again after `lease`. If its key is running, it is put
    /// off by `pause`. The call can be repeated.
    pub async fn claim(
        self,
        due: &Due,
        attempt: Uuid,
        (lease, pause): (Duration, Duration),
    ) -> Result<Option<Claimed>, Error> {
        let (Self(db, group), Due { key, row: id, .. }) = (self, due);
        let head = parked_head(group, key);
        // An operator's retry can put an older message in front of a head.
        let demote = sql!(
            "@prefer_indexes @remember({head})
             UPDATE outbox_parked_messages SET retry_at = NULL WHERE id = {id} AND id <> @remembered({head})"
        );
        let claim = match db.is_key_free(LockKey::of(group, key)).await? {
            false => sql!("UPDATE outbox_parked_messages SET retry_at = @now_plus({pause}) WHERE id = {id} AND retry_at <= @now"),
            // An attempt that was cut short beside others is not held against the message.
            true => sql!(
                "UPDATE outbox_parked_messages SET retry_at = @now_plus({lease}), attempt_id = {attempt},
                     attempts = attempts + CASE state WHEN 'running' THEN 0 ELSE 1 END,
                     state = CASE WHEN state IN ('running', 'suspect') THEN 'suspect' ELSE 'running' END
                 WHERE id = {id} AND retry_at <= @now AND (attempt_id IS NULL OR attempt_id <> {attempt})
                 AND ({(due.pace == Pace::Suspect)} = 1 OR state NOT IN ('running', 'suspect'))"
            ),
        };
        self.change(key, vec![demote, claim]).await?;

        Ok(self.claimed(&[*id], attempt).await?.pop())
    }

    /// Those of these messages that this attempt has.
    pub(super) async fn claimed(
        self,
        rows: &[RowId],
        attempt: Uuid,
    ) -> Result<Vec<Claimed>, Error> {
        let select = sql!(
            "SELECT id, event_type, @text(event_id), envelope, payload, attempts, state, handler, @micros(@now) - @micros(parked_at)
             FROM outbox_parked_messages @by_id WHERE id IN ({list(rows)}) AND attempt_id = {attempt}"
        );
        let read = |row: &mut Row| {
            Ok(Claimed {
                row: RowId(row.int()?),
                event_type: row.text()?,
                event_id: row.uuid()?,
                envelope: read_envelope(row)?,
                payload: row.bytes()?,
                attempts: row.attempts()?,
                suspect: State::read(row)? == State::Suspect,
                handler: row.opt_text()?,
                age: Duration::from_micros(row.count()?),
            })
        };
        self.0.query(select, read).await
    }

    /// Ends an attempt that did not apply the message, unless a later one has begun.
    pub async fn end_attempt(
        self,
        key: &Key,
        event_id: Uuid,
        attempt: Uuid,
        to: &Disposition,
    ) -> Result<(), Error> {
        let update = self.update(event_id, &sql!("attempt_id = {attempt}"), to);
        self.change(
            key,
            vec![update, self.schedule_head(key, Some((event_id, to.wait)))],
        )
        .await
    }

    /// Removes a message that is done, with its copies but for those of the `absent` handlers.
    pub async fn unpark(self, key: &Key, event_id: Uuid, absent: &[String]) -> Result<(), Error> {
        let event = is_event(self.1, event_id);
        let delete = sql!(
            "@prefer_indexes DELETE FROM outbox_kept_messages WHERE {event} AND handler NOT IN ({names(absent)});
             DELETE FROM outbox_parked_messages WHERE {event}"
        );
        self.change(key, vec![delete, self.schedule_head(key, None)])
            .await
    }

    /// Takes back attempts that a shutdown has cut short, so that they do not pass for a crash.
    pub async fn withdraw(self, attempts: &[(RowId, Uuid)]) -> Result<(), Error> {
        let (rows, ids) = (
            list(attempts.iter().map(|it| it.0)),
            list(attempts.iter().map(|it| it.1)),
        );
        let update = sql!(
            "UPDATE outbox_parked_messages SET attempts = attempts - 1, attempt_id = NULL,
                 retry_at = CASE WHEN retry_at IS NULL THEN NULL ELSE @now END,
                 state = CASE state WHEN 'running' THEN 'slow' ELSE state END
             WHERE id IN ({rows}) AND attempt_id IN ({ids})"
        );
        self.0.run(update).await
    }

    /// Makes due the heads that wait for a newer program, and those that wait for longer than any
    /// back-off, as after the database's clock has stepped back.
    pub async fn wake(self, longest: Duration) -> Result<(), Error> {
        let update = sql!(
            "UPDATE outbox_parked_messages SET retry_at = @now WHERE consumer_group = {self.1}
             AND retry_at > @now AND (state = 'too_new' 
                 OR retry_at > @now_plus(CASE state WHEN 'postponed' THEN {LONGEST_POSTPONEMENT} ELSE {longest} END))"
        );
        self.0.run(update).await
    }
}

/// The most bytes in the messages of one key that are taken together.
pub(super) const RUN_BYTES: usize = 32 << 10;

/// The condition for [`Due::is_untried`]. An attempt's id that is left over shows one that never ended.
pub(super) fn is_untried() -> Sql {
    sql!(
        "(attempts = 0 AND attempt_id IS NULL AND handler IS NULL AND state IN ('waiting', 'retrying') AND LENGTH(payload) <= {RUN_BYTES})"
    )
}

fn select_due(db: &Db) -> Sql {
    // Any follower will do. The order only leads to the key's index, and MySQL 8 would sort for it.
    let order = Raw(match db.seeks_in_subqueries() {
        true => "ORDER BY f.set_aside, f.id",
        false => "",
    });
    sql!(
        "SELECT id, aggregate_type, aggregate_id, event_type, attempts, state, @int(LENGTH(payload)), @micros(retry_at) - @micros(@now),
             handler, @int(CASE WHEN {is_untried()} THEN 1 ELSE 0 END),
             (SELECT f.id FROM outbox_parked_messages f @index(outbox_parked_messages_key)
              WHERE f.aggregate_id = h.aggregate_id AND f.aggregate_type = h.aggregate_type AND f.consumer_group = h.consumer_group
              AND f.id + 0 > h.id {order} LIMIT 1)
         FROM outbox_parked_messages h"
    )
}

fn read_due(row: &mut Row) -> Result<Due, DbErr> {
    Ok(Due {
        row: RowId(row.int()?),
        key: row.key()?,
        event_type: row.text()?,
        attempts: row.attempts()?,
        pace: match State::read(row)? {
            State::Running | State::Suspect => Pace::Suspect,
            State::Slow => Pace::Slow,
            _ => Pace::Usual,
        },
        size: row.count()?.try_into().unwrap_or(usize::MAX),
        wait: Duration::from_micros(row.count()?),
        handler: row.opt_text()?,
        is_untried: row.flag()?,
        has_followers: row.flag()?,
    })
}
