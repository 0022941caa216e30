//! The relays of a database, and the partitions that each has leased.

use std::time::Duration;

use chrono::{DateTime, Utc};
use outbox_core::Error;
use uuid::Uuid;

use crate::capture::debezium_owns;
use crate::db::{Db, Micros, Row, check_version, join, list, sql};
use crate::relay::plan::{Partition, Partitions};

/// One run of one relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelayId(pub Uuid);

/// How a relay sends, and where. Relays share a database only if theirs are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayRoute {
    pub mode: String,
    pub destination: String,
}

#[derive(Clone, Debug)]
pub struct RelayRow {
    pub id: RelayId,
    pub route: RelayRoute,
    /// Whether it can reach the broker, and so wants a share.
    pub ready: bool,
    pub started_at: DateTime<Utc>,
    /// Whether its leases have yet to expire.
    pub live: bool,
    pub expires_at: Micros,
    /// The time until then, by the database's clock.
    pub remaining: Duration,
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

/// `outbox_relays`, `outbox_relay_targets` and `outbox_leases`.
#[derive(Clone, Copy)]
pub struct LeaseTable<'a>(pub &'a Db);

impl LeaseTable<'_> {
    /// Enters a relay, or renews all of its leases.
    pub async fn announce(
        self,
        relay: RelayId,
        route: &RelayRoute,
        ready: bool,
        lasts: Duration,
    ) -> Result<(), Error> {
        let insert = sql!(
            "INSERT INTO outbox_relays (id, mode, destination, ready, started_at, expires_at)
             VALUES ({relay.0}, {route.mode}, {route.destination}, {ready}, @now, @now_plus({lasts}))
             @on_conflict(id) ready = @inserted(ready), expires_at = @inserted(expires_at)"
        );
        self.0.run(insert).await
    }

    /// Also deletes the targets of relays that are gone.
    pub async fn set_target(self, RelayId(id): RelayId, target: Option<&str>) -> Result<(), Error> {
        let delete = sql!(
            "DELETE FROM outbox_relay_targets WHERE relay_id = {id} OR relay_id NOT IN (SELECT id FROM outbox_relays)"
        );
        let insert = target.map(|it| {
            sql!("INSERT INTO outbox_relay_targets (relay_id, target) VALUES ({id}, {it})")
        });
        self.0
            .run(join("; ", [delete].into_iter().chain(insert)))
            .await
    }

    pub async fn targets(self) -> Result<Vec<Target>, Error> {
        let select = sql!(
            "SELECT @text(id), target, @micros(expires_at) FROM outbox_relay_targets JOIN outbox_relays ON id = relay_id"
        );
        let read = |row: &mut Row| {
            Ok(Target {
                relay: RelayId(row.uuid()?),
                target: row.text()?,
                expires_at: row.micros()?,
            })
        };
        self.0.query(select, read).await
    }

    /// The relays and their leases, from one snapshot.
    pub async fn read(self) -> Result<Leases, Error> {
        let select = sql!(
            "SELECT @int(NULL), @text(id), mode, destination, ready, @micros(started_at),
                 @micros(expires_at), @micros(@now) FROM outbox_relays
             UNION ALL SELECT partition_no, @text(relay_id), NULL, NULL, NULL, NULL, NULL, NULL FROM outbox_leases
             UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, {debezium_owns(self.0)}, version, NULL FROM outbox_schema"
        );
        let (mut leases, mut version) = (Leases::default(), None);
        let read = |row: &mut Row| {
            match (row.opt_int()?, row.opt_uuid()?.map(RelayId)) {
                (Some(number), owner) => leases.owners.push((Partition::of(number), owner)),
                (None, Some(id)) => {
                    let route = RelayRoute {
                        mode: row.text()?,
                        destination: row.text()?,
                    };
                    let (ready, started_at, expires_at) = (row.flag()?, row.time()?, row.micros()?);
                    let remaining = (expires_at - row.micros()?).duration();
                    let live = !remaining.is_zero();
                    leases.relays.push(RelayRow {
                        id,
                        route,
                        ready,
                        started_at,
                        live,
                        expires_at,
                        remaining,
                    });
                }
                (None, None) => {
                    // Mode, destination and ready.
                    row.skip(3);
                    leases.debezium_owns = row.opt_int()?.is_some();
                    version = row.opt_int()?;
                }
            }
            Ok(())
        };
        self.0.query(select, read).await?;
        check_version(version.zip(Some(leases)))
    }

    /// Passes those of the partitions that `from` has on to `to`. `None` stands for nobody.
    pub async fn pass(
        self,
        partitions: Partitions,
        from: Option<RelayId>,
        to: Option<RelayId>,
    ) -> Result<(), Error> {
        let (to, is_from) = (
            to.map(|it| it.0),
            from.map_or(sql!("IS NULL"), |from| sql!("= {from.0}")),
        );
        self.0.run(sql!("UPDATE outbox_leases SET relay_id = {to} WHERE partition_no IN ({partitions}) AND relay_id {is_from}")).await
    }

    /// Frees every lease, so that each relay drops what it has read before it takes its share again.
    /// Gives the time after which even one that has not noticed sends no more.
    pub async fn revoke(self) -> Result<Duration, Error> {
        (self.0.run(sql!("UPDATE outbox_leases SET relay_id = NULL"))).await?;
        let relays = self.read().await?.relays;
        Ok((relays.iter().map(|relay| relay.remaining).max()).unwrap_or_default())
    }

    /// Removes relays and frees their leases. One that is still alive enters itself again.
    pub async fn remove(self, relays: &[RelayId]) -> Result<(), Error> {
        let ids = list(relays.iter().map(|relay| relay.0));
        let script = sql!(
            "DELETE FROM outbox_relays WHERE id IN ({ids});
             UPDATE outbox_leases SET relay_id = NULL WHERE relay_id IN ({ids})"
        );
        self.0.run(script).await
    }
}
