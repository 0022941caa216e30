//! How far a member may commit. Plain state with no I/O.
//!
//! Keys finish in any order, and a partition has one committed offset: that of its oldest message
//! that is neither applied nor parked.

use std::collections::{BTreeMap, BTreeSet};

/// A topic and a partition.
pub(super) type Place = (String, i32);

/// One delivery.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
    place: Place,
    offset: i64,
    /// A partition that was revoked and came back starts again, and its old tickets do not count.
    tenure: u64,
}

#[derive(Debug, Default)]
pub(super) struct Offsets {
    owned: BTreeMap<Place, Progress>,
    tenures: u64,
}

#[derive(Debug)]
struct Progress {
    tenure: u64,
    open: BTreeSet<i64>,
    next: i64,
    moved: bool,
}

impl Offsets {
    fn progress(&mut self, place: Place) -> &mut Progress {
        self.owned.entry(place).or_insert_with(|| {
            self.tenures += 1;
            Progress {
                tenure: self.tenures,
                open: BTreeSet::new(),
                next: -1,
                moved: false,
            }
        })
    }

    /// Every message before this offset has been delivered, or is gone. The offsets in between
    /// held no message for us, such as a transaction's marker.
    pub fn reached(&mut self, place: Place, offset: i64) {
        let progress = self.progress(place);
        if offset > progress.next {
            progress.next = offset;
            progress.moved |= progress.open.is_empty();
        }
    }

    pub fn delivered(&mut self, place: Place, offset: i64) -> Ticket {
        let progress = self.progress(place.clone());
        progress.open.insert(offset);
        progress.next = offset.saturating_add(1);
        Ticket {
            place,
            offset,
            tenure: progress.tenure,
        }
    }

    pub fn settled(&mut self, ticket: &Ticket) {
        if let Some(progress) = self.owned.get_mut(&ticket.place)
            && progress.tenure == ticket.tenure
        {
            progress.moved |= progress.open.first() == Some(&ticket.offset);
            progress.open.remove(&ticket.offset);
        }
    }

    pub fn revoked(&mut self, place: &Place) {
        self.owned.remove(place);
    }

    /// Where the next owner would have to start, for the partitions in which that has changed.
    pub fn take_moved(&mut self) -> Vec<(Place, i64)> {
        let moved = self.owned.iter_mut().filter_map(|(place, progress)| {
            let resume = progress.open.first().copied().unwrap_or(progress.next);
            std::mem::take(&mut progress.moved).then(|| (place.clone(), resume))
        });
        moved.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place() -> Place {
        ("Order.events".into(), 0)
    }

    #[test]
    fn only_the_unbroken_prefix_is_committed_also_across_compacted_offsets() {
        let mut offsets = Offsets::default();
        let [first, second, third] = [4, 7, 8].map(|offset| offsets.delivered(place(), offset));
        offsets.settled(&third);
        assert_eq!(offsets.take_moved(), []);
        offsets.settled(&first);
        assert_eq!(offsets.take_moved(), [(place(), 7)]);
        offsets.settled(&second);
        assert_eq!(offsets.take_moved(), [(place(), 9)]);
        assert_eq!(offsets.take_moved(), []);
    }

    #[test]
    fn a_marker_is_committed_only_after_the_messages_before_it() {
        let mut offsets = Offsets::default();
        let ticket = offsets.delivered(place(), 4);
        offsets.reached(place(), 6);
        assert_eq!(offsets.take_moved(), []);
        offsets.settled(&ticket);
        assert_eq!(offsets.take_moved(), [(place(), 6)]);
        offsets.reached(place(), 7);
        assert_eq!(offsets.take_moved(), [(place(), 7)]);
    }

    #[test]
    fn a_ticket_from_before_a_rebalance_commits_nothing() {
        let mut offsets = Offsets::default();
        let old = offsets.delivered(place(), 4);
        offsets.revoked(&place());
        let new = offsets.delivered(place(), 4);
        offsets.settled(&old);
        assert_eq!(offsets.take_moved(), []);
        offsets.settled(&new);
        assert_eq!(offsets.take_moved(), [(place(), 5)]);
    }
}
