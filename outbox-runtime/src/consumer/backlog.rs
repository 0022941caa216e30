//! Parking and applying untried messages. Many keys share each round trip that stores, takes or deletes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::calls::{Company, Obstacle, Progress};
use super::instance::{Instance, Stopping};
use super::lanes::Pool;
use super::message::Message;
use super::policy::Failure;
use super::routes::Recipients;
use super::turns::Taken;
use crate::db::RowId;
use crate::group::parked::{Due, Finished, Wanted};
use crate::inbox::Offer;
use crate::message::{Key, Route};

/// The most messages of one key that are taken together, unless they fit into one batch.
const RUN: usize = 64;

/// A key's next message does not start once its run has had this much time: on a shared connection, and
/// in a handler's own slot.
const SHARED_TIME: Duration = Duration::from_millis(250);
const OWN_TIME: Duration = Duration::from_secs(1);

/// It covers the wait for a connection. If it ends first, another instance may only waste some work.
const LEASE: Duration = Duration::from_secs(5);

/// A round with this many keys waits for no more.
const ENOUGH: usize = 32;

impl Instance {
    /// Says whether a failure holds the key, and gives its next message.
    pub async fn run_untried(&self, due: &Due) -> Result<(bool, Option<Due>), Stopping> {
        let route = |event_type: &str| Route::of(&due.key.aggregate_type, event_type);
        let first = self.record.routes().recipients(&route(&due.event_type));
        let (most, lease) = (RUN.max(first.batch()), self.lease(&first, LEASE));
        let wanted = Wanted {
            head: due.clone(),
            most,
            lease,
        };
        let Taken {
            mut run,
            attempt,
            at,
        } = self.turns.takes.ask(wanted).await?;

        let (routes, mut after) = (self.record.routes(), RowId(0));
        let (mut offers, mut recipients, mut unfit) = (Vec::new(), Vec::new(), None);
        for claimed in &mut run.messages {
            let taking = routes.recipients(&route(&claimed.event_type));
            // The lease suits the first.
            if taking.pool() != first.pool() || taking.any_late() != first.any_late() {
                break;
            }
            let payload = Arc::new(std::mem::take(&mut claimed.payload));
            match self.offer(claimed, &taking, (payload, after, at + lease)) {
                Ok(offer) if taking.are_all_here() => offers.push(offer),
                other => {
                    unfit = Some(other.err().unwrap_or_else(Failure::elsewhere));
                    break;
                }
            }
            after = claimed.row;
            recipients.push(taking);
        }
        let ran = match unfit.filter(|_| offers.is_empty()) {
            Some(failure) => Ok((0, Some(Obstacle::Failed(failure)))),
            None => self.run_in_order(&offers, &recipients).await,
        };

        let is_stopping = ran.is_err();
        let (done, obstacle) = ran.unwrap_or((0, None));
        let failed = (run.messages.get(done).zip(obstacle))
            .map(|(claimed, obstacle)| (claimed.event_id, self.decide(claimed, obstacle)));
        let finished = Finished {
            key: due.key.clone(),
            attempt,
            applied: run.messages[..done].iter().map(|it| it.event_id).collect(),
            failed: failed.clone(),
            rest: run.rows.split_off(done),
        };
        let next = self.turns.finishes.ask(finished).await?;
        if let Some((event_id, disposition)) = &failed {
            self.log(&due.key, *event_id, disposition);
        }
        match is_stopping {
            true => Err(Stopping),
            false => Ok((failed.is_some_and(|(_, it)| !it.set_aside), next)),
        }
    }

    async fn run_in_order(
        &self,
        offers: &[Offer],
        recipients: &[Arc<Recipients>],
    ) -> Result<Progress, Stopping> {
        let (mut done, mut seat) = (0, None);
        if recipients
            .first()
            .is_some_and(|it| it.pool() == Pool::Shared)
        {
            self.sit_down(&mut seat).await?;
        }
        let end = Instant::now()
            + if seat.is_some() {
                SHARED_TIME
            } else {
                OWN_TIME
            };
        while let [first, later @ ..] = &recipients[done..]
            && (done == 0 || Instant::now() < end)
            && !self.stop.is_cancelled()
        {
            let together = later
                .iter()
                .zip(1..)
                .take_while(|(next, count)| first.is_batched_with(next, *count));
            let call = &offers[done..][..=together.count()];
            let (count, obstacle) = self.run(first, call, Company::Any, &mut seat).await?;
            done += count;
            if obstacle.is_some() {
                return Ok((done, obstacle));
            }
        }
        Ok((done, None))
    }
}

pub(super) async fn take_all(group: Arc<Instance>) {
    let take = |wanted: Vec<Wanted>| {
        let group = &*group;
        async move {
            let (attempt, at) = (Uuid::new_v4(), Instant::now());
            let take = || async {
                let runs = group.parked().take(&wanted, attempt).await?;
                // A handler is recorded before its events are parked.
                group.record.fresh_routes().await.map(|_| runs)
            };
            let runs = group.write(take).await?.into_iter();
            Ok(runs.map(|run| Taken { run, attempt, at }).collect())
        }
    };
    group.turns.takes.serve(ENOUGH, take).await;
}

pub(super) async fn finish_all(group: Arc<Instance>) {
    let finish = |runs: Vec<Finished>| {
        let group = &*group;
        async move {
            let mut next = by_key(group.write(|| group.parked().finish(&runs)).await?);
            Ok(runs.iter().map(|run| next.remove(&run.key)).collect())
        }
    };
    group.turns.finishes.serve(ENOUGH, finish).await;
}

pub(super) async fn park_all(group: Arc<Instance>) {
    let park = |lanes: Vec<Vec<Arc<Message>>>| {
        let group = &*group;
        async move {
            let messages = lanes.iter().flatten();
            let rows = Vec::from_iter(messages.map(|it| (&it.key, it.to_park(None))));
            let _turn = group.turns.writes.acquire().await;
            // Each key then tries by itself, which also finds out whose fault it is.
            let Ok(next) = group.parked().park_untried(&rows).await else {
                return Ok(vec![None; lanes.len()]);
            };
            let mut next = by_key(next);
            Ok(lanes
                .iter()
                .map(|lane| Some(next.remove(&lane[0].key)))
                .collect())
        }
    };
    group.turns.parks.serve(ENOUGH, park).await;
}

fn by_key(dues: Vec<Due>) -> HashMap<Key, Due> {
    dues.into_iter().map(|due| (due.key.clone(), due)).collect()
}
