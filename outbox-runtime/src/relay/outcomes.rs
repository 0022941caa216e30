//! What became of sent events, from the broker's verdict to the database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use outbox_core::__private::store::{EventRef, Hold, HoldCause, Key, Partitions};
use outbox_core::__private::text::{printable, reason};
use outbox_core::Error;
use tokio::time::Instant;

use super::database::Database;
use super::reading::Outgoing;
use super::topics::Topics;
use super::window::{Item, Window};
use crate::Broker;
use crate::backoff::Backoff;
use crate::broker::transport::Verdict;

/// Outcomes are stored once there are this many, or the oldest has waited this long.
const BATCH: usize = 1000;
const PATIENCE: Duration = Duration::from_millis(50);

const NO_QUEUE: &str = "no queue takes its topic";

type Events = Vec<(Arc<Key>, EventRef)>;

/// Outcomes that are stored together.
#[derive(Debug, Default)]
pub(super) struct Outcomes {
    pub confirmed: Events,
    /// The confirmed events that held their keys.
    pub released: Vec<EventRef>,
    routed_topics: BTreeSet<String>,
    pub holds: BTreeMap<Hold, Events>,
}

impl Outcomes {
    /// Safe to repeat. Marks go first, so a stored hold always names its key's oldest pending event.
    pub async fn store(&self, database: &Database, partitions: Partitions) -> Result<(), Error> {
        let refs = |events: &Events| events.iter().map(|(_, event)| *event).collect::<Vec<_>>();
        let store = &database.store;
        database.mark(&refs(&self.confirmed)).await?;
        store.release_holds(&self.released).await?;
        for (hold, events) in &self.holds {
            store.hold(&refs(events), hold).await?;
        }
        for topic in &self.routed_topics {
            store.release_topic(topic, partitions).await?;
        }
        Ok(())
    }

    pub fn frees_keys(&self) -> bool {
        !self.routed_topics.is_empty()
    }

    /// One line when keys are first refused, and one when held keys go on.
    pub fn log(&self) {
        let refused = |hold: &Hold| hold.cause == HoldCause::Refused && hold.attempts == 1;
        for (hold, events) in self.holds.iter().filter(|(hold, _)| refused(hold)) {
            let Some((key, event)) = events.first() else {
                continue;
            };
            tracing::warn!(
                keys = events.len(),
                "event {} holds its key {} {:?}, and will be retried: {}",
                event.event_id,
                printable(&key.aggregate_type),
                key.aggregate_id,
                hold.reason,
            );
        }
        if let Some(event) = self.released.first() {
            let keys = self.released.len();
            tracing::info!(
                keys,
                "event {} is published, and its key goes on",
                event.event_id
            );
        }
    }
}

/// Turns verdicts into outcomes.
#[derive(Debug)]
pub(super) struct Judge {
    topics: Topics,
    backoff: Backoff,
    broker: Broker,
    open: Outcomes,
    count: usize,
    oldest: Option<Instant>,
}

impl Judge {
    pub fn new(topics: Topics, backoff: Backoff, broker: Broker) -> Self {
        Self {
            topics,
            backoff,
            broker,
            open: Outcomes::default(),
            count: 0,
            oldest: None,
        }
    }

    /// Holds an event whose verdict is known without sending it, and gives any other back.
    pub fn screen(
        &mut self,
        item: Item<Outgoing>,
        window: &mut Window<Outgoing>,
    ) -> Option<Item<Outgoing>> {
        if let Some(flaw) = item.body.flaw.clone() {
            self.settle(item, Verdict::Refused(flaw), window);
        } else if item.attempts.is_none() && self.topics.is_waiting(&item.body.message.topic) {
            self.hold(item, HoldCause::Unrouted, 0, NO_QUEUE, window);
        } else {
            return Some(item);
        }
        None
    }

    pub fn settle(
        &mut self,
        item: Item<Outgoing>,
        verdict: Verdict,
        window: &mut Window<Outgoing>,
    ) {
        let attempts = item.attempts.unwrap_or(0).saturating_add(1);
        let topic = &item.body.message.topic;
        match verdict {
            Verdict::Refused(why) => self.hold(item, HoldCause::Refused, attempts, &why, window),
            Verdict::Unrouted if !self.topics.may_go_unrouted(topic) => {
                if self.topics.came_back(topic) {
                    let transport = self.broker.transport();
                    tracing::warn!(
                        "no queue takes topic {topic:?} at {}, so its events stay pending and hold their keys. \
                         Start a consumer, {}, \
                         or let them go unread with `allow_unrouted` (`--allow-unrouted`)",
                        transport.destination(),
                        transport.routing_remedy(&item.key.aggregate_type),
                    );
                }
                self.hold(item, HoldCause::Unrouted, attempts, NO_QUEUE, window);
            }
            Verdict::Confirmed | Verdict::Unrouted => self.confirm(item, window),
        }
    }

    fn confirm(&mut self, item: Item<Outgoing>, window: &mut Window<Outgoing>) {
        let topic = &item.body.message.topic;
        let was_waiting = self.topics.was_taken(topic);
        if was_waiting {
            tracing::info!("a queue takes topic {topic:?} now");
        }
        if was_waiting || item.attempts.is_some() {
            self.open.routed_topics.insert(topic.clone());
        }
        if item.attempts.is_some() {
            self.open.released.push(item.event);
        }
        window.confirmed(&item);
        self.open.confirmed.push((item.key, item.event));
        self.count();
    }

    fn hold(
        &mut self,
        item: Item<Outgoing>,
        cause: HoldCause,
        attempts: u32,
        why: &str,
        window: &mut Window<Outgoing>,
    ) {
        let hold = Hold {
            topic: item.body.message.topic.clone(),
            cause,
            attempts,
            reason: reason(why),
            retry_in: self.backoff.after(attempts),
        };
        window.failed(&item);
        self.open
            .holds
            .entry(hold)
            .or_default()
            .push((item.key, item.event));
        self.count();
    }

    fn count(&mut self) {
        self.count += 1;
        self.oldest.get_or_insert_with(Instant::now);
    }

    /// When the open outcomes should be stored, if there are any.
    pub fn due(&self) -> Option<Instant> {
        let wait = if self.count >= BATCH {
            Duration::ZERO
        } else {
            PATIENCE
        };
        self.oldest.map(|oldest| oldest + wait)
    }

    pub fn take(&mut self) -> Outcomes {
        (self.count, self.oldest) = (0, None);
        std::mem::take(&mut self.open)
    }
}
