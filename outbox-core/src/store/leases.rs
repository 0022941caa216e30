//! The relays of a database, and the partitions that each has leased.

use std::time::Duration;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::replication::debezium_owns;
use super::sql::list;
use super::{Micros, Partition, Partitions, Row, Sql, Store};
use crate::Error;

/// One run of one relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelayId(pub Uuid);

/// How a relay sends, and where. Relays share a database only if theirs are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub mode: String,
    pub destination: String,
}

#[derive(Clone, Debug)]
pub struct RelayRow {
    pub id: RelayId,
    pub route: Route,
    /// Whether it can reach the broker, and so wants a share.
    pub ready: bool,
    pub started_at: DateTime<Utc>,
    /// Whether its leases have yet to expire.
    pub live: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Leases {
    pub relays: Vec<RelayRow>,
    pub owners: Vec<(Partition, Option<RelayId>)>,
    pub debezium_owns: bool,
}

/// What tells a relay's broker from another with the same names.
#[derive(Clone, Debug)]
pub struct Target {
    pub relay: RelayId,
    pub target: String,
    /// It moves each time that the relay renews its leases.
    pub expires_at: Micros,
}

impl Leases {
    pub fn owned_by(&self, relay: Option<RelayId>) -> Partitions {
        let owned = self.owners.iter().filter(|(_, owner)| *owner == relay);
        owned.map(|(partition, _)| *partition).collect()
    }
}

impl Store {
    /// Enters a relay, or renews all of its leases.
    pub async fn announce(
        &self,
        relay: RelayId,
        route: &Route,
        ready: bool,
        lasts: Duration,
    ) -> Result<(), Error> {
        let write = |sql: &Sql| {
            format!(
                "INSERT INTO outbox_relays (id, mode, destination, ready, started_at, expires_at) \
                 VALUES ({}, {}, {}, {}, {}, {}) {} ready = {}, expires_at = {}",
                sql.uuid(relay.0),
                sql.text(route.mode.as_str()),
                sql.text(route.destination.as_str()),
                u8::from(ready),
                sql.now(),
                sql.after(lasts),
                sql.on_conflict("id"),
                sql.inserted("ready"),
                sql.inserted("expires_at"),
            )
        };
        self.execute(write).await.map(drop)
    }

    /// Also deletes the targets of relays that are gone.
    pub async fn set_target(&self, relay: RelayId, target: Option<&str>) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let id = sql.uuid(relay.0);
            let insert = target.map(|target| {
                let target = sql.text(target);
                format!(
                    "; INSERT INTO outbox_relay_targets (relay_id, target) VALUES ({id}, {target})"
                )
            });
            format!(
                "DELETE FROM outbox_relay_targets WHERE relay_id = {id} \
                 OR relay_id NOT IN (SELECT id FROM outbox_relays){}",
                insert.unwrap_or_default()
            )
        };
        self.execute(write).await.map(drop)
    }

    pub async fn targets(&self) -> Result<Vec<Target>, Error> {
        let select = |sql: &Sql| {
            format!(
                "SELECT {}, target, {} FROM outbox_relay_targets JOIN outbox_relays ON id = relay_id",
                sql.as_text("id"),
                sql.micros("expires_at")
            )
        };
        let read = |row: &mut Row| {
            Ok(Target {
                relay: RelayId(row.uuid()?),
                target: row.text()?,
                expires_at: row.micros()?,
            })
        };
        self.query(select, read).await
    }

    /// Both tables, from one snapshot.
    pub async fn leases(&self) -> Result<Leases, Error> {
        let write = |sql: &Sql| {
            format!(
                "SELECT {}, {}, mode, destination, ready, {}, {} FROM outbox_relays UNION ALL \
                 SELECT partition_no, {}, NULL, NULL, NULL, NULL, NULL FROM outbox_leases \
                 UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, {}, version FROM outbox_schema",
                sql.as_int("NULL"),
                sql.as_text("id"),
                sql.micros("started_at"),
                sql.as_int(&format!(
                    "CASE WHEN expires_at > {} THEN 1 ELSE 0 END",
                    sql.now()
                )),
                sql.as_text("relay_id"),
                debezium_owns(sql),
            )
        };
        let (mut leases, mut version) = (Leases::default(), None);
        let read = |row: &mut Row| {
            match (row.opt_int()?, row.opt_uuid()?.map(RelayId)) {
                (Some(number), owner) => leases.owners.push((Partition::of(number), owner)),
                (None, Some(id)) => leases.relays.push(RelayRow {
                    id,
                    route: Route {
                        mode: row.text()?,
                        destination: row.text()?,
                    },
                    ready: row.int()? != 0,
                    started_at: row.time()?,
                    live: row.int()? != 0,
                }),
                (None, None) => {
                    // Mode, destination and ready.
                    row.skip(3);
                    leases.debezium_owns = row.opt_int()?.is_some();
                    version = row.opt_int()?;
                }
            }
            Ok(())
        };
        self.query(write, read).await?;
        super::schema::check(version)?;
        Ok(leases)
    }

    /// Passes those of the partitions that `from` has on to `to`. `None` stands for nobody.
    pub async fn pass_leases(
        &self,
        partitions: Partitions,
        from: Option<RelayId>,
        to: Option<RelayId>,
    ) -> Result<(), Error> {
        let write = |sql: &Sql| {
            format!(
                "UPDATE outbox_leases SET relay_id = {} WHERE partition_no IN ({}) AND relay_id {}",
                to.map_or("NULL".into(), |to| sql.uuid(to.0)),
                partitions.numbers(),
                from.map_or("IS NULL".into(), |from| format!("= {}", sql.uuid(from.0))),
            )
        };
        self.execute(write).await.map(drop)
    }

    /// Removes relays and frees their leases. One that is still alive enters itself again.
    pub async fn remove_relays(&self, relays: &[RelayId]) -> Result<(), Error> {
        let write = |sql: &Sql| {
            let ids = list(relays.iter().map(|relay| sql.uuid(relay.0)));
            format!(
                "DELETE FROM outbox_relays WHERE id IN ({ids}); \
                 UPDATE outbox_leases SET relay_id = NULL WHERE relay_id IN ({ids})"
            )
        };
        self.execute(write).await.map(drop)
    }
}
