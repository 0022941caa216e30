//! Putting the events that wait for a batch handler together.

use std::panic::resume_unwind;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::calls::BATCH_BYTES;
use super::instance::Instance;
use super::lanes::SLOW;
use super::queue::Request;
use super::turns::{Called, Part};
use crate::inbox::Handler;

/// Serves one handler's queue. It takes what is waiting when a batch may start, and never waits for more.
pub(super) async fn run(group: Arc<Instance>, handler: Handler) {
    let (settings, seats) = (handler.settings(), &group.turns.own[handler.name()]);
    let has_own_seats = !Arc::ptr_eq(seats, &group.turns.shared);
    let turns = settings.concurrency.filter(|_| has_own_seats).unwrap_or(1);
    let turns = Arc::new(Semaphore::new(turns));
    // Unless its concurrency forbids that, a batch that hangs lets the next one start.
    let gives_way = has_own_seats && settings.concurrency.is_none();
    let mut requests = group.turns.batches[handler.name()].requests().await;
    let (mut running, mut left_over) = (JoinSet::new(), None);
    while let Some(first) = match left_over.take() {
        None => requests.recv().await,
        some => some,
    } {
        let turn = turns.clone().acquire_owned().await.ok();
        let seat = seats.clone().acquire_owned().await.ok();
        let (mut size, mut parts) = (Size::of(&first.0), vec![first]);
        while left_over.is_none()
            && let Ok(next) = requests.try_recv()
        {
            match size
                .with(&next.0)
                .filter(|_| next.0.rules == parts[0].0.rules)
            {
                Some(larger) => (size, ()) = (larger, parts.push(next)),
                None => left_over = Some(next),
            }
        }
        let (group, handler) = (group.clone(), handler.clone());
        running.spawn(async move {
            (
                apply(&group, &handler, parts, (turn, gives_way)).await,
                drop(seat),
            )
        });
        while let Some(ended) = running.try_join_next() {
            if let Err(Ok(panic)) = ended.map_err(|error| error.try_into_panic()) {
                resume_unwind(panic);
            }
        }
    }
}

async fn apply(
    group: &Instance,
    handler: &Handler,
    parts: Vec<Request<Part, Called>>,
    (mut turn, gives_way): (Option<OwnedSemaphorePermit>, bool),
) {
    let offers = Vec::from_iter(
        parts
            .iter()
            .flat_map(|(part, _)| part.offers.iter().cloned()),
    );
    let rules = parts[0].0.rules.clone();
    let mut call = std::pin::pin!(group.call(handler, &rules, &offers));
    let called = match timeout(SLOW, &mut call).await {
        Ok(called) => called,
        Err(_) => {
            turn.take_if(|_| gives_way);
            call.await
        }
    };
    // A job that was cut short no longer waits for its answer.
    let mut parts = parts.into_iter();
    match called {
        Called::Each(results) => {
            let mut results = results.into_iter();
            for (part, answer) in parts {
                let _ = answer.send(Called::Each(
                    results.by_ref().take(part.offers.len()).collect(),
                ));
            }
        }
        Called::Split(most) => parts.for_each(|(_, answer)| _ = answer.send(Called::Split(most))),
        failed => _ = parts.next().map(|(_, answer)| answer.send(failed)),
    }
}

#[derive(Clone, Copy)]
struct Size {
    events: usize,
    bytes: usize,
    most: usize,
}

impl Size {
    fn of(part: &Part) -> Self {
        Self {
            events: part.offers.len(),
            bytes: part.offers.iter().map(|offer| offer.payload.len()).sum(),
            most: part.most,
        }
    }

    /// With one more part, if that fits.
    fn with(self, part: &Part) -> Option<Self> {
        let more = Self::of(part);
        let both = Self {
            events: self.events + more.events,
            bytes: self.bytes + more.bytes,
            most: self.most.min(more.most),
        };
        (both.events <= both.most && both.bytes <= BATCH_BYTES).then_some(both)
    }
}
