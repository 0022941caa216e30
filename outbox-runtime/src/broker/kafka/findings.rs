//! Losses and changes that a group meets in passing, kept until its consumer collects them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cluster::Positions;
use super::offsets::Place;
use crate::broker::seam::TopicProblem;

/// The most that wait for one group. Each is in the log already.
const KEPT: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Findings(Arc<Mutex<BTreeMap<String, Vec<TopicProblem>>>>);

impl Findings {
    pub fn add(&self, group: &str, problem: TopicProblem) {
        // At once, since the group moves past it and the process may end.
        if let TopicProblem::Gap(reason) | TopicProblem::Repartitioned { reason, .. } = &problem {
            tracing::error!("group {group}: {reason}");
        }
        let mut all = self.0.lock();
        let waiting = all.entry(group.to_owned()).or_default();
        if waiting.len() < KEPT {
            waiting.push(problem);
        }
    }

    pub fn take(&self, group: &str) -> Vec<TopicProblem> {
        self.0.lock().remove(group).unwrap_or_default()
    }
}

/// The partition and the offset in librdkafka's warning that Kafka does not have that offset. It
/// goes on from the earliest, and gives no other sign.
pub(super) fn offset_reset(log_line: &str) -> Option<(Place, i64)> {
    let (place, rest) = log_line.split_once("]: offset reset (at offset ")?;
    let (topic, partition) = place.rsplit_once(" [")?;
    let topic = topic.rsplit(' ').next()?;
    let offset = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    Some((
        (topic.into(), partition.parse().ok()?),
        offset.parse().ok()?,
    ))
}

/// The group wanted `offset`, and the partition begins at `start`, if that is known.
pub(super) fn gap((topic, partition): &Place, offset: i64, start: Option<i64>) -> TopicProblem {
    let place = format!("partition {partition} of the topic {topic:?}");
    let loss = match start.filter(|start| *start > offset) {
        Some(start) => format!(
            "Kafka has deleted up to {} messages that the group had not read, from offset {offset} of {place}",
            start - offset
        ),
        None => format!(
            "Kafka no longer has the group's offset {offset} in {place}, so messages may be lost"
        ),
    };
    TopicProblem::Gap(format!("{loss}: run `outbox audit`"))
}

pub(super) fn repartitioned(topic: &str, before: usize, now: usize) -> TopicProblem {
    TopicProblem::Repartitioned {
        topic: topic.to_owned(),
        reason: format!(
            "the topic {topic:?} went from {before} to {now} partitions, which moves keys: \
             their later events may overtake those that the group had not read by then"
        ),
    }
}

/// What a group's offsets show before it starts. `starts` has the partitions that have none.
pub(super) fn at_start(committed: &Positions, starts: &Positions) -> Vec<TopicProblem> {
    if committed.is_empty() {
        let cut = starts.iter().find(|(_, start)| **start > 0);
        return Vec::from_iter(cut.map(|((topic, _), _)| {
            TopicProblem::StartsLate(format!(
                "Kafka has forgotten the group's offsets, and has deleted messages of the topic {topic:?} \
                 that it may not have read: run `outbox audit`"
            ))
        }));
    }
    // A group has an offset in every partition that it has known.
    let count = |positions: &Positions, topic: &str| {
        positions.keys().filter(|place| place.0 == topic).count()
    };
    let grown = |(topic, partition): &Place| {
        let before = count(committed, topic);
        let is_first_new = before > 0 && usize::try_from(*partition) == Ok(before);
        is_first_new.then(|| repartitioned(topic, before, before + count(starts, topic)))
    };
    starts.keys().filter_map(grown).collect()
}
