//! Keeping this instance's share of the group's shards, and telling how far those have come.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use outbox_core::Error;
use tokio::time::{Instant, sleep};

use super::instance::{Instance, SHARING};
use crate::Part;
use crate::broker::seam::Progress;
use crate::db::Micros;
use crate::group::{Renewal, Shard, Shards, Share};
use crate::message::Envelope;

const INTERVAL: Duration = Duration::from_secs(1);

/// The same while it takes or gives up shards.
const HURRY: Duration = Duration::from_millis(100);

/// How long health names the source of a message that came through the wrong shard.
const STRAY_MEMORY: Duration = Duration::from_secs(300);

const ROUTING: &str = "routing to shards";

#[derive(Debug, thiserror::Error)]
#[error(
    "a message from {sender:?} lacks the right header `outbox-partition`, so its key may be in two shards and lose its order: \
     upgrade that service's relays"
)]
struct Stray {
    sender: String,
}

pub(super) fn note_stray(group: &Instance, envelope: &Envelope) {
    let sender = envelope
        .attributes
        .get("source")
        .cloned()
        .unwrap_or_default();
    group.notes.lock().stray_at = Some(Instant::now());
    group.health.begin(Part::Queue, ROUTING, &Stray { sender });
}

struct Sharer<'a> {
    group: &'a Instance,
    /// The database's clock showed at least this at that instant.
    clock: Option<(Micros, Instant)>,
    /// What it had and what it asked for, at the last look.
    plan: (Share, BTreeSet<Shard>),
}

pub(super) async fn run(group: &Instance) -> Infallible {
    let mut sharer = Sharer {
        group,
        clock: None,
        plan: Default::default(),
    };
    loop {
        let (shards, mut pause) = (group.record.routes().subscription.shards, INTERVAL);
        if shards != Shards::ONE {
            let renewed = sharer.renew(shards).await;
            let noted = renewed.map(|is_settled| pause = if is_settled { INTERVAL } else { HURRY });
            group.health.note_lasting(group.db(), SHARING, &noted);
        }
        if (group.notes.lock().stray_at)
            .take_if(|at| at.elapsed() > STRAY_MEMORY)
            .is_some()
        {
            group.health.end(Part::Queue, ROUTING);
        }
        sleep(pause).await;
    }
}

impl Sharer<'_> {
    /// Says whether it reads the shards that it should.
    async fn renew(&mut self, shards: Shards) -> Result<bool, Error> {
        let (group, table) = (self.group, self.group.record.table());
        table.renew_leases(&self.renewal(shards)).await?;
        let (leases, now) = table.leases(shards).await?;
        self.clock = Some((now, Instant::now()));

        let (kept, wanted) = leases.plan(group.record.instance);
        let kept = Share {
            of: shards,
            shards: kept,
        };
        // Each new share costs a new subscription, so one that is still growing waits for the rest.
        let is_growing =
            !wanted.is_empty() && kept.shards.is_superset(&group.share.borrow().among(shards));
        let mut notes = group.notes.lock();
        if !is_growing && *group.share.borrow() != kept {
            tracing::info!(
                "group {} reads {} of its {shards} shards in this instance",
                group.name(),
                kept.shards.len()
            );
            group.share.send_replace(kept.clone());
        }
        notes.shards_caught_up = leases.caught_up_at().map(|at| (shards, at));
        let has_extra = |(owner, shard): (&(Option<_>, _), Shard)| {
            owner.0 == Some(group.record.instance) && !kept.shards.contains(&shard)
        };
        let is_giving_up = leases.shards.iter().zip(shards.iter()).any(has_extra);
        self.plan = (kept, wanted);
        Ok(notes.has_lost_broker || self.plan.1.is_empty() && !is_giving_up)
    }

    fn renewal(&self, shards: Shards) -> Renewal {
        let (notes, routes) = (self.group.notes.lock(), self.group.record.routes());
        let is_member = (notes.member.as_ref())
            .is_some_and(|(subscription, _)| *subscription == routes.subscription);
        let caught_up = notes.shard_progress.iter().filter_map(|(shard, progress)| {
            let (then, at) = self
                .clock
                .filter(|_| is_member && notes.reading.of == shards)?;
            // The lease shows that no other instance holds messages of an idle shard.
            let (Progress::CaughtUp(moment)
            | Progress::Idle {
                at: moment,
                is_caught_up: true,
                ..
            }) = *progress.borrow()
            else {
                return None;
            };
            Some((
                *shard,
                then + Micros::of(moment.duration_since(at))
                    - Micros::of(at.duration_since(moment)),
            ))
        });
        let (planned, wanted) = &self.plan;
        Renewal {
            instance: self.group.record.instance,
            shards,
            is_serving: !notes.has_lost_broker,
            kept: &planned.among(shards) | &notes.reading.among(shards),
            wanted: if planned.of == shards {
                wanted.clone()
            } else {
                BTreeSet::new()
            },
            caught_up: (routes.number().unwrap_or(-1), caught_up.collect()),
        }
    }
}
