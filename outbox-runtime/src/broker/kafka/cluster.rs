//! Questions about partitions and their offsets. Each call blocks.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{Offset, TopicPartitionList};

use super::client::DEADLINE;
use super::offsets::Place;
use super::progress::{Span, Spans};

/// An offset in each of some partitions.
pub(super) type Positions = BTreeMap<Place, i64>;

/// A missing topic has none, and nor has an `optional` one that this user may not see.
pub(super) fn partitions<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topics: &BTreeSet<String>,
    optional: &BTreeSet<String>,
) -> KafkaResult<Vec<Place>> {
    let mut places = Vec::new();
    for name in topics.union(optional) {
        for topic in client.fetch_metadata(Some(name), DEADLINE)?.topics() {
            match topic.error().map(Code::from) {
                None | Some(Code::UnknownTopicOrPartition) => places.extend(places_in(topic)),
                Some(Code::TopicAuthorizationFailed) if optional.contains(name) => {}
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
        }
    }
    Ok(places)
}

pub(super) fn places_in(topic: &MetadataTopic) -> impl Iterator<Item = Place> {
    (topic.partitions().iter()).map(|partition| (topic.name().to_owned(), partition.id()))
}

/// The group's committed offsets, in those of the partitions that have one.
pub(super) fn committed<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    places: &[Place],
) -> KafkaResult<Positions> {
    if places.is_empty() {
        return Ok(Positions::new());
    }
    let asked = list(places.iter().map(|place| (place, Offset::Invalid)))?;
    positions(&client.committed_offsets(asked, DEADLINE)?)
}

/// The offsets at one end of these partitions. A number stands for a time in milliseconds, and a
/// partition with no message since then is left out.
pub(super) fn at<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    end: Offset,
    places: &[Place],
) -> KafkaResult<Positions> {
    if places.is_empty() {
        return Ok(Positions::new());
    }
    let asked = list(places.iter().map(|place| (place, end)))?;
    positions(&client.offsets_for_times(asked, DEADLINE)?)
}

/// The ends are read last, so that no committed offset lies past them.
pub(super) fn spans<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    places: &[Place],
) -> KafkaResult<Spans> {
    let committed = committed(client, places)?;
    let starts = at(client, Offset::Beginning, places)?;
    let ends = at(client, Offset::End, places)?;
    let span = |place: &Place| {
        let (&start, &end) = (starts.get(place).zip(ends.get(place)))
            .ok_or(KafkaError::MetadataFetch(Code::LeaderNotAvailable))?;
        let span = Span {
            start,
            committed: committed.get(place).copied(),
            end,
        };
        Ok((place.clone(), span))
    };
    places.iter().map(span).collect()
}

pub(super) fn list<'a>(
    entries: impl IntoIterator<Item = (&'a Place, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in entries {
        list.add_partition(topic, *partition).set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn list_of(positions: &Positions) -> KafkaResult<TopicPartitionList> {
    list((positions.iter()).map(|(place, offset)| (place, Offset::Offset(*offset))))
}

/// The entries that have an offset.
pub(super) fn positions(list: &TopicPartitionList) -> KafkaResult<Positions> {
    let mut positions = Positions::new();
    for entry in list.elements() {
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            positions.insert((entry.topic().to_owned(), entry.partition()), offset);
        }
    }
    Ok(positions)
}
