//! Writing the record of a group: its handlers, its instances, and how far it has come.

use std::collections::BTreeSet;
use std::time::Duration;

use outbox_core::Error;
use uuid::Uuid;

use super::{GroupRecord, INSTANCE_LEASE, is_live};
use crate::db::{LockKey, Micros, Sql, fnv, list, sql};
use crate::group::roster::HandlerRoute;
use crate::message::Key;

/// How long the row of an instance that never left stays at most, as the trace of a crash.
const CRASH_MEMORY: Duration = Duration::from_secs(24 * 3600);

/// What an instance records before it binds anything.
pub struct Registration<'a> {
    /// Missing if nothing is started.
    pub instance: Option<Uuid>,
    /// Each with its aggregate type and event type, as they are declared.
    pub entries: &'a [(HandlerRoute, &'static str, &'static str)],
    pub is_local: bool,
    pub prefetch: u16,
    /// Counts only at a group's first record.
    pub inherited: bool,
}

/// What an instance reports with its heartbeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heartbeat {
    /// It is known to have had no delivery between these two times.
    pub idle: Option<(Micros, Micros)>,
    pub caught_up: Option<CaughtUp>,
    /// The events that no handler wanted, since the last heartbeat.
    pub unwanted: u64,
    pub dead_letters: Option<u64>,
}

/// A claim that all that the broker had for the group at some time is applied or stored.
#[derive(Clone, Copy, Debug)]
pub struct CaughtUp {
    pub at: Micros,
    /// It holds only if the group's other instances were idle then.
    pub if_others_idle: bool,
    /// It covers the handlers of this roster alone.
    pub roster: i64,
}

impl GroupRecord<'_> {
    pub async fn register(self, new: &Registration<'_>) -> Result<(), Error> {
        let Self(db, group) = self;
        let entries = BTreeSet::from_iter(new.entries.iter().map(|(entry, ..)| entry));
        let set = serde_json::to_string(&entries).unwrap_or_default();
        // One time for all, which tells later what was recorded together.
        let (set_id, now) = (fnv(set.bytes()), db.clock().await?);
        let handlers = new.entries.iter().map(|(entry, aggregate_type, event_type)| {
            sql!("({group}, {entry.handler}, {entry.route}, {aggregate_type}, {event_type}, {now})")
        });
        let prefetch = u32::from(new.prefetch);
        let mut script = vec![
            sql!(
                "INSERT INTO outbox_groups (consumer_group, is_local, inherited, prefetch)
                 VALUES ({group}, {new.is_local}, {new.inherited}, {prefetch})
                 @on_conflict(consumer_group) roster = outbox_groups.roster + 1, is_local = {new.is_local},
                 prefetch = CASE WHEN outbox_groups.prefetch < {prefetch} THEN {prefetch} ELSE outbox_groups.prefetch END"
            ),
            sql!(
                "INSERT INTO outbox_handlers (consumer_group, handler, route, aggregate_type, event_type, recorded_at)
                 VALUES {list(handlers)} @on_conflict(consumer_group, handler, route)
                 recorded_at = CASE WHEN outbox_handlers.retired_at IS NULL THEN outbox_handlers.recorded_at ELSE {now} END,
                 bound_at = CASE WHEN outbox_handlers.retired_at IS NULL THEN outbox_handlers.bound_at ELSE NULL END,
                 absent_for = 0, retired_at = NULL"
            ),
            sql!(
                "INSERT INTO outbox_handler_sets (consumer_group, set_id, handlers, recorded_at)
                 SELECT {group}, {set_id}, {set}, {now} FROM (SELECT 1) AS one
                 WHERE NOT EXISTS (SELECT 1 FROM outbox_handler_sets WHERE consumer_group = {group} AND set_id = {set_id})"
            ),
        ];
        script.extend(new.instance.map(|id| {
            sql!(
                "DELETE FROM outbox_consumers WHERE consumer_group = {group} AND (id = {id} OR seen_at < {now} - {CRASH_MEMORY});
                 INSERT INTO outbox_consumers (id, consumer_group, set_id, seen_at, serving_at) VALUES ({id}, {group}, {set_id}, {now}, {now})"
            )
        }));
        self.change(script).await.map(drop)
    }

    /// Whether the group has left traces here.
    pub async fn has_run(self) -> Result<bool, Error> {
        let Self(db, group) = self;
        db.exists(sql!(
            "SELECT 1 FROM (SELECT 1) AS one WHERE EXISTS (SELECT 1 FROM outbox_consumer_runs WHERE consumer_group = {group})
             OR EXISTS (SELECT 1 FROM processed_events WHERE consumer_group = {group} AND processed_at IS NOT NULL)"
        ))
        .await
    }

    /// Notes that from now on the broker keeps the events of these handlers.
    pub async fn note_bound(self, entries: &[&HandlerRoute]) -> Result<(), Error> {
        let handlers = HandlerRoute::any_of(self.1, entries);
        let update = sql!(
            "UPDATE outbox_handlers SET bound_at = @micros(@now) WHERE bound_at IS NULL AND {handlers}"
        );
        self.change(vec![update]).await.map(drop)
    }

    pub async fn set_keep_inbox(self, keep: Duration) -> Result<(), Error> {
        let update = sql!(
            "UPDATE outbox_groups SET keep_inbox = {keep}, roster = roster + 1 WHERE consumer_group = {self.1}"
        );
        self.0.run(update).await
    }

    /// Gives the database's time and the roster's number, unless the instance has been taken for stopped.
    pub async fn beat(
        self,
        instance: Uuid,
        beat: &Heartbeat,
    ) -> Result<Option<(Micros, i64)>, Error> {
        let Self(db, group) = self;
        let caught_up = beat.caught_up.map(|CaughtUp { at, if_others_idle, roster }| {
            sql!(
                "caught_up_at = CASE WHEN roster = {roster} AND COALESCE(caught_up_at, 0) NOT BETWEEN {at} AND @micros(@now) + {INSTANCE_LEASE} AND NOT EXISTS (
                     SELECT 1 FROM outbox_consumers WHERE {if_others_idle} = 1 AND consumer_group = {group}
                     AND id <> {instance} AND {is_live()} AND (idle_since IS NULL OR idle_since > {at} OR idle_at < {at})
                 ) THEN {at} ELSE caught_up_at END"
            )
        });
        let unwanted = (beat.unwanted > 0).then(|| sql!("unwanted = unwanted + {beat.unwanted}"));
        let dead_letters = beat
            .dead_letters
            .map(|count| sql!("dead_letters = {count}"));
        let changes = Vec::from_iter([caught_up, unwanted, dead_letters].into_iter().flatten());
        let changes = match changes.is_empty() {
            true => Sql::default(),
            false => {
                sql!("UPDATE outbox_groups SET {list(changes)} WHERE consumer_group = {group};")
            }
        };
        let (idle_since, idle_at) = beat.idle.unzip();
        // The group's row comes first, as in every other change.
        let script = sql!(
            "@prefer_indexes {changes}
             UPDATE outbox_consumers SET seen_at = @micros(@now), idle_since = {idle_since}, idle_at = {idle_at}
             WHERE id = {instance} AND {is_live()};
             SELECT @micros(@now), (SELECT roster FROM outbox_groups WHERE consumer_group = {group})
             FROM outbox_consumers WHERE id = {instance} AND {is_live()}"
        );
        db.query_one(script, |row| {
            Ok((row.micros()?, row.opt_int()?.unwrap_or(-1)))
        })
        .await
    }

    /// Deletes the rows of instances that ended without leaving.
    pub async fn forget_crashes(self) -> Result<(), Error> {
        let delete = sql!(
            "DELETE FROM outbox_consumers WHERE consumer_group = {self.1} AND NOT {is_live()}"
        );
        self.change(vec![delete]).await.map(drop)
    }

    pub async fn leave(self, instance: Uuid) -> Result<(), Error> {
        let delete = sql!("DELETE FROM outbox_consumers WHERE id = {instance}");
        self.change(vec![self.next_roster(), delete])
            .await
            .map(drop)
    }

    /// Adds the time since the last call, unless the group was down in between.
    pub async fn count_absence(self, absent: &[&HandlerRoute]) -> Result<(), Error> {
        let elapsed = sql!("@micros(@now) - counted_at");
        let update = sql!(
            "UPDATE outbox_handlers
             SET absent_for = absent_for + CASE WHEN {elapsed} BETWEEN 0 AND {INSTANCE_LEASE} THEN {elapsed} ELSE 0 END,
                 counted_at = @micros(@now)
             WHERE {HandlerRoute::any_of(self.1, absent)}"
        );
        self.change(vec![update]).await.map(drop)
    }

    /// Retires these handlers, unless the roster has changed since they were found absent.
    pub async fn retire(self, entries: &[&HandlerRoute], roster: i64) -> Result<bool, Error> {
        let retire = sql!(
            "UPDATE outbox_handlers SET retired_at = @micros(@now) WHERE {HandlerRoute::any_of(self.1, entries)}
             AND EXISTS (SELECT 1 FROM outbox_groups WHERE consumer_group = {self.1} AND roster = {roster})"
        );
        let next = sql!("{self.next_roster()} AND roster = {roster}");
        Ok(self.change(vec![retire, next]).await? > 0)
    }

    /// Deletes the row of a retired handler.
    pub async fn forget_retired(self, entry: &HandlerRoute) -> Result<(), Error> {
        let handler = HandlerRoute::any_of(self.1, &[entry]);
        let delete = sql!("DELETE FROM outbox_handlers WHERE {handler} AND retired_at IS NOT NULL");
        self.change(vec![self.next_roster(), delete])
            .await
            .map(drop)
    }

    fn next_roster(self) -> Sql {
        sql!("UPDATE outbox_groups SET roster = roster + 1 WHERE consumer_group = {self.1}")
    }

    /// Changes to a group's record take turns, under the lock of a key with no name.
    pub(super) async fn change(self, statements: Vec<Sql>) -> Result<u64, Error> {
        self.0
            .run_locked(&[LockKey::of(self.1, &Key::default())], statements)
            .await
    }
}
