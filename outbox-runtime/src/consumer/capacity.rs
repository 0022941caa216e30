//! Sharing the database's connections among a group's handlers. Plain decisions with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use outbox_core::Handlers;

use super::lanes::{LONG_WAIT, Limits, Pool, Room};
use crate::broker::seam::{MOST_PREFETCH, PREFETCH};
use crate::inbox::{Handler, Settings};

/// The keys that are being parked at once, and those whose untried parked messages are in hand.
const BACKLOG: usize = 128;

/// The prefetch for each of a handler's own slots, since a key's later events wait there too.
const AHEAD: usize = 5;

/// The batches of one handler that are in hand beside those that run: the one that fills, and the one
/// whose acknowledgements are on their way.
pub(super) const BATCHES_AHEAD: usize = 2;

/// What a group's handlers may use.
#[derive(Clone, Debug)]
pub(super) struct Capacity {
    pub limits: Limits,
    /// The connections of the handlers that have none of their own.
    pub shared: usize,
    /// Those for parking.
    pub parking: usize,
    /// Those of the late handlers. With none to spare, they use the shared ones.
    pub late: Option<usize>,
    /// For each handler that is not plain: how many calls it has at once, or `None` for one on a shared connection.
    pub own: BTreeMap<String, Option<usize>>,
}

impl Capacity {
    /// `shared` is the group's concurrency. `with_deliveries` has the pool of each type of event.
    pub fn new(
        handlers: &Handlers,
        (connections, shared): (usize, usize),
        with_deliveries: &BTreeSet<Pool>,
    ) -> Self {
        let settings = || handlers.iter().map(Handler::settings);
        let holds_own = |it: &Settings| !is_plain(it) && !it.is_late;
        let uses_shared = settings().any(|it| is_plain(&it));
        // One is for parking.
        let spare = connections.saturating_sub(1 + if uses_shared { shared } else { 0 });
        let for_holders = spare.saturating_sub(settings().any(|it| it.is_late).into());
        let share = for_holders / settings().filter(holds_own).count().max(1);

        let (mut own, mut pools, mut held) = (BTreeMap::new(), BTreeMap::new(), 0);
        let mut prefetch = usize::from(PREFETCH);
        for (place, handler) in handlers.iter().enumerate() {
            let it = handler.settings();
            if is_plain(&it) {
                continue;
            }
            let wanted = (it.concurrency).unwrap_or(it.batch.map_or(shared, |_| 1 + BATCHES_AHEAD));
            let calls = if it.is_late {
                wanted
            } else {
                wanted.min(share)
            };
            held += if it.is_late { 0 } else { calls };
            own.insert(
                handler.name().to_owned(),
                Some(calls).filter(|calls| *calls > 0),
            );
            let room = if let Some(size) = it.batch {
                let running = it.concurrency.map_or(1, |_| calls.max(1));
                let slots = (size * (running + BATCHES_AHEAD)).min(MOST_PREFETCH.into());
                prefetch += slots;
                pools.insert(Pool::Retries(place), Room::of(running + 1));
                Room {
                    patience: LONG_WAIT,
                    ..Room::of(slots)
                }
            } else {
                prefetch += calls * AHEAD;
                Room {
                    spills: true,
                    ..Room::of(calls.max(1))
                }
            };
            pools.insert(Pool::Own(place), room);
        }
        pools.extend([
            (Pool::Shared, Room::of(shared)),
            (Pool::Backlog, Room::of(BACKLOG)),
        ]);
        for (pool, room) in &mut pools {
            room.gets_deliveries = with_deliveries.contains(pool);
        }
        Self {
            limits: Limits {
                pools,
                parking: BACKLOG,
                prefetch: prefetch.min(MOST_PREFETCH.into()),
            },
            shared,
            parking: (connections.saturating_sub(shared) / 2).clamp(1, 4),
            late: Some(spare - held).filter(|left| *left > 0),
            own,
        }
    }
}

fn is_plain(settings: &Settings) -> bool {
    *settings == Settings::default()
}

/// The pool of one of these handlers. A batch handler's is large, since its jobs only wait for the batch.
pub(super) fn pool_of(handlers: &Handlers, handler: &Handler) -> Pool {
    let settings = handler.settings();
    let place = handlers
        .iter()
        .position(|other| other.name() == handler.name());
    let own = place.filter(|_| !is_plain(&settings));
    own.map_or(Pool::Shared, Pool::Own)
}
