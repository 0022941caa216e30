//! Keys hash into 32 partitions, which relays share out. The database computes the hash.

use std::ops::{BitAnd, Sub};

use crate::db::{Sql, ToSql, list};

/// One partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition(u8);

impl Partition {
    pub fn of(number: i64) -> Self {
        Self((number & 31) as u8)
    }
}

/// A set of partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partitions(u32);

impl Partitions {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);

    pub fn contains(self, partition: Partition) -> bool {
        self.0 >> partition.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = Partition> {
        (0..32)
            .map(Partition)
            .filter(move |&one| self.contains(one))
    }
}

/// Their numbers, with commas between them.
impl ToSql for Partitions {
    fn to_sql(&self) -> Sql {
        list(self.iter().map(|partition| u32::from(partition.0)))
    }
}

impl FromIterator<Partition> for Partitions {
    fn from_iter<I: IntoIterator<Item = Partition>>(partitions: I) -> Self {
        Self(partitions.into_iter().fold(0, |set, one| set | 1 << one.0))
    }
}

impl Sub for Partitions {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitAnd for Partitions {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
