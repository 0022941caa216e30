//! What a consumer does beside its messages: its heartbeat, copies, cleanup, audits and gauges.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use outbox_core::Outbox;
use tokio::time::sleep;

use super::instance::Instance;
use super::{copies, heartbeat, resharding, sharing, topics};
use crate::cleanup::keep_inbox_clean;
use crate::status::{Gauges, INTERVAL};
use crate::telemetry::metrics;
use crate::{Audit, Broker, Part, Queue};

/// The time between a group's audits of one producer, whichever instance runs them.
const AUDITS: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error(
    "RabbitMQ has put {count} messages in {group}.dead-letters: `outbox audit --deliver` mends that, and then purge that queue"
)]
struct DeadLetters<'a> {
    group: &'a str,
    count: u64,
}

pub(super) async fn run(
    group: &Instance,
    broker: &Broker,
    gauges: &Gauges,
    producers: &[Outbox],
) -> Infallible {
    let (name, has_shards) = (group.name(), broker.transport().has_shards());
    let recorded = async {
        // The sender lives as long as the group.
        let _ = group
            .record
            .watch()
            .wait_for(|routes| routes.roster.is_some())
            .await;
        let audit = || Audit::new(&group.inbox.outbox, name.into());
        let own = Box::pin(audit().keep_beside_group(AUDITS, false));
        let others = producers
            .iter()
            .map(|producer| Box::pin(audit().producer(producer).keep_beside_group(AUDITS, true)));
        tokio::select! {
            never = heartbeat::run(group) => never,
            never = copies::run(group) => never,
            never = sharing::run(group), if has_shards => never,
            never = resharding::run(group, broker), if has_shards => never,
            never = keep_inbox_clean(group.db(), name) => never,
            (never, ..) = select_all(others.chain([own])) => never,
        }
    };
    tokio::select! {
        never = recorded => never,
        never = watch_queue(group, broker) => never,
        never = topics::watch(group, broker) => never,
        never = gauges.keep(Some(name), |_| {}) => never,
    }
}

async fn watch_queue(group: &Instance, broker: &Broker) -> Infallible {
    let report = |queue: Option<Queue>| {
        if let Some(count) = queue.as_ref().map(|queue| queue.dead_letters) {
            group.notes.lock().dead_letters = Some(count);
            let dead_letters = DeadLetters {
                group: group.name(),
                count,
            };
            let state = if count == 0 {
                Ok(())
            } else {
                Err(dead_letters)
            };
            group.health.note(Part::Queue, "watching", &state);
        }
        let consumers = queue.as_ref().map_or(0, |queue| queue.consumers);
        metrics::queue(group.name(), consumers, queue.map(|queue| queue.depth));
    };
    loop {
        let (mut routes, shards) = (
            group.record.watch(),
            group.record.routes().subscription.shards,
        );
        // The intake reports the outage.
        tokio::select! {
            Err(_) = broker.transport().watch_queue((group.name(), shards), INTERVAL, &report) => {}
            _ = routes.wait_for(|routes| routes.subscription.shards != shards) => continue,
        }
        report(None);
        sleep(INTERVAL).await;
    }
}
