//! Drives the lanes of several members against a plain model of a queue and a database.
//!
//! A member that was handed over goes on with what it had prefetched, as a paused process does.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lane::OVERFLOW;
use super::*;
use crate::db::RowId;
use crate::group::parked::Due;
use crate::message::Key;

const KEYS: usize = 4;

/// A key and a number within it, from 0.
type Event = (usize, usize);

/// An event, the place in the queue of this copy of it, and whether it must be parked.
type Copy = (Event, usize, bool);

impl Delivered for Copy {
    fn must_park(&self) -> bool {
        self.2
    }

    /// A few of them crowd the prefetch.
    fn size(&self) -> usize {
        PREFETCH_BYTES / 8
    }

    fn is_late(&self) -> bool {
        self.pool() == LATE
    }

    fn pool(&self) -> Pool {
        pool_of(self.0)
    }

    fn shard(&self) -> Shard {
        Shard::default()
    }

    fn is_batched_with(&self, later: &Self, count: usize) -> bool {
        count < 3 && [self.pool(), later.pool()] == [BATCHING; 2]
    }
}

const BATCHING: Pool = Pool::Own(0);
const LATE: Pool = Pool::Own(1);

/// Each key has stretches of events for each kind of handler.
fn pool_of((key, n): Event) -> Pool {
    [Pool::Shared, BATCHING, LATE][(key + n / 4) % 3]
}

#[derive(Clone, Debug)]
enum Step {
    Publish {
        key: usize,
        burst: usize,
    },
    Resend(usize),
    Deliver {
        count: usize,
        suspect: bool,
    },
    Advance {
        job: usize,
        fails: bool,
    },
    Poll,
    Wait,
    LoseLink,
    /// The active member leaves on purpose, and joins again.
    Rejoin,
    HandOver,
    Crash,
}

enum Phase {
    Begun,
    /// Its handler failed or found the key held, and it has yet to be parked.
    ToPark {
        from: usize,
    },
    /// The database would not store it.
    Unstored,
    Ended {
        held: bool,
    },
}

struct Work {
    member: usize,
    job: Job<Copy>,
    phase: Phase,
}

struct World {
    now: Instant,
    published: [usize; KEYS],
    queue: Vec<Event>,
    acknowledged: BTreeSet<usize>,
    /// The first place that the active member has not been given.
    delivered: usize,
    applied: [usize; KEYS],
    parked: [VecDeque<usize>; KEYS],
    /// The last is the active one.
    members: Vec<Lanes<Copy>>,
    work: Vec<Work>,
}

fn limits() -> Limits {
    let late = Room {
        spills: true,
        ..Room::of(1)
    };
    Limits {
        pools: [
            (Pool::Shared, Room::of(3)),
            (BATCHING, Room::of(2)),
            (LATE, late),
        ]
        .into(),
        parking: 1,
        prefetch: 256,
    }
}

fn key_of(index: usize) -> Key {
    Key {
        aggregate_type: "Order".into(),
        aggregate_id: index.to_string(),
    }
}

fn index_of(key: &Key) -> usize {
    key.aggregate_id.parse().unwrap()
}

impl World {
    fn new() -> Self {
        Self {
            now: Instant::now(),
            published: [0; KEYS],
            queue: Vec::new(),
            acknowledged: BTreeSet::new(),
            delivered: 0,
            applied: [0; KEYS],
            parked: Default::default(),
            members: vec![Lanes::new(&limits())],
            work: Vec::new(),
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Publish { key, burst } => {
                let first = self.published[key];
                self.queue.extend((first..first + burst).map(|n| (key, n)));
                self.published[key] += burst;
            }
            Step::Resend(which) if !self.queue.is_empty() => {
                self.queue.push(self.queue[which % self.queue.len()]);
            }
            Step::Deliver { count, suspect } => self.deliver(count, suspect),
            Step::Advance { job, fails } if !self.work.is_empty() => {
                self.advance(job % self.work.len(), fails);
            }
            Step::Resend(_) | Step::Advance { .. } => {}
            Step::Poll => self.poll(),
            Step::Wait => {
                self.now += SLOW;
                self.members
                    .iter_mut()
                    .for_each(|lanes| lanes.tick(self.now));
            }
            Step::LoseLink => {
                self.members.last_mut().unwrap().forget_deliveries();
                self.delivered = 0;
            }
            Step::Rejoin => {
                self.members.last_mut().unwrap().hand_over();
                self.delivered = 0;
            }
            Step::HandOver | Step::Crash => {
                if matches!(step, Step::Crash) {
                    self.members.clear();
                    self.work.clear();
                }
                self.members.push(Lanes::new(&limits()));
                self.delivered = 0;
            }
        }
        self.start_jobs();
    }

    fn deliver(&mut self, count: usize, suspect: bool) {
        let places =
            (self.delivered..self.queue.len()).filter(|place| !self.acknowledged.contains(place));
        for place in places.take(count) {
            let (event, active) = (self.queue[place], self.members.last_mut().unwrap());
            active.deliver(&key_of(event.0), (event, place, suspect), self.now);
            self.delivered = place + 1;
        }
    }

    fn poll(&mut self) {
        for lanes in &mut self.members {
            for (key, parked) in self.parked.iter().enumerate() {
                if let Some(&head) = parked.front() {
                    lanes.due(
                        Due {
                            row: RowId(head as i64),
                            key: key_of(key),
                            event_type: String::new(),
                            attempts: 0,
                            pace: [Pace::Suspect, Pace::Slow, Pace::Usual][(head % 5).min(2)],
                            size: (head % 3) << 24,
                            wait: Duration::ZERO,
                            handler: None,
                            is_untried: false,
                            has_followers: false,
                        },
                        pool_of((key, head)),
                    );
                }
            }
        }
    }

    fn start_jobs(&mut self) {
        for (member, lanes) in self.members.iter_mut().enumerate() {
            while let Some(job) = lanes.next_job(self.now) {
                self.work.push(Work {
                    member,
                    job,
                    phase: Phase::Begun,
                });
            }
            let own = self.work.iter().filter(|work| work.member == member);
            let running = own.filter_map(|work| match &work.job {
                Job::Apply(key, copies) => Some((key, (copies[0].pool(), Pace::Usual))),
                Job::Retry(due, pool) => Some((&due.key, (*pool, due.pace))),
                Job::Park { .. } => None,
            });
            let (keys, kinds): (BTreeSet<_>, Vec<_>) = running.unzip();
            assert_eq!(keys.len(), kinds.len(), "a key runs twice at once");
            for (pool, room) in limits().pools {
                let paces = kinds.iter().filter(|(other, _)| *other == pool);
                assert!(paces.clone().count() <= room.slots, "too much runs at once");
                assert!(paces.filter(|(_, pace)| *pace == Pace::Slow).count() <= 1);
            }
        }
    }

    fn advance(&mut self, index: usize, fails: bool) {
        let mut work = self.work.remove(index);
        work.phase = match (&work.job, &work.phase) {
            (_, &Phase::Ended { held }) => return self.report(work, held),
            (_, Phase::Unstored) => return self.report(work, false),
            (Job::Apply(..), Phase::ToPark { .. }) if fails => Phase::Unstored,
            (
                Job::Park {
                    messages: copies, ..
                },
                _,
            ) if fails => {
                copies[..copies.len() / 2]
                    .iter()
                    .for_each(|(event, ..)| self.park(*event));
                Phase::Unstored
            }
            (Job::Apply(_, copies), Phase::Begun) => {
                let guilty = fails.then_some(copies.len() / 2);
                let stopped = copies
                    .iter()
                    .enumerate()
                    .position(|(place, &((key, n), ..))| {
                        if n >= self.applied[key]
                            && self.parked[key].is_empty()
                            && guilty != Some(place)
                        {
                            self.apply((key, n));
                        }
                        n >= self.applied[key]
                    });
                stopped.map_or(Phase::Ended { held: false }, |from| Phase::ToPark { from })
            }
            (Job::Apply(_, copies), &Phase::ToPark { from }) => {
                copies[from..]
                    .iter()
                    .for_each(|(event, ..)| self.park(*event));
                Phase::Ended { held: true }
            }
            (
                Job::Park {
                    messages: copies, ..
                },
                _,
            ) => {
                copies.iter().for_each(|(event, ..)| self.park(*event));
                Phase::Ended { held: true }
            }
            (Job::Retry(due, _), _) => {
                let (key, n) = (index_of(&due.key), due.row.0 as usize);
                if self.parked[key].front() == Some(&n) && !fails {
                    self.apply((key, n));
                    self.parked[key].pop_front();
                }
                Phase::Ended { held: fails }
            }
        };
        self.work.push(work);
    }

    fn apply(&mut self, (key, n): Event) {
        assert_eq!(n, self.applied[key], "key {key} is out of order");
        self.applied[key] += 1;
    }

    fn park(&mut self, (key, n): Event) {
        if n >= self.applied[key] && !self.parked[key].contains(&n) {
            self.parked[key].push_back(n);
        }
    }

    fn report(&mut self, work: Work, held: bool) {
        let is_active = work.member + 1 == self.members.len();
        let lanes = &mut self.members[work.member];
        let is_unstored = matches!(work.phase, Phase::Unstored);
        match &work.job {
            Job::Apply(key, messages) | Job::Park { key, messages, .. } if is_unstored => {
                lanes.hand_back(key, messages.clone(), self.now);
            }
            _ => {}
        }
        let settled = match work.job {
            Job::Apply(key, copies) => {
                lanes.ran(&key, held);
                copies
            }
            Job::Retry(due, _) => {
                lanes.ran(&due.key, held);
                Vec::new()
            }
            Job::Park {
                key,
                messages: copies,
                ..
            } => {
                lanes.parked(&key);
                copies
            }
        };
        if is_active && !is_unstored {
            self.acknowledged
                .extend(settled.iter().map(|(_, place, _)| place));
        }
    }

    /// With no more faults, everything must be applied and forgotten.
    fn settle(&mut self) {
        self.take(Step::Deliver {
            count: usize::MAX,
            suspect: false,
        });
        for _ in 0..=self.queue.len() + 1 {
            self.now += SLOW * 60;
            self.take(Step::Wait);
            self.take(Step::Poll);
            while !self.work.is_empty() {
                self.take(Step::Advance {
                    job: 0,
                    fails: false,
                });
            }
        }
        assert_eq!(self.applied, self.published);
        assert_eq!(self.acknowledged.len(), self.queue.len());
        for member in &self.members {
            assert!(member.lanes.is_empty() && member.dues.values().all(|count| *count == 0));
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let burst = prop_oneof![8 => 1..4usize, 1 => Just(OVERFLOW)];
    prop_oneof![
        6 => (0..KEYS, burst).prop_map(|(key, burst)| Step::Publish { key, burst }),
        2 => (0..999usize).prop_map(Step::Resend),
        8 => (1..50usize, prop::bool::weighted(0.1)).prop_map(|(count, suspect)| Step::Deliver { count, suspect }),
        30 => (0..9usize, prop::bool::weighted(0.2)).prop_map(|(job, fails)| Step::Advance { job, fails }),
        4 => Just(Step::Poll),
        3 => Just(Step::Wait),
        1 => Just(Step::LoseLink),
        2 => Just(Step::Rejoin),
        1 => Just(Step::HandOver),
        1 => Just(Step::Crash),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_event_is_applied_once_and_in_order(steps in prop::collection::vec(step(), 0..200)) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));
        world.settle();
    }
}
