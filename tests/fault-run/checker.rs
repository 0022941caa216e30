//! Compares what was committed with what was applied. It uses only the standard library.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Add;

/// One event, as the writer's ledger or a handler's table has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: i64,
    /// Its place among its key's events. A rollback frees the number for another event.
    pub number: i64,
    /// Text that no other event has.
    pub memo: String,
}

/// The broken promises. An event that was altered on its way is both lost and a ghost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Committed, and never applied.
    pub lost: usize,
    /// Applied, and never committed.
    pub ghost: usize,
    /// First applied after a later event of its key.
    pub reordered: usize,
    /// Each application after an event's first.
    pub doubly_applied: usize,
}

/// `applied` is in the order of application, and `committed` in any.
pub fn check(committed: &[Entry], applied: &[Entry]) -> Counts {
    let committed: HashSet<_> = committed.iter().collect();
    let (mut seen, mut highest) = (HashSet::new(), HashMap::new());
    let mut counts = Counts::default();
    for entry in applied {
        if !committed.contains(entry) {
            counts.ghost += 1;
        } else if !seen.insert(entry) {
            counts.doubly_applied += 1;
        } else {
            let highest = highest.entry(entry.key).or_insert(entry.number);
            counts.reordered += usize::from(entry.number < *highest);
            *highest = entry.number.max(*highest);
        }
    }
    counts.lost = committed.len() - seen.len();
    counts
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            ghost: self.ghost + other.ghost,
            reordered: self.reordered + other.reordered,
            doubly_applied: self.doubly_applied + other.doubly_applied,
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "lost: {}", self.lost)?;
        writeln!(f, "ghost: {}", self.ghost)?;
        writeln!(f, "reordered: {}", self.reordered)?;
        write!(f, "doubly applied: {}", self.doubly_applied)
    }
}
