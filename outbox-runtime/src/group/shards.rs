//! A group's shards, and how its instances share them. Plain decisions with no I/O.

use std::collections::BTreeSet;
use std::fmt;

use uuid::Uuid;

use crate::db::{Micros, Sql, ToSql};

/// How many queues a group has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shards(u8);

/// One of them, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard(pub u8);

impl Shards {
    pub const ONE: Self = Self(1);
    pub const MOST: Self = Self(32);

    pub fn new(count: impl TryInto<u8>) -> Option<Self> {
        let count = count.try_into().ok()?;
        (1..=Self::MOST.0).contains(&count).then_some(Self(count))
    }

    pub fn count(self) -> u8 {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = Shard> {
        (0..self.0).map(Shard)
    }

    /// The one that has this key. It is on the wire, and instances of every version must agree, so it never changes.
    #[cfg(any(feature = "rabbitmq", feature = "nats"))]
    pub fn of(self, aggregate_id: &str) -> Shard {
        static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
        Shard((CRC.checksum(aggregate_id.as_bytes()) % u32::from(self.0)) as u8)
    }
}

impl Default for Shards {
    fn default() -> Self {
        Self::ONE
    }
}

impl fmt::Display for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl ToSql for Shards {
    fn to_sql(&self) -> Sql {
        u32::from(self.0).to_sql()
    }
}

impl ToSql for Shard {
    fn to_sql(&self) -> Sql {
        u32::from(self.0).to_sql()
    }
}

/// Some shards out of a number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub of: Shards,
    pub shards: BTreeSet<Shard>,
}

impl Share {
    /// Those that it has if the group has this number. Every instance stands by for an only one.
    pub fn among(&self, count: Shards) -> BTreeSet<Shard> {
        match count {
            Shards::ONE => count.iter().collect(),
            _ if count == self.of => self.shards.clone(),
            _ => BTreeSet::new(),
        }
    }
}

/// A change in the number of shards. The group reads one number's queues at any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resharding {
    #[default]
    None,
    /// The next queues are being made.
    Declaring(Shards),
    /// They have had a copy of every event since this time.
    Filling(Shards, Micros),
    /// These queues have not been needed since this time.
    Deleting(Shards, Micros),
    /// They were deleted at this time. Another instance may be about to do that again.
    Resting(Micros),
}

/// Who has each shard.
#[derive(Clone, Debug, Default)]
pub struct Leases {
    /// The instances that can read shards, in order.
    pub serving: Vec<Uuid>,
    /// For each shard: its instance, and how far it has come.
    pub shards: Vec<(Option<Uuid>, Option<Micros>)>,
}

impl Leases {
    /// The shards that an instance keeps, and the free ones that it should take. All get about as
    /// many, and no more move than must.
    pub fn plan(&self, instance: Uuid) -> (BTreeSet<Shard>, BTreeSet<Shard>) {
        let (count, instances) = (self.shards.len(), self.serving.len());
        let place = self.serving.iter().position(|other| *other == instance);
        let due = place.map_or(0, |place| {
            count / instances + usize::from(place < count % instances)
        });
        let of = |wanted: Option<Uuid>| {
            let all = self.shards.iter().zip(0..);
            let found = all.filter(move |((owner, _), _)| {
                owner.filter(|it| self.serving.contains(it)) == wanted
            });
            found.map(|(_, number)| Shard(number))
        };
        let kept = BTreeSet::from_iter(of(Some(instance)).take(due));
        let free = of(None).take(due - kept.len()).collect();
        (kept, free)
    }

    /// How far every shard has come.
    pub fn caught_up_at(&self) -> Option<Micros> {
        self.shards.iter().map(|(_, at)| *at).min()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets each instance act on its plan until none does, and gives how many shards each has.
    fn settle(leases: &mut Leases) -> Vec<usize> {
        for instance in leases.serving.repeat(3) {
            let (kept, free) = leases.plan(instance);
            for ((owner, _), number) in leases.shards.iter_mut().zip(0..) {
                match kept.contains(&Shard(number)) || free.contains(&Shard(number)) {
                    true => *owner = Some(instance),
                    false => _ = owner.take_if(|it| *it == instance),
                }
            }
        }
        let count = |instance: &Uuid| {
            leases
                .shards
                .iter()
                .filter(|it| it.0 == Some(*instance))
                .count()
        };
        leases.serving.iter().map(count).collect()
    }

    #[test]
    fn instances_get_even_shares_and_keep_what_they_have() {
        let [a, b, c] = [1, 2, 3].map(Uuid::from_u128);
        let mut leases = Leases {
            serving: vec![a],
            shards: vec![(None, None); 8],
        };
        assert_eq!(settle(&mut leases), [8]);
        leases.serving = vec![a, b, c];
        assert_eq!(settle(&mut leases), [3, 3, 2]);

        let before = leases.plan(b).0;
        leases.serving = vec![b, c];
        assert_eq!(leases.plan(a), Default::default());
        assert_eq!(settle(&mut leases), [4, 4]);
        assert!(leases.plan(b).0.is_superset(&before));
    }

    #[test]
    fn the_group_has_come_as_far_as_its_slowest_shard() {
        let leases = |times: [Option<i64>; 2]| Leases {
            shards: times.map(|at| (None, at.map(Micros))).into(),
            ..Leases::default()
        };
        assert_eq!(leases([Some(7), Some(5)]).caught_up_at(), Some(Micros(5)));
        assert_eq!(leases([Some(7), None]).caught_up_at(), None);
    }
}
