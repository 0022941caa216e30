//! Parking, taking and finishing untried messages of many keys at once, so that they cost little more than deliveries.
//!
//! Their state stays as it is, and they only get the attempt's id. If the process dies, that id is left, and
//! each is then [claimed](ParkedMessages::claim) by itself, which finds the one that kills.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use outbox_core::Error;
use uuid::Uuid;

use super::attempts::{RUN_BYTES, is_untried};
use super::{Claimed, Disposition, Due, NewParked, ParkedMessages};
use crate::db::{Row, RowId, Sql, is_key, join, list, one_of, sql};
use crate::group::InboxRows;
use crate::inbox::EVERY_HANDLER;
use crate::message::Key;

const ROWS_AT_ONCE: usize = 500;

/// A head to take, with some of the messages behind it.
pub struct Wanted {
    pub head: Due,
    /// The most messages in all.
    pub most: usize,
    /// How long the head is not due for others.
    pub lease: Duration,
}

/// What was taken of one key.
pub struct Run {
    /// The head and those right behind it, in order. It is empty if another attempt has the head.
    pub messages: Vec<Claimed>,
    /// All rows that may have the attempt's id.
    pub rows: Vec<RowId>,
}

/// How far a run got.
pub struct Finished {
    pub key: Key,
    pub attempt: Uuid,
    pub applied: Vec<Uuid>,
    pub failed: Option<(Uuid, Disposition)>,
    /// The rows after the applied ones.
    pub rest: Vec<RowId>,
}

impl ParkedMessages<'_> {
    /// Parks small deliveries that have no disposition, as [`park`](Self::park) does for one key. Gives the
    /// keys' next messages that will be tried.
    pub async fn park_untried(self, messages: &[(&Key, NewParked<'_>)]) -> Result<Vec<Due>, Error> {
        let Self(db, group) = self;
        let ids = one_of(messages.iter().map(|(_, message)| message.event_id));
        let select = sql!(
            "@prefer_indexes SELECT @text(event_id), handler FROM processed_events @by_id WHERE event_id {ids} AND {self.is_group_without_index()}"
        );
        let applied = db
            .query(select, |row| Ok((row.uuid()?, row.text()?)))
            .await?;
        let (applied, mut seen) = (HashSet::<_>::from_iter(applied), HashSet::new());
        let wanted = messages.iter().filter(|(_, it)| {
            let has = |handler: &&str| applied.contains(&(it.event_id, (*handler).to_owned()));
            let is_done =
                has(&EVERY_HANDLER) || !it.handlers.is_empty() && it.handlers.iter().all(has);
            !is_done && seen.insert(it.event_id)
        });
        let rows =
            Vec::from_iter(wanted.map(|(key, it)| sql!("({it.values(group, key)}, 'waiting')")));
        let mut keys = Vec::from_iter(messages.iter().map(|(key, _)| *key));
        keys.dedup();
        let mut script = Vec::from_iter(rows.chunks(ROWS_AT_ONCE).map(|rows| {
            sql!(
                "INSERT INTO outbox_parked_messages ({NewParked::COLUMNS}, state) VALUES {list(rows)}
                 @on_conflict(event_id, consumer_group) state = outbox_parked_messages.state"
            )
        }));
        script.extend(self.schedule_heads(&keys));
        self.change_all(keys.iter().copied(), script).await?;
        self.next_dues(&keys).await
    }

    fn is_group_without_index(self) -> Sql {
        InboxRows(self.0, self.1).is_group_without_index()
    }

    /// Gives a run for each head. The call can be repeated.
    pub async fn take(self, wanted: &[Wanted], attempt: Uuid) -> Result<Vec<Run>, Error> {
        let runs = self.plan_runs(wanted, attempt).await?;
        let mut by_lease = BTreeMap::<_, Vec<_>>::new();
        for it in wanted {
            by_lease.entry(it.lease).or_default().push(it.head.row);
        }
        let mut script = Vec::from_iter(by_lease.iter().map(|(lease, heads)| {
            sql!(
                "UPDATE outbox_parked_messages @by_id SET attempt_id = {attempt}, retry_at = @now_plus({lease})
                 WHERE id IN ({list(heads)}) AND CASE WHEN retry_at <= @now THEN 1 ELSE 0 END = 1 AND {is_untried()}"
            )
        }));
        let followers = Vec::from_iter(runs.iter().flat_map(|rows| &rows[1..]));
        if !followers.is_empty() {
            script.push(sql!(
                "UPDATE outbox_parked_messages @by_id SET attempt_id = {attempt} WHERE id IN ({list(followers)}) AND {is_untried()}"
            ));
        }
        script[0] = sql!("@prefer_indexes {script[0]}");
        self.change_all(wanted.iter().map(|it| &it.head.key), script)
            .await?;

        let claimed = self.claimed(&runs.concat(), attempt).await?.into_iter();
        let mut claimed = HashMap::<_, _>::from_iter(claimed.map(|it| (it.row, it)));
        let run = |rows: Vec<RowId>| Run {
            messages: rows.iter().map_while(|row| claimed.remove(row)).collect(),
            rows,
        };
        Ok(runs.into_iter().map(run).collect())
    }

    /// The rows of each run.
    async fn plan_runs(self, wanted: &[Wanted], attempt: Uuid) -> Result<Vec<Vec<RowId>>, Error> {
        let mut runs = Vec::from_iter(wanted.iter().map(|it| vec![it.head.row]));
        let longer = wanted
            .iter()
            .enumerate()
            .filter(|(_, it)| it.head.has_followers);
        let selects = Vec::from_iter(longer.map(|(n, Wanted { head, most, .. })| {
            sql!(
                "SELECT * FROM (SELECT @int({n}) AS run, id, set_aside,
                     @int(CASE WHEN {is_untried()} OR attempt_id = {attempt} THEN LENGTH(payload) END) AS size
                 FROM outbox_parked_messages @index(outbox_parked_messages_key)
                 WHERE {is_key(self.1, &head.key)} AND id + 0 > {head.row} ORDER BY set_aside, id LIMIT {(most - 1)}) f"
            )
        }));
        if selects.is_empty() {
            return Ok(runs);
        }
        let select = sql!(
            "@prefer_indexes SELECT run, id, size FROM ({join(\" UNION ALL \", selects)}) followers WHERE set_aside = 0"
        );
        let read = |row: &mut Row| Ok((row.count()? as usize, RowId(row.int()?), row.opt_int()?));
        let mut followers = self.0.query(select, read).await?;
        followers.sort();
        for of_key in followers.chunk_by(|one, next| one.0 == next.0) {
            let n = of_key[0].0;
            let mut bytes = wanted[n].head.size;
            runs[n].extend(of_key.iter().map_while(|&(_, row, size)| {
                bytes += usize::try_from(size?).ok()?;
                (bytes <= RUN_BYTES).then_some(row)
            }));
        }
        Ok(runs)
    }

    /// Deletes what is applied, stores what failed and gives the rest back. Gives the keys' next
    /// messages that will be tried. The call can be repeated.
    pub async fn finish(self, runs: &[Finished]) -> Result<Vec<Due>, Error> {
        let (mut script, mut rests) = (Vec::new(), BTreeMap::<_, Vec<&RowId>>::new());
        let applied = Vec::from_iter(runs.iter().flat_map(|run| run.applied.iter().copied()));
        if !applied.is_empty() {
            let events = sql!("event_id {one_of(applied)} AND {self.is_group_without_index()}");
            script.push(sql!("DELETE FROM outbox_kept_messages WHERE {events}"));
            script.push(sql!("DELETE FROM outbox_parked_messages WHERE {events}"));
        }
        for run in runs {
            if let Some((event_id, to)) = &run.failed {
                script.push(self.update(*event_id, &sql!("attempt_id = {run.attempt}"), to));
                script.push(self.schedule_head(&run.key, Some((*event_id, to.wait))));
            }
            if !run.rest.is_empty() {
                rests.entry(run.attempt).or_default().extend(&run.rest);
            }
        }
        script.extend(rests.iter().map(|(attempt, rows)| {
            sql!(
                "UPDATE outbox_parked_messages @by_id SET attempt_id = NULL, retry_at = NULL
                 WHERE id IN ({list(rows)}) AND attempt_id = {attempt}"
            )
        }));
        let keys = Vec::from_iter(runs.iter().map(|run| &run.key));
        script.extend(self.schedule_heads(&keys));
        script[0] = sql!("@prefer_indexes {script[0]}");
        self.change_all(keys.iter().copied(), script).await?;
        self.next_dues(&keys).await
    }
}
