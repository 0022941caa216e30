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
    /// For each handler of single events that has its own slots: how many, or `None` for one call on
    /// a shared connection.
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
        let holds_own = |it: &Settings| has_own_slots(it) && !it.is_late;
        let uses_shared = settings().any(|it| !has_own_slots(&it) && !it.is_late);
        // One is for parking.
        let spare = connections.saturating_sub(1 + if uses_shared { shared } else { 0 });
        let for_holders = spare.saturating_sub(settings().any(|it| it.is_late).into());
        let share = for_holders / settings().filter(holds_own).count().max(1);

        let (mut own, mut pools, mut held) = (BTreeMap::new(), BTreeMap::new(), 0);
        let mut prefetch = usize::from(PREFETCH);
        for (place, handler) in handlers.iter().enumerate() {
            let it = handler.settings();
            let room = if let Some(size) = it.batch {
                // Those that run, the one that fills, and the one whose acknowledgements are on their way.
                let slots = (size * (it.concurrency.unwrap_or(1) + 2)).min(MOST_PREFETCH.into());
                prefetch += slots;
                Room {
                    patience: LONG_WAIT,
                    ..Room::of(slots)
                }
            } else if has_own_slots(&it) {
                let wanted = it.concurrency.unwrap_or(shared);
                let slots = if it.is_late {
                    wanted
                } else {
                    wanted.min(share)
                };
                held += if it.is_late { 0 } else { slots };
                own.insert(
                    handler.name().to_owned(),
                    Some(slots).filter(|slots| *slots > 0),
                );
                prefetch += slots * AHEAD;
                Room {
                    spills: true,
                    ..Room::of(slots.max(1))
                }
            } else {
                continue;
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

fn has_own_slots(settings: &Settings) -> bool {
    settings.batch.is_none() && (settings.is_late || settings.concurrency.is_some())
}

/// The pool of one of these handlers. A batch handler's is large, since its jobs only wait for the batch.
pub(super) fn pool_of(handlers: &Handlers, handler: &Handler) -> Pool {
    let settings = handler.settings();
    let place = handlers
        .iter()
        .position(|other| other.name() == handler.name());
    let own = place.filter(|_| has_own_slots(&settings) || settings.batch.is_some());
    own.map_or(Pool::Shared, Pool::Own)
}
