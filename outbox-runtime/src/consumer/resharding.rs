//! Changing the number of a group's shards while it runs.
//!
//! The new queues are bound beside the old ones, and get a copy of every event. Once the old ones have
//! caught up with that moment, the group reads the new ones, whose first events are duplicates. So each
//! key is whole and in order in whichever queue is read. Any instance can take the next step.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::instance::Instance;
use crate::broker::seam::Subscription;
use crate::db::Micros;
use crate::group::{GroupRow, Resharding};
use crate::{Broker, Error, Part};

const INTERVAL: Duration = Duration::from_secs(1);

/// An event that was routed before the new queues were bound is in the old ones by then.
const IN_FLIGHT: Duration = Duration::from_secs(2);

/// By then every instance has seen that queues are not needed, and would not declare them again.
const NOTICE: Duration = Duration::from_secs(15);

const RESHARDING: &str = "changing the number of shards";

pub(super) async fn run(group: &Instance, broker: &Broker) -> Infallible {
    loop {
        let routes = group.record.routes();
        let is_changing =
            |row: &GroupRow| row.resharding != Resharding::None || row.shards != row.wanted_shards;
        match routes
            .roster
            .as_ref()
            .is_some_and(|it| is_changing(&it.group))
        {
            true => group
                .health
                .note(Part::Queue, RESHARDING, &step(group, broker).await),
            false => group.health.end(Part::Queue, RESHARDING),
        }
        sleep(INTERVAL).await;
    }
}

async fn step(group: &Instance, broker: &Broker) -> Result<(), Error> {
    let routes = group.record.read().await?;
    let Some(row) = routes.roster.as_ref().map(|roster| &roster.group) else {
        return Ok(());
    };
    let (transport, subscription) = (broker.transport(), &routes.subscription);
    let (shards, step) = match row.resharding {
        Resharding::None if row.wanted_shards != row.shards => {
            (row.shards, Resharding::Declaring(row.wanted_shards))
        }
        Resharding::Declaring(next) | Resharding::Filling(next, _) if next != row.wanted_shards => {
            (row.shards, Resharding::Deleting(next, row.now))
        }
        Resharding::Declaring(next) => {
            let both = Subscription {
                next_shards: Some(next),
                ..subscription.clone()
            };
            transport.declare(&both).await?;
            (row.shards, Resharding::Filling(next, row.now))
        }
        Resharding::Filling(next, since)
            if row.caught_up_at > Some(since + Micros::of(IN_FLIGHT)) =>
        {
            (next, Resharding::Deleting(row.shards, row.now))
        }
        Resharding::Deleting(former, since)
            if (row.now - since).max(since - row.now) > Micros::of(NOTICE) =>
        {
            transport.remove_shards(subscription, former).await?;
            (row.shards, Resharding::None)
        }
        _ => return Ok(()),
    };
    if group
        .record
        .table()
        .reshard(row.roster, shards, step)
        .await?
        && shards != row.shards
    {
        tracing::info!(
            "group {} now has {shards} shards. It had {}",
            group.name(),
            row.shards
        );
    }
    group.record.read().await?;
    Ok(())
}
