//! Reading the topics back, to see which events Debezium has put there.
//!
//! It joins no group and commits nothing: the pending rows say where to start.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::address::{Address, Side};
use super::client::{Blocking, DEADLINE, Watch};
use super::cluster::{self, Positions};
use super::{deliveries, wire};
use crate::broker::seam::{SeenEvent, TopicReader};
use crate::broker::{BrokerError, kafka_names};

/// The most messages in one read, and how long it waits for each.
const BATCH: usize = 5000;
const WAIT: Duration = Duration::from_millis(20);

/// The longest aggregate id that a row can have, at four bytes a character.
const LONGEST_KEY: usize = 1020;

/// librdkafka assigns partitions only to a client that names a group.
const GROUP: &str = "outbox-relay";

type Client = BaseConsumer<Watch>;

pub(super) struct Reader {
    client: Blocking<Client>,
    watch: Watch,
    /// The next offset in each assigned partition.
    read: Positions,
    /// Where this pass ends, in the partitions that are not yet read that far.
    ends: Positions,
}

impl Reader {
    pub async fn connect(address: &Arc<Address>) -> Result<Self, BrokerError> {
        let watch = Watch::new(address);
        Ok(Self {
            client: watch.consumer(|group| Side::Group(group), GROUP).await?,
            watch,
            read: Positions::new(),
            ends: Positions::new(),
        })
    }

    fn advance(&mut self, positions: Positions) {
        self.read.extend(positions);
        (self.ends).retain(|place, end| self.read.get(place).is_none_or(|next| next < end));
    }
}

#[async_trait]
impl TopicReader for Reader {
    async fn begin(&mut self, types: &[(String, DateTime<Utc>)]) -> Result<(), BrokerError> {
        for (aggregate_type, since) in types {
            let (topic, since) = (self.watch.address.topic(aggregate_type), *since);
            if !kafka_names::is_legal(&topic) {
                continue;
            }
            let (action, read) = (format!("read the topic {topic:?}"), self.read.clone());
            let opened = (self.client).call(move |client| open(client, topic, since, &read));
            let opened = opened.await;
            let (starts, ends) = opened.map_err(|error| self.watch.explain(&action, &error))?;
            self.ends.extend(ends);
            self.advance(starts);
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Vec<SeenEvent>>, BrokerError> {
        let mut moved = Instant::now();
        while let Some((topic, partition)) = self.ends.keys().next() {
            if moved.elapsed() > DEADLINE {
                return Err(BrokerError::outage(format!(
                    "{} gave nothing of partition {partition} of the topic {topic:?} within {DEADLINE:?}",
                    self.watch.address
                )));
            }
            let batch = self.client.call(read).await;
            let (seen, positions) =
                batch.map_err(|error| self.watch.explain("read the topics", &error))?;
            self.watch.broken().map_or(Ok(()), Err)?;
            if (positions.iter()).any(|(place, next)| self.read.get(place) != Some(next)) {
                moved = Instant::now();
            }
            self.advance(positions);
            if !seen.is_empty() {
                return Ok(Some(seen));
            }
        }
        Ok(None)
    }
}

/// Assigns the topic's partitions that are not being `read`. Returns where those start, and where
/// all of them end.
fn open(
    client: &Client,
    topic: String,
    since: DateTime<Utc>,
    read: &Positions,
) -> KafkaResult<(Positions, Positions)> {
    let mut places = cluster::partitions(client, &[topic].into(), &BTreeSet::new())?;
    let ends = cluster::at(client, Offset::End, &places)?;
    places.retain(|place| !read.contains_key(place));
    let mut starts = ends.clone();
    starts.retain(|place, _| !read.contains_key(place));
    let since = Offset::Offset(since.timestamp_millis().max(0));
    starts.extend(cluster::at(client, since, &places)?);
    if !starts.is_empty() {
        client.incremental_assign(&cluster::list_of(&starts)?)?;
    }
    Ok((starts, ends))
}

/// Returns the events among the next messages, and the positions after them.
fn read(client: &Client) -> KafkaResult<(Vec<SeenEvent>, Positions)> {
    let (mut seen, began) = (Vec::new(), Instant::now());
    // A steady trickle must not keep the first of them waiting.
    let polls = (0..BATCH).take_while(|_| began.elapsed() < WAIT * 10);
    for polled in polls.map_while(|_| client.poll(WAIT)) {
        match polled {
            Ok(message) => seen.extend(seen_event(&message)),
            // It needs no right on the group that it names.
            Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed)) => {}
            Err(error) if deliveries::passes(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok((seen, cluster::positions(&client.position()?)?))
}

/// Other programs' messages may be in the topic too.
fn seen_event(message: &impl Message) -> Option<SeenEvent> {
    let key = message.key().unwrap_or_default();
    let key = str::from_utf8(key)
        .ok()
        .filter(|key| key.len() <= LONGEST_KEY)?;
    Some(SeenEvent {
        event_id: wire::event_id(message.headers())?,
        aggregate_id: key.to_owned(),
    })
}
