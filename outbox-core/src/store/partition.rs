//! Keys hash into 32 partitions, which relays share out. The database computes the hash.

use std::ops::{BitAnd, Sub};

use super::Sql;
use super::sql::list;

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

    pub(super) fn numbers(self) -> String {
        list(self.iter().map(|partition| partition.0))
    }

    /// The condition that a key of the table with this alias is in the set.
    pub(super) fn hold(self, sql: &Sql, alias: &str) -> String {
        let partition = sql.partition(&format!("{alias}.aggregate_id"));
        match self {
            Self::ALL => "1 = 1".into(),
            Self::NONE => "1 = 0".into(),
            _ => format!("{partition} IN ({})", self.numbers()),
        }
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
