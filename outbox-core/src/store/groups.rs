//! Writing the record of a group: its handlers, its instances, and how far it has come.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use super::locking::{KeyHash, fnv};
use super::sql::list;
use super::{Key, Micros, Row, Sql, Store};
use crate::Error;
use crate::handler::routes::Route;

/// An instance whose heartbeat is older counts as stopped.
const INSTANCE_LEASE: Duration = Duration::from_secs(15);

/// A handler, with one type of event that it takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Take {
    pub handler: String,
    pub route: Route,
}

/// What an instance records before it binds anything.
pub struct Enrolment<'a> {
    /// Missing if nothing is started.
    pub instance: Option<Uuid>,
    /// Each with its aggregate type and event type, as they are declared.
    pub takes: &'a [(Take, &'static str, &'static str)],
    pub is_local: bool,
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
    /// It holds only if so many instances were idle then.
    pub idle_instances: u64,
    /// It covers the handlers of this roster alone.
    pub roster: i64,
}

impl Store {
    pub async fn enrol(&self, group: &str, enrolment: &Enrolment<'_>) -> Result<(), Error> {
        let takes = BTreeSet::from_iter(enrolment.takes.iter().map(|(take, ..)| take));
        let set = serde_json::to_string(&takes).unwrap_or_default();
        let set_id = fnv(set.bytes());
        // One time for all, which tells later what was recorded together.
        let now = self.clock().await?.to_string();
        let write = |sql: &Sql| {
            let name = sql.text(group);
            let is_local = u8::from(enrolment.is_local);
            let handler = |(take, aggregate_type, event_type): &(Take, &str, &str)| {
                let names = [
                    &take.handler,
                    take.route.as_str(),
                    aggregate_type,
                    event_type,
                ];
                format!("({name}, {}, {now})", sql.names(names))
            };
            let anew = |column, value: &str| {
                format!(
                    "{column} = CASE WHEN outbox_handlers.retired_at IS NULL THEN outbox_handlers.{column} ELSE {value} END"
                )
            };
            let mut script = vec![
                format!(
                    "INSERT INTO outbox_groups (consumer_group, is_local, inherited) VALUES ({name}, {is_local}, {}) \
                     {} roster = outbox_groups.roster + 1, is_local = {is_local}",
                    u8::from(enrolment.inherited),
                    sql.on_conflict("consumer_group"),
                ),
                format!(
                    "INSERT INTO outbox_handlers (consumer_group, handler, route, aggregate_type, event_type, recorded_at) \
                     VALUES {} {} {}, {}, absent_for = 0, retired_at = NULL",
                    list(enrolment.takes.iter().map(handler)),
                    sql.on_conflict("consumer_group, handler, route"),
                    anew("recorded_at", &now),
                    anew("bound_at", "NULL"),
                ),
                format!(
                    "INSERT INTO outbox_handler_sets (consumer_group, set_id, handlers, recorded_at) \
                     SELECT {name}, {set_id}, {}, {now} FROM (SELECT 1) AS one WHERE NOT EXISTS \
                     (SELECT 1 FROM outbox_handler_sets WHERE consumer_group = {name} AND set_id = {set_id})",
                    sql.text(set.as_str()),
                ),
            ];
            if let Some(id) = enrolment.instance.map(|id| sql.uuid(id)) {
                script.push(format!(
                    "DELETE FROM outbox_consumers WHERE consumer_group = {name} AND (id = {id} OR NOT {})",
                    is_live(sql)
                ));
                script.push(format!(
                    "INSERT INTO outbox_consumers (id, consumer_group, set_id, seen_at) VALUES ({id}, {name}, {set_id}, {now})"
                ));
            }
            script
        };
        self.count_under_lock(lock(group), write).await.map(drop)
    }

    /// Whether the group has left traces here.
    pub async fn has_run(&self, group: &str) -> Result<bool, Error> {
        let find = |sql: &Sql| {
            let group = sql.is_group(group);
            format!(
                "SELECT 1 FROM (SELECT 1) AS one WHERE EXISTS (SELECT 1 FROM outbox_consumer_runs WHERE {group}) \
                 OR EXISTS (SELECT 1 FROM processed_events WHERE {group} AND processed_at IS NOT NULL)"
            )
        };
        Ok(!self.query(find, |_| Ok(())).await?.is_empty())
    }

    /// Notes that from now on the broker keeps the events of these handlers.
    pub async fn note_bound(&self, group: &str, takes: &[&Take]) -> Result<(), Error> {
        let write = |sql: &Sql| {
            format!(
                "UPDATE outbox_handlers SET bound_at = {} WHERE bound_at IS NULL AND {}",
                sql.clock(),
                among(sql, group, takes)
            )
        };
        let write = |sql: &Sql| vec![write(sql)];
        self.count_under_lock(lock(group), write).await.map(drop)
    }

    pub async fn store_keep_inbox(&self, group: &str, keep: Duration) -> Result<(), Error> {
        let write = |sql: &Sql| {
            format!(
                "UPDATE outbox_groups SET keep_inbox = {}, roster = roster + 1 WHERE {}",
                Micros::of(keep),
                sql.is_group(group)
            )
        };
        self.execute(write).await.map(drop)
    }

    /// Gives the database's time and the roster's number, unless the instance has been taken for stopped.
    pub async fn beat(
        &self,
        group: &str,
        instance: Uuid,
        beat: &Heartbeat,
    ) -> Result<Option<(Micros, i64)>, Error> {
        let write = |sql: &Sql| {
            let group = sql.is_group(group);
            let me = format!("id = {} AND {}", sql.uuid(instance), is_live(sql));
            let (since, at) = beat.idle.map(|(since, at)| (since.0, at.0)).unzip();
            let mut changes = Vec::new();
            if let Some(CaughtUp {
                at,
                idle_instances,
                roster,
            }) = beat.caught_up
            {
                changes.push(format!(
                    "caught_up_at = CASE WHEN roster = {roster} AND {at} > COALESCE(caught_up_at, 0) AND {idle_instances} <= \
                     (SELECT COUNT(*) FROM outbox_consumers WHERE {group} AND idle_since <= {at} AND idle_at >= {at}) \
                     THEN {at} ELSE caught_up_at END"
                ));
            }
            let unwanted = Some(beat.unwanted).filter(|count| *count > 0);
            changes.extend(unwanted.map(|count| format!("unwanted = unwanted + {count}")));
            changes.extend(beat.dead_letters.map(|n| format!("dead_letters = {n}")));
            let changes = (!changes.is_empty())
                .then(|| format!("UPDATE outbox_groups SET {} WHERE {group};", list(changes)));
            // The group's row comes first, as in every other change.
            format!(
                "{}{} UPDATE outbox_consumers SET seen_at = {now}, idle_since = {}, idle_at = {} WHERE {me}; \
                 SELECT {now}, (SELECT roster FROM outbox_groups WHERE {group}) FROM outbox_consumers WHERE {me}",
                sql.prefer_indexes(),
                changes.unwrap_or_default(),
                sql.int(since),
                sql.int(at),
                now = sql.clock(),
            )
        };
        let read = |row: &mut Row| Ok((row.micros()?, row.opt_int()?.unwrap_or(-1)));
        Ok(self.query(write, read).await?.pop())
    }

    pub async fn leave_group(&self, group: &str, instance: Uuid) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let leave = format!(
                "DELETE FROM outbox_consumers WHERE id = {}",
                sql.uuid(instance)
            );
            vec![next_roster(sql, group), leave]
        };
        self.count_under_lock(lock(group), write).await.map(drop)
    }

    /// Adds the time since the last call, unless the group was down in between.
    pub async fn count_absence(&self, group: &str, absent: &[&Take]) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let (now, lease) = (sql.clock(), Micros::of(INSTANCE_LEASE));
            vec![format!(
                "UPDATE outbox_handlers SET absent_for = absent_for + \
                 CASE WHEN {now} - counted_at BETWEEN 0 AND {lease} THEN {now} - counted_at ELSE 0 END, \
                 counted_at = {now} WHERE {}",
                among(sql, group, absent)
            )]
        };
        self.count_under_lock(lock(group), write).await.map(drop)
    }

    /// Retires these handlers, unless the roster has changed since they were found absent.
    pub async fn retire(&self, group: &str, takes: &[&Take], roster: i64) -> Result<bool, Error> {
        let write = |sql: &Sql| {
            let is_current = format!("{} AND roster = {roster}", sql.is_group(group));
            vec![
                format!(
                    "UPDATE outbox_handlers SET retired_at = {} WHERE {} \
                     AND EXISTS (SELECT 1 FROM outbox_groups WHERE {is_current})",
                    sql.clock(),
                    among(sql, group, takes)
                ),
                format!("UPDATE outbox_groups SET roster = roster + 1 WHERE {is_current}"),
            ]
        };
        Ok(self.count_under_lock(lock(group), write).await? > 0)
    }

    /// Deletes the rows of retired handlers.
    pub async fn forget_retired(&self, group: &str, takes: &[&Take]) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let takes = among(sql, group, takes);
            let forget =
                format!("DELETE FROM outbox_handlers WHERE {takes} AND retired_at IS NOT NULL");
            vec![next_roster(sql, group), forget]
        };
        self.count_under_lock(lock(group), write).await.map(drop)
    }

    /// Deletes some of a removed group's parked messages, and says whether there were any.
    pub async fn drop_parked(&self, group: &str) -> Result<bool, Error> {
        let delete = |sql: &Sql| {
            format!(
                "DELETE FROM outbox_parked_messages WHERE id IN (SELECT id FROM \
                 (SELECT id FROM outbox_parked_messages WHERE {} LIMIT 2000) batch)",
                sql.is_group(group)
            )
        };
        Ok(self.execute(delete).await? > 0)
    }
}

/// Changes to a group's record take turns under it.
fn lock(group: &str) -> KeyHash {
    let no_key = Key {
        aggregate_type: String::new(),
        aggregate_id: String::new(),
    };
    KeyHash::of(group, &no_key)
}

fn next_roster(sql: &Sql, group: &str) -> String {
    let group = sql.is_group(group);
    format!("UPDATE outbox_groups SET roster = roster + 1 WHERE {group}")
}

/// A condition for `outbox_consumers`.
pub(super) fn is_live(sql: &Sql) -> String {
    format!(
        "(seen_at > {} - {})",
        sql.clock(),
        Micros::of(INSTANCE_LEASE)
    )
}

/// A condition for the handlers or the kept messages.
pub(super) fn among(sql: &Sql, group: &str, takes: &[&Take]) -> String {
    let each = takes.iter().map(|take| {
        let (handler, route) = (take.handler.as_str(), take.route.as_str());
        format!(
            " OR (handler = {} AND route = {})",
            sql.text(handler),
            sql.text(route)
        )
    });
    format!(
        "{} AND (1 = 0{})",
        sql.is_group(group),
        String::from_iter(each)
    )
}
