//! `outbox_shards`, and the steps of a change in their number.

use std::collections::BTreeSet;

use outbox_core::Error;
use uuid::Uuid;

use super::{GroupRecord, is_serving};
use crate::db::{Micros, Row, Sql, join, list, sql};
use crate::group::shards::{Leases, Resharding, Shard, Shards};

/// What an instance says about its shards.
pub struct Renewal {
    pub instance: Uuid,
    pub shards: Shards,
    /// Whether it can read. If not, its leases run out.
    pub is_serving: bool,
    /// It gives up all others.
    pub kept: BTreeSet<Shard>,
    /// It gets those of these that are free.
    pub wanted: BTreeSet<Shard>,
    /// These count only under the roster with this number.
    pub caught_up: (i64, Vec<(Shard, Micros)>),
}

impl GroupRecord<'_> {
    pub async fn renew_leases(self, it: &Renewal) -> Result<(), Error> {
        let (group, instance) = (self.1, it.instance);
        let rows = sql!("consumer_group = {group} AND shards = {it.shards}");
        let among =
            |shards: &BTreeSet<Shard>| sql!("({list(shards.iter().chain([&Shard(u8::MAX)]))})");
        let mut script = vec![sql!(
            "UPDATE outbox_shards SET instance = NULL WHERE {rows} AND instance = {instance} AND shard NOT IN {among(&it.kept)}"
        )];
        if it.is_serving {
            script.push(sql!(
                "UPDATE outbox_consumers SET serving_at = @micros(@now) WHERE id = {instance}"
            ));
        }
        if !it.wanted.is_empty() {
            script.push(sql!(
                "UPDATE outbox_shards SET instance = {instance} WHERE {rows} AND shard IN {among(&it.wanted)}
                 AND NOT EXISTS (SELECT 1 FROM outbox_consumers c WHERE c.id = outbox_shards.instance AND {is_serving()})"
            ));
        }
        if let (roster, times @ [_, ..]) = (it.caught_up.0, &it.caught_up.1[..]) {
            let times = join(
                " ",
                times
                    .iter()
                    .map(|(shard, at)| sql!("WHEN {shard} THEN {at}")),
            );
            script.push(sql!(
                "UPDATE outbox_shards SET caught_up_at = CASE shard {times} ELSE caught_up_at END
                 WHERE {rows} AND instance = {instance}
                 AND EXISTS (SELECT 1 FROM outbox_groups WHERE consumer_group = {group} AND roster = {roster})"
            ));
        }
        script[0] = sql!("@prefer_indexes {script[0]}");
        self.change(script).await.map(drop)
    }

    /// Also gives the database's time. The rows are made at the first call.
    pub async fn leases(self, shards: Shards) -> Result<(Leases, Micros), Error> {
        let Self(db, group) = self;
        let rows = sql!("FROM outbox_shards WHERE consumer_group = {group} AND shards = {shards}");
        let select = sql!("SELECT @text(instance), caught_up_at {rows} ORDER BY shard");
        let found = db
            .query(select, |row| Ok((row.opt_uuid()?, row.opt_micros()?)))
            .await?;
        if found.is_empty() {
            let numbers = join(
                " UNION ALL ",
                shards.iter().map(|shard| sql!("SELECT {shard} AS shard")),
            );
            let insert = sql!(
                "INSERT INTO outbox_shards (consumer_group, shards, shard) SELECT {group}, {shards}, shard FROM ({numbers}) AS numbers
                 WHERE NOT EXISTS (SELECT 1 {rows})"
            );
            self.change(vec![insert]).await?;
        }
        let select = sql!(
            "SELECT @text(id) FROM outbox_consumers WHERE consumer_group = {group} AND {is_serving()}"
        );
        let mut serving = db.query(select, Row::uuid).await?;
        serving.sort();
        let shards = if found.is_empty() {
            vec![(None, None); shards.count().into()]
        } else {
            found
        };
        Ok((Leases { serving, shards }, db.clock().await?))
    }

    /// Records the number that the group begins with, unless another instance has.
    pub async fn begin_shards(self, shards: Shards) -> Result<(), Error> {
        let update = sql!(
            "UPDATE outbox_groups SET shards = {shards}, roster = roster + 1 WHERE consumer_group = {self.1} AND shards IS NULL"
        );
        self.change(vec![update]).await.map(drop)
    }

    pub async fn want_shards(self, shards: Shards) -> Result<(), Error> {
        let update = sql!(
            "UPDATE outbox_groups SET wanted_shards = {shards}, roster = roster + 1 WHERE consumer_group = {self.1}"
        );
        self.change(vec![update]).await.map(drop)
    }

    /// Goes on to a step of the change, from now and with this number to read, unless the roster has
    /// changed. Says whether it did.
    pub async fn reshard(
        self,
        roster: i64,
        shards: Shards,
        step: Resharding,
    ) -> Result<bool, Error> {
        let now = Some(sql!("@micros(@now)"));
        let (next, former, at): (_, _, Option<Sql>) = match step {
            Resharding::None => (None, None, None),
            Resharding::Declaring(next) => (Some(next), None, None),
            Resharding::Filling(next, _) => (Some(next), None, now),
            Resharding::Deleting(former, _) => (None, Some(former), now),
            Resharding::Resting(_) => (None, None, now),
        };
        let is_unchanged = sql!("consumer_group = {self.1} AND roster = {roster}");
        let forget = sql!(
            "DELETE FROM outbox_shards WHERE consumer_group = {self.1} AND shards <> {shards}
             AND EXISTS (SELECT 1 FROM outbox_groups WHERE {is_unchanged})"
        );
        // The new queues begin with copies from when they were bound, so the inbox must keep those rows. And a mark
        // from before the clock stepped back would pass for a new one. It is set first, since MySQL reads new values.
        let update = sql!(
            "UPDATE outbox_groups SET
                 caught_up_at = CASE WHEN shards <> {shards} THEN resharded_at WHEN caught_up_at <= @micros(@now) THEN caught_up_at END,
                 shards = {shards}, next_shards = {next}, former_shards = {former}, resharded_at = {at}, roster = roster + 1
             WHERE {is_unchanged}"
        );
        Ok(self.change(vec![forget, update]).await? > 0)
    }
}
