//! Other spellings of a group's aggregate types.
//!
//! Handlers take `Order`, `order` and `ORDER` for one aggregate, but each has a topic of its own.
//! A group reads all of those that exist.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::broker::seam::Subscription;

/// Those that were found among the cluster's topics.
#[derive(Default)]
pub(super) struct Spellings(Mutex<BTreeSet<String>>);

impl Spellings {
    pub fn learn<'a>(&self, group: &Subscription, types: impl Iterator<Item = &'a str>) {
        // A name with a dot is in another namespace.
        let wanted = types.filter(|name| !name.contains('.') && takes(group, name));
        self.0.lock().extend(wanted.map(str::to_owned));
    }

    /// Always has the snake-case ones, whose topics may come at any time.
    pub fn of(&self, group: &Subscription) -> BTreeSet<String> {
        let mut all = group.aggregates.clone();
        all.extend(
            self.0
                .lock()
                .iter()
                .filter(|name| takes(group, name))
                .cloned(),
        );
        &all - &group.types
    }
}

fn takes(group: &Subscription, aggregate_type: &str) -> bool {
    let word = outbox_core::topic_for(aggregate_type, "");
    group.aggregates.contains(word.trim_end_matches('.'))
}
