//! A member of a group, polling on a thread of its own.
//!
//! A rebalance waits for no handler. The partition's next owner starts at the oldest unsettled
//! message, so both run the same events in the same order, and the inbox lets one of them win.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::address::{Address, Side};
use super::client::{DEADLINE, Watch, unblock};
use super::findings::{self, Findings};
use super::offsets::{Offsets, Place, Ticket};
use super::{cluster, tracking, wire};
use crate::broker::BrokerError;
use crate::broker::seam::{
    Ack, Deliveries, Delivery, PREFETCH, PREFETCH_BYTES, Progress, Redeliveries, Subscription,
    TopicProblem,
};

/// How soon the thread notices that the member has left, or that offsets have moved.
const TICK: Duration = Duration::from_millis(100);

/// How often the member looks for offsets that it has passed without a delivery, and for new topics.
const PASSING: Duration = Duration::from_millis(500);

enum Arrival {
    Delivery(Delivery),
    Gap(TopicProblem),
    Failure(BrokerError),
}

/// What the thread shares with the receipts.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    room: Condvar,
}

#[derive(Default)]
struct State {
    offsets: Offsets,
    receipts: u16,
    bytes: usize,
    /// The offsets that Kafka did not have, until the thread has reported them.
    resets: Vec<(Place, i64)>,
}

impl Shared {
    fn wait_for_room(&self, prefetch: u16) -> bool {
        let full = |state: &mut State| state.receipts >= prefetch || state.bytes >= PREFETCH_BYTES;
        let mut state = self.state.lock();
        !self.room.wait_while_for(&mut state, full, TICK).timed_out()
    }
}

struct Membership {
    watch: Watch,
    shared: Arc<Shared>,
}

impl ClientContext for Membership {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
        if matches!(level, RDKafkaLogLevel::Warning) {
            (self.shared.state.lock().resets).extend(findings::offset_reset(message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ConsumerContext for Membership {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(places) = rebalance {
            store_offsets(consumer);
            for place in places.elements() {
                self.shared
                    .state
                    .lock()
                    .offsets
                    .revoked(&(place.topic().into(), place.partition()));
            }
        }
    }

    /// Gives each partition an offset, without which a later loss in it could not be noticed. If
    /// that fails, its first message does.
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(assigned) = rebalance else {
            return;
        };
        let mut places = Vec::from_iter(assigned.to_topic_map().into_keys());
        let starts = cluster::committed(consumer, &places).and_then(|committed| {
            places.retain(|place| !committed.contains_key(place));
            cluster::at(consumer, Offset::Beginning, &places)
        });
        for (place, start) in starts.unwrap_or_default() {
            self.shared.state.lock().offsets.reached(place, start);
        }
    }
}

/// Reports each gap, and lets the committed offset pass it so that it is reported once.
fn report_gaps(consumer: &BaseConsumer<Membership>, arriving: &mpsc::Sender<Arrival>) {
    let shared = &consumer.context().shared;
    let resets = std::mem::take(&mut shared.state.lock().resets);
    for (place, offset) in resets {
        let ends = consumer.fetch_watermarks(&place.0, place.1, DEADLINE / 4);
        let start = ends.ok().map(|(start, _)| start);
        let gap = Arrival::Gap(findings::gap(&place, offset, start));
        if let (Ok(()), Some(start)) = (arriving.blocking_send(gap), start) {
            shared.state.lock().offsets.reached(place, start);
        }
    }
}

/// librdkafka commits what is stored: on a timer, before a rebalance, and when it closes.
fn store_offsets(consumer: &BaseConsumer<Membership>) {
    let moved = consumer.context().shared.state.lock().offsets.take_moved();
    for ((topic, partition), offset) in moved {
        let mut list = TopicPartitionList::new();
        // It fails for a partition that is no longer ours, whose next owner finds duplicates.
        let _ = list
            .add_partition_offset(&topic, partition, Offset::Offset(offset))
            .and_then(|()| consumer.store_offsets(&list));
    }
}

/// Lets the committed offsets follow the reader past transaction markers and aborted messages.
/// Only the polling thread may call it, so that each message before a position has its ticket.
fn note_positions(consumer: &BaseConsumer<Membership>) {
    let positions = consumer
        .position()
        .and_then(|list| cluster::positions(&list));
    let mut state = consumer.context().shared.state.lock();
    for (place, offset) in positions.unwrap_or_default() {
        state.offsets.reached(place, offset);
    }
}

pub(super) struct Member {
    arrivals: mpsc::Receiver<Arrival>,
    /// Closes when the thread has left the group.
    gone: mpsc::Receiver<()>,
    findings: Findings,
    group: String,
    progress: watch::Receiver<Progress>,
    _tracking: AbortOnDropHandle<()>,
}

impl Member {
    pub async fn join(
        address: &Arc<Address>,
        findings: &Findings,
        group: &Subscription,
    ) -> Result<Self, BrokerError> {
        let (watch, reads) = (Watch::new(address), group.clone());
        let ((arriving, arrivals), (running, gone)) =
            (mpsc::channel(PREFETCH.into()), mpsc::channel(1));
        let start = move || {
            let context = Membership {
                watch: watch.clone(),
                shared: Arc::default(),
            };
            let consumer: BaseConsumer<_> = watch.create(Side::Group(&reads.group), context)?;
            let optional = subscribe(&consumer, &reads)?;
            let thread = std::thread::Builder::new()
                .name("outbox-kafka".into())
                .spawn(move || {
                    let _running = running;
                    serve(consumer, &reads, optional, &arriving);
                });
            thread.map_err(|error| {
                BrokerError::outage(format!("cannot start a thread for Kafka: {error}"))
            })
        };
        unblock(start).await??;
        let (report, progress) = watch::channel(Progress::Unknown);
        let tracking = tokio::spawn(tracking::run(address.clone(), group.clone(), report));
        Ok(Self {
            arrivals,
            gone,
            findings: findings.clone(),
            group: group.group.clone(),
            progress,
            _tracking: AbortOnDropHandle::new(tracking),
        })
    }
}

/// Returns the optional topics among those that it has subscribed to.
fn subscribe(
    consumer: &BaseConsumer<Membership>,
    group: &Subscription,
) -> Result<BTreeSet<String>, BrokerError> {
    let watch = &consumer.context().watch;
    let topics = watch.address.topics(&group.types);
    let optional = watch.address.optional_topics(group);
    let all = Vec::from_iter(topics.iter().chain(&optional).map(String::as_str));
    (consumer.subscribe(&all)).map_err(|error| watch.explain("subscribe", &error))?;
    Ok(optional)
}

/// The group need not have the right to read the `optional` topics.
fn serve(
    consumer: BaseConsumer<Membership>,
    group: &Subscription,
    mut optional: BTreeSet<String>,
    arriving: &mpsc::Sender<Arrival>,
) {
    let Membership { watch, shared } = &**consumer.context();
    let mut noted = Instant::now();
    while !arriving.is_closed() {
        if noted.elapsed() >= PASSING {
            note_positions(&consumer);
            noted = Instant::now();
            if watch.address.optional_topics(group) != optional {
                match subscribe(&consumer, group) {
                    Ok(topics) => optional = topics,
                    Err(failure) => {
                        let _ = arriving.blocking_send(Arrival::Failure(failure));
                        break;
                    }
                }
            }
        }
        store_offsets(&consumer);
        if !shared.wait_for_room(group.prefetch) {
            continue;
        }
        let polled = consumer.poll(TICK);
        report_gaps(&consumer, arriving);
        let failure = match polled {
            Some(Ok(message)) => {
                let _ = arriving.blocking_send(Arrival::Delivery(delivery(shared, &message)));
                None
            }
            Some(Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed)))
                if optional.iter().any(|topic| watch.is_about(topic)) =>
            {
                None
            }
            Some(Err(error)) if !passes(&error) => Some(watch.explain("consume", &error)),
            _ => watch.broken(),
        };
        if let Some(failure) = failure {
            let _ = arriving.blocking_send(Arrival::Failure(failure));
            break;
        }
    }
    store_offsets(&consumer);
}

/// Whether librdkafka goes on by itself: one broker of several is down, or a topic has yet to be made.
pub(super) fn passes(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumption(
            Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::UnknownTopicOrPartition
                | Code::UnknownPartition
                | Code::PollExceeded
        )
    )
}

fn delivery(shared: &Arc<Shared>, message: &BorrowedMessage<'_>) -> Delivery {
    let envelope = wire::envelope(message.headers());
    let headers = envelope.attributes.iter().chain(&envelope.headers);
    let size = headers.fold(message.payload_len(), |size, (name, value)| {
        size + name.len() + value.len()
    });
    let mut state = shared.state.lock();
    state.receipts += 1;
    state.bytes += size;
    let ticket = state.offsets.delivered(
        (message.topic().into(), message.partition()),
        message.offset(),
    );
    drop(state);
    Delivery {
        envelope,
        payload: message.payload().unwrap_or_default().to_vec(),
        redeliveries: Redeliveries::Unknown,
        shard: Default::default(),
        is_stray: false,
        ack: Box::new(Receipt(shared.clone(), ticket, size)),
    }
}

#[async_trait]
impl Deliveries for Member {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        while let Some(arrival) = self.arrivals.recv().await {
            match arrival {
                Arrival::Delivery(delivery) => return Ok(delivery),
                Arrival::Gap(gap) => self.findings.add(&self.group, gap),
                Arrival::Failure(failure) => return Err(failure),
            }
        }
        Err(BrokerError::outage("the thread that polls Kafka has ended"))
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.clone()
    }

    async fn close(mut self: Box<Self>) {
        self.arrivals.close();
        while let Ok(arrival) = self.arrivals.try_recv() {
            if let Arrival::Gap(gap) = arrival {
                self.findings.add(&self.group, gap);
            }
        }
        self.gone.recv().await;
    }
}

/// With the size of its payload.
struct Receipt(Arc<Shared>, Ticket, usize);

#[async_trait]
impl Ack for Receipt {
    async fn ack(self: Box<Self>) {
        self.0.state.lock().offsets.settled(&self.1);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.receipts -= 1;
        state.bytes -= self.2;
        self.0.room.notify_one();
    }
}
