//! Reading one durable consumer, in the stream's order and with no gap.
//!
//! JetStream sends a message again only after a time-out, and so behind later ones. We never let it. A reader
//! follows the numbers of its deliveries, and reads from the stream itself whatever it has missed: what an
//! earlier member left unacknowledged, or what was lost on the way.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subscriber};
use async_trait::async_trait;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::durables::Info;
use super::link::{Link, lost};
use super::names::Durable;
use super::stream::next_stored;
use super::window::{Position, Window};
use super::wire;
use crate::broker::seam::{Ack, Delivery, PREFETCH, PREFETCH_BYTES, Redeliveries};
use crate::group::Shard;
use crate::message::Envelope;
use crate::{BrokerError, text};

/// How long a request for messages waits, and how often the reader looks at its consumer.
const LOOK: Duration = Duration::from_secs(1);

/// The shortest time between two acknowledgements. In a cluster, each is replicated.
const ACK_PACE: Duration = Duration::from_millis(20);

/// How a request for messages ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pulled {
    Usually,
    /// The next message is too large for a usual request.
    BeforeOversized,
    /// NATS 2.9 can let one expire in silence, and a new leader does not know of it.
    Unanswered,
}

/// What a member's readers share.
pub(super) struct Outlet {
    pub link: Link,
    pub deliveries: mpsc::Sender<Delivery>,
    pub prefetch: usize,
    pub bytes: Arc<Semaphore>,
}

pub(super) struct Reader {
    outlet: Arc<Outlet>,
    durable: Durable,
    shard: Shard,
    window: watch::Sender<Window>,
    /// All that the stream had for it at this time is settled.
    pub caught_up: Mutex<Option<Instant>>,
}

impl Reader {
    pub fn new(outlet: Arc<Outlet>, durable: Durable, shard: Shard) -> Self {
        Self {
            outlet,
            durable,
            shard,
            window: watch::Sender::default(),
            caught_up: Mutex::default(),
        }
    }

    fn link(&self) -> &Link {
        &self.outlet.link
    }

    fn head(&self) -> Position {
        self.window.borrow().head
    }

    /// Starts from what the group has acknowledged.
    pub async fn run(&self) -> Result<Infallible, BrokerError> {
        let info = Info::of(self.link(), &self.durable.name).await?;
        let before_last = info.delivered.delivery.saturating_sub(1);
        let mut window = Window::default();
        window.head = Position {
            stream: info.floor(),
            delivery: info.ack_floor.delivery.min(before_last),
        };
        self.window.send_replace(window);
        tokio::select! {
            failed = self.read(info.delivered) => failed,
            failed = self.keep_acknowledging() => failed,
        }
    }

    async fn read(&self, delivered: Position) -> Result<Infallible, BrokerError> {
        self.fill(delivered).await?;
        let client = &self.link().client;
        let (mut next_look, mut ended) = (Instant::now(), Pulled::Usually);
        loop {
            // What comes late for an unanswered request goes to the old inbox, and the next look fills that in.
            let inbox = client.new_inbox();
            let mut messages = (client.subscribe(format!("{inbox}.*")).await).map_err(lost)?;
            for pull in 0_u64.. {
                if Instant::now() >= next_look {
                    next_look = Instant::now() + LOOK / 2;
                    self.look().await?;
                }
                let is_oversized = ended == Pulled::BeforeOversized;
                ended = self
                    .pull(&mut messages, format!("{inbox}.{pull}"), is_oversized)
                    .await?;
                if ended == Pulled::Unanswered {
                    break;
                }
            }
        }
    }

    /// Takes the messages of one request.
    async fn pull(
        &self,
        messages: &mut Subscriber,
        reply: String,
        is_oversized: bool,
    ) -> Result<Pulled, BrokerError> {
        let Link { client, names, .. } = self.link();
        let (batch, bytes) = match is_oversized {
            true => (1, 0),
            false => (PREFETCH, 2 * client.max_payload()),
        };
        let request = json!({ "batch": batch, "max_bytes": bytes, "expires": LOOK.as_nanos() });
        let subject = format!(
            "$JS.API.CONSUMER.MSG.NEXT.{}.{}",
            names.stream, self.durable.name
        );
        let asking = client.publish_with_reply(subject, reply.clone(), request.to_string().into());
        asking.await.map_err(lost)?;
        let (mut taken, deadline) = (0, Instant::now() + LOOK + LOOK / 4);
        while taken < batch {
            let Ok(next) = timeout_at(deadline, messages.next()).await else {
                return Ok(Pulled::Unanswered);
            };
            let message = next.ok_or_else(|| lost(()))?;
            if let Some(position) = message.reply.as_deref().and_then(wire::position) {
                self.take(position, message).await?;
                taken += 1;
            } else if *message.subject == *reply {
                let said = message.description.unwrap_or("no responders".into());
                let is_full = said == "Message Size Exceeds MaxBytes";
                return match message.status {
                    _ if is_full && taken == 0 => Ok(Pulled::BeforeOversized),
                    _ if is_full || said == "Batch Completed" => Ok(Pulled::Usually),
                    Some(StatusCode::TIMEOUT) => Ok(Pulled::Usually),
                    _ => Err(self.broken(&format!("says: {}", text::reason(&said)))),
                };
            }
        }
        Ok(Pulled::Usually)
    }

    async fn take(&self, position: Position, message: Message) -> Result<(), BrokerError> {
        let head = self.head();
        if position.stream <= head.stream {
            return Err(self.broken("has gone back"));
        }
        if position.delivery != head.delivery + 1 {
            self.fill(Position {
                stream: position.stream - 1,
                delivery: position.delivery.saturating_sub(1),
            })
            .await?;
        }
        let envelope = wire::envelope(message.headers.as_ref());
        self.pass_on(position, envelope, message.payload.into())
            .await
    }

    /// Reads from the stream what the consumer has delivered up to there, and this reader has not had.
    async fn fill(&self, end: Position) -> Result<(), BrokerError> {
        let filter = self.link().names.filter(&self.durable.aggregate);
        loop {
            let head = self.head();
            let next = next_stored(self.link(), &filter, (head.stream, end.stream));
            let Some(stored) = next.await? else {
                (self.window).send_modify(|window| window.head.delivery = end.delivery);
                return Ok(());
            };
            // The number of its delivery is not known. It must not pass for the last.
            let position = Position {
                stream: stored.seq,
                delivery: (head.delivery + 1).min(end.delivery.saturating_sub(1)),
            };
            let envelope = wire::stored_envelope(&stored.headers);
            self.pass_on(position, envelope, stored.payload).await?;
        }
    }

    async fn pass_on(
        &self,
        position: Position,
        envelope: Envelope,
        payload: Vec<u8>,
    ) -> Result<(), BrokerError> {
        let Outlet {
            deliveries,
            prefetch,
            bytes,
            ..
        } = &*self.outlet;
        if wire::shard(&envelope, self.durable.shards) != self.shard {
            self.window.send_modify(|window| window.head = position);
            return Ok(());
        }
        let has_room = |window: &Window| window.open_count() < *prefetch;
        let _ = self.window.subscribe().wait_for(has_room).await;
        let size = payload.len().min(PREFETCH_BYTES) as u32;
        let room = bytes.clone().acquire_many_owned(size).await.map_err(lost)?;
        self.window.send_modify(|window| window.open(position));
        let delivery = Delivery {
            envelope,
            payload,
            redeliveries: Redeliveries::Unknown,
            shard: self.shard,
            is_stray: false,
            ack: Box::new(Receipt {
                window: self.window.clone(),
                stream: position.stream,
                _room: room,
            }),
        };
        deliveries.send(delivery).await.map_err(lost)
    }

    /// No request for messages is open meanwhile, so none is on its way here.
    async fn look(&self) -> Result<(), BrokerError> {
        let at = Instant::now();
        let info = Info::of(self.link(), &self.durable.name).await?;
        match info.delivered.delivery.cmp(&self.head().delivery) {
            std::cmp::Ordering::Less => return Err(self.broken("has gone back")),
            std::cmp::Ordering::Equal => {}
            std::cmp::Ordering::Greater => self.fill(info.delivered).await?,
        }
        let goal = info.delivered.delivery + info.num_pending;
        (self.window).send_modify(|window| *self.caught_up.lock() = window.observe(at, goal));

        let settled = self.window.borrow().settled();
        if settled.stream > info.floor() {
            // An acknowledgement can get lost. And after a purge, NATS 2.9 ignores those of earlier deliveries.
            let delivery = settled.delivery.max(info.ack_floor.delivery + 1);
            self.acknowledge(Position {
                delivery,
                ..settled
            })
            .await?;
        }
        Ok(())
    }

    async fn keep_acknowledging(&self) -> Result<Infallible, BrokerError> {
        let mut window = self.window.subscribe();
        let mut sent = window.borrow().settled();
        loop {
            let moved = window.wait_for(|it| it.settled().stream > sent.stream);
            sent = moved.await.map_err(lost)?.settled();
            self.acknowledge(sent).await?;
            sleep(ACK_PACE).await;
        }
    }

    async fn acknowledge(&self, position: Position) -> Result<(), BrokerError> {
        let subject = wire::ack_subject(&self.link().names, &self.durable, position);
        let sending = self.link().client.publish(subject, Default::default());
        sending.await.map_err(lost)
    }

    /// Acknowledges what is settled, and waits until the server has that.
    pub async fn finish(&self, deadline: Duration) {
        let settled = self.window.borrow().settled();
        if settled.delivery > 0 {
            let subject = wire::ack_subject(&self.link().names, &self.durable, settled);
            let _ = self.link().ask(subject, String::new(), deadline).await;
        }
    }

    fn broken(&self, how: &str) -> BrokerError {
        BrokerError::outage(format!("the NATS consumer {} {how}", self.durable.name))
    }
}

struct Receipt {
    window: watch::Sender<Window>,
    stream: u64,
    _room: OwnedSemaphorePermit,
}

#[async_trait]
impl Ack for Receipt {
    async fn ack(self: Box<Self>) {
        self.window.send_modify(|window| window.close(self.stream));
    }
}
