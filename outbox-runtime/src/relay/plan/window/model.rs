//! Drives several windows over one model table, with random commits, late commits, stale and
//! partial reads, refusals, lost answers, crashes and hand-overs, and checks the promises.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::{Item, Limits, Line, Partition, Partitions, Size, Window};
use crate::db::{EventRef, RowId};
use crate::message::Key;

const KEYS: usize = 4;
const RELAYS: usize = 3;

/// Small, so that a few events meet every limit.
const LIMITS: Limits = Limits {
    window: Size {
        rows: 12,
        bytes: 100,
    },
    lane: Size { rows: 3, bytes: 20 },
    busy_keys: 2,
};

#[derive(Clone, Copy, Debug)]
enum Answer {
    Confirm,
    Refuse,
    /// The link failed, before or after the event arrived.
    Lost {
        arrived: bool,
    },
}

#[derive(Clone, Debug)]
enum Action {
    /// A writer locks the key and takes ids for its events.
    Insert {
        key: usize,
        events: usize,
    },
    Commit {
        key: usize,
    },
    RollBack {
        key: usize,
    },
    /// From anywhere in the table, since no cursor is trusted.
    Scan {
        relay: usize,
        skip: usize,
        limit: usize,
    },
    Refill {
        relay: usize,
    },
    Retry {
        relay: usize,
    },
    FinishRead {
        relay: usize,
    },
    Send {
        relay: usize,
    },
    Answer {
        relay: usize,
        which: usize,
        answer: Answer,
    },
    Db {
        relay: usize,
    },
    /// Leases may overlap in any way, as they do around a pause.
    Own {
        relay: usize,
        keys: u8,
    },
    Crash {
        relay: usize,
    },
}

fn action() -> impl Strategy<Value = Action> {
    let (key, relay) = (|| 0..KEYS, || prop_oneof![3 => Just(0), 2 => 0..RELAYS]);
    let answer = prop_oneof![
        6 => Just(Answer::Confirm),
        1 => Just(Answer::Refuse),
        1 => any::<bool>().prop_map(|arrived| Answer::Lost { arrived }),
    ];
    prop_oneof![
        4 => (key(), 1..6usize).prop_map(|(key, events)| Action::Insert { key, events }),
        4 => key().prop_map(|key| Action::Commit { key }),
        1 => key().prop_map(|key| Action::RollBack { key }),
        5 => (relay(), 0..6usize, 1..10usize).prop_map(|(relay, skip, limit)| Action::Scan { relay, skip, limit }),
        2 => relay().prop_map(|relay| Action::Refill { relay }),
        2 => relay().prop_map(|relay| Action::Retry { relay }),
        8 => relay().prop_map(|relay| Action::FinishRead { relay }),
        8 => relay().prop_map(|relay| Action::Send { relay }),
        12 => (relay(), 0..8usize, answer).prop_map(|(relay, which, answer)| Action::Answer { relay, which, answer }),
        4 => relay().prop_map(|relay| Action::Db { relay }),
        1 => (relay(), 0..16u8).prop_map(|(relay, keys)| Action::Own { relay, keys }),
        1 => (0..RELAYS).prop_map(|relay| Action::Crash { relay }),
    ]
}

/// An event's key and row.
type Event = (usize, i64);

#[derive(Default)]
struct Table {
    next_row: i64,
    open: BTreeMap<usize, Vec<i64>>,
    committed: [Vec<i64>; KEYS],
    pending: BTreeMap<i64, usize>,
    held: BTreeMap<usize, i64>,
}

impl Table {
    fn read(&self, (key, row): Event, attempts: Option<u32>) -> (Item<Event>, Option<Uuid>) {
        let id = |row: i64| Uuid::from_u128(row as u128);
        let item = Item {
            key: Arc::new(name(key)),
            event: EventRef {
                row: RowId(row),
                event_id: id(row),
            },
            partition: Partition::of(key as i64),
            size: 1 + row as usize % 12,
            attempts,
            body: (key, row),
        };
        let previous = self.pending.range(..row).rfind(|(_, of)| **of == key);
        (item, previous.map(|(row, _)| id(*row)))
    }

    fn after(&self, row: i64) -> impl Iterator<Item = Event> {
        self.pending.range(row + 1..).map(|(&row, &key)| (key, row))
    }
}

fn name(key: usize) -> Key {
    Key {
        aggregate_type: "Order".into(),
        aggregate_id: key.to_string(),
    }
}

#[derive(Default)]
struct Snapshot {
    events: Vec<(Item<Event>, Option<Uuid>)>,
    caught_up: Vec<Key>,
}

struct Relay {
    window: Window<Event>,
    read: Option<Snapshot>,
    sent: Vec<Item<Event>>,
    confirmed: Vec<Item<Event>>,
    failed: Vec<Item<Event>>,
}

impl Relay {
    fn new() -> Self {
        let mut window = Window::new(LIMITS);
        window.own(Partitions::ALL);
        Self {
            window,
            read: None,
            sent: Vec::new(),
            confirmed: Vec::new(),
            failed: Vec::new(),
        }
    }
}

struct World {
    table: Table,
    relays: [Relay; RELAYS],
    /// Each key's rows, as they first reached the broker.
    arrived: [Vec<i64>; KEYS],
}

impl World {
    fn act(&mut self, action: &Action) {
        let table = &mut self.table;
        match *action {
            Action::Insert { key, events } => {
                let rows = table.next_row + 1..=table.next_row + events as i64;
                table.next_row = *rows.end();
                table.open.entry(key).or_default().extend(rows);
            }
            Action::Commit { key } => {
                let rows = table.open.remove(&key).unwrap_or_default();
                table.pending.extend(rows.iter().map(|&row| (row, key)));
                table.committed[key].extend(rows);
            }
            Action::RollBack { key } => drop(table.open.remove(&key)),
            Action::Scan { relay, skip, limit } => self.scan(relay, skip, limit),
            Action::Refill { relay } => self.refill(relay),
            Action::Retry { relay } => self.retry(relay),
            Action::FinishRead { relay } => {
                let Relay { window, read, .. } = &mut self.relays[relay];
                let read = read.take().unwrap_or_default();
                read.caught_up.iter().for_each(|key| window.caught_up(key));
                for (item, previous) in read.events {
                    window.admit(item, previous);
                }
            }
            Action::Send { relay } => {
                let Relay { window, sent, .. } = &mut self.relays[relay];
                for line in [Line::Retries, Line::Fresh] {
                    sent.extend(std::iter::from_fn(|| window.take(line)));
                }
            }
            Action::Answer {
                relay,
                which,
                answer,
            } => self.answer(relay, which, answer),
            Action::Db { relay } => self.store(relay),
            Action::Own { relay, keys } => {
                let owned = (0..KEYS as i64).filter(|key| keys >> key & 1 == 1);
                self.relays[relay]
                    .window
                    .own(owned.map(Partition::of).collect());
            }
            Action::Crash { relay } => {
                // What it had sent may still arrive, in any order.
                while let Some(item) = self.relays[relay].sent.pop() {
                    self.arrive(item.body);
                }
                self.relays[relay] = Relay::new();
            }
        }
    }

    fn scan(&mut self, relay: usize, skip: usize, limit: usize) {
        let (table, Relay { window, read, .. }) = (&self.table, &mut self.relays[relay]);
        if read.is_some() || !window.wants_scan() {
            return;
        }
        let after = table.after(0).take(skip).last().map_or(0, |(_, row)| row);
        let (known, busy) = (window.rows_after(RowId(after)), window.busy_keys());
        let wanted = |&(key, row): &Event| {
            !known.contains(&RowId(row))
                && !busy.contains(&name(key))
                && !table.held.contains_key(&key)
        };
        let events = table
            .after(after)
            .filter(wanted)
            .take(limit.min(window.room().rows));
        let events = events.map(|event| table.read(event, None)).collect();
        *read = Some(Snapshot {
            events,
            caught_up: Vec::new(),
        });
    }

    fn refill(&mut self, relay: usize) {
        let (table, Relay { window, read, .. }) = (&self.table, &mut self.relays[relay]);
        let mut snapshot = Snapshot::default();
        for scan in window.refills() {
            let rows = table
                .after(scan.after.0)
                .filter(|&(key, _)| name(key) == scan.key);
            let rows: Vec<_> = rows.take(scan.limit).collect();
            if rows.len() < scan.limit {
                snapshot.caught_up.push(scan.key);
            }
            snapshot
                .events
                .extend(rows.into_iter().map(|event| table.read(event, None)));
        }
        read.get_or_insert(snapshot);
    }

    fn retry(&mut self, relay: usize) {
        let table = &mut self.table;
        table.held.retain(|_, row| table.pending.contains_key(row));
        let events = table
            .held
            .iter()
            .map(|(&key, &row)| table.read((key, row), Some(1)));
        let snapshot = Snapshot {
            events: events.collect(),
            caught_up: Vec::new(),
        };
        self.relays[relay].read.get_or_insert(snapshot);
    }

    fn answer(&mut self, relay: usize, which: usize, answer: Answer) {
        let sent = &mut self.relays[relay].sent;
        let Some(which) = which.checked_rem(sent.len()) else {
            return;
        };
        let item = sent.remove(which);
        if matches!(answer, Answer::Confirm | Answer::Lost { arrived: true }) {
            self.arrive(item.body);
        }
        let relay = &mut self.relays[relay];
        match answer {
            Answer::Confirm => {
                relay.window.confirmed(&item);
                relay.confirmed.push(item);
            }
            Answer::Refuse => {
                relay.window.failed(&item);
                relay.failed.push(item);
            }
            Answer::Lost { .. } => _ = relay.window.unanswered(item),
        }
    }

    fn store(&mut self, relay: usize) {
        let (table, relay) = (&mut self.table, &mut self.relays[relay]);
        for item in relay.confirmed.drain(..) {
            table.pending.remove(&item.body.1);
            table
                .held
                .retain(|_, row| item.attempts.is_none() || *row != item.body.1);
            relay.window.marked(item.event);
            relay.window.forget(&item.key, item.event.event_id);
        }
        for item in relay.failed.drain(..) {
            table.held.insert(item.body.0, item.body.1);
            relay.window.held(&item.key, item.event);
        }
    }

    fn arrive(&mut self, (key, row): Event) {
        if !self.arrived[key].contains(&row) {
            self.arrived[key].push(row);
        }
    }

    fn check(&self) {
        for (arrived, committed) in self.arrived.iter().zip(&self.table.committed) {
            assert!(
                committed.starts_with(arrived),
                "{arrived:?} arrived of {committed:?}"
            );
        }
        for relay in &self.relays {
            let keys: BTreeSet<_> = relay.sent.iter().map(|item| &item.key).collect();
            assert_eq!(
                keys.len(),
                relay.sent.len(),
                "a key has two events on their way"
            );
            let lanes = relay.window.lanes.values();
            assert!(
                lanes
                    .into_iter()
                    .all(|lane| lane.waiting.len() <= LIMITS.lane.rows + 1)
            );
        }
    }

    /// The faults end, and one relay goes on as it was left.
    fn calm_down(&mut self) {
        let relay = 0;
        self.relays[relay].window.own(Partitions::ALL);
        let finish = Action::FinishRead { relay };
        for _ in 0..self.table.pending.len() + 3 {
            self.act(&finish);
            self.relays[relay].window.release_busy_keys();
            for read in [
                Action::Scan {
                    relay,
                    skip: 0,
                    limit: 8,
                },
                Action::Refill { relay },
                Action::Retry { relay },
            ] {
                self.act(&read);
                self.act(&finish);
            }
            self.act(&Action::Send { relay });
            while !self.relays[relay].sent.is_empty() {
                self.answer(relay, 0, Answer::Confirm);
            }
            self.store(relay);
            self.check();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_committed_event_arrives_and_each_key_in_order(actions in prop::collection::vec(action(), 0..300)) {
        let mut world = World {
            table: Table::default(),
            relays: std::array::from_fn(|_| Relay::new()),
            arrived: Default::default(),
        };
        for action in &actions {
            world.act(action);
            world.check();
        }
        world.calm_down();

        prop_assert_eq!(&world.arrived, &world.table.committed);
        prop_assert!(world.table.pending.is_empty() && world.table.held.is_empty());
        let window = &world.relays[0].window;
        prop_assert!(window.lanes.is_empty() && window.rows.is_empty() && window.bytes == 0, "{window:?}");
    }
}
