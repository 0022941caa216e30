//! Changing the number of a group's shards while it runs.
//!
//! The new queues are bound beside the old ones, and get a copy of every event. Once the old ones have
//! caught up with that moment, the group reads the new ones, whose first events are duplicates. So each
//! key is whole and in order in whichever queue is read. Any instance can take the next step.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::instance::Instance;
use crate::broker::seam::Subscription;
use crate::db::Micros;
use crate::group::{GroupRow, Resharding};
use crate::{Broker, Error, Part};

const INTERVAL: Duration = Duration::from_secs(1);

/// An event that was routed before the new queues were bound is in the old ones by then.
const IN_FLIGHT: Duration = Duration::from_secs(2);

/// By then every instance has seen that queues are not needed, and would not declare them again. An
/// instance also gives up deleting them within this time, and no change begins until it is over.
const NOTICE: Duration = Duration::from_secs(15);

const RESHARDING: &str = "changing the number of shards";

pub(super) async fn run(group: &Instance, broker: &Broker) -> Infallible {
    loop {
        let routes = group.record.routes();
        let is_changing =
            |row: &GroupRow| row.resharding != Resharding::None || row.next_shards().is_some();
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
    let (transport, subscription, wanted) =
        (broker.transport(), &routes.subscription, row.next_shards());
    let is_noticed = |since: Micros| (row.now - since).max(since - row.now) > Micros::of(NOTICE);
    let mut shards = subscription.shards;
    let step = match (row.resharding, wanted) {
        (Resharding::None, Some(next)) => Resharding::Declaring(next),
        (Resharding::Declaring(next) | Resharding::Filling(next, _), _) if Some(next) != wanted => {
            Resharding::Deleting(next, row.now)
        }
        (Resharding::Declaring(next), _) => {
            let both = Subscription {
                next_shards: Some(next),
                ..subscription.clone()
            };
            transport.declare(&both).await?;
            Resharding::Filling(next, row.now)
        }
        (Resharding::Filling(next, since), _)
            if row.caught_up_at > Some(since + Micros::of(IN_FLIGHT)) =>
        {
            Resharding::Deleting(std::mem::replace(&mut shards, next), row.now)
        }
        (Resharding::Deleting(former, since), _) if is_noticed(since) => {
            let removing = timeout(NOTICE, transport.remove_shards(subscription, former));
            let Ok(removed) = removing.await else {
                return Ok(());
            };
            removed.map(|()| Resharding::Resting(row.now))?
        }
        (Resharding::Resting(since), _) if is_noticed(since) => Resharding::None,
        _ => return Ok(()),
    };
    if group
        .record
        .table()
        .reshard(row.roster, shards, step)
        .await?
        && shards != subscription.shards
    {
        tracing::info!(
            "group {} now has {shards} shards. It had {}",
            group.name(),
            subscription.shards
        );
    }
    group.record.read().await?;
    Ok(())
}
