//! What became of sent events, from the broker's answer until that is stored.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::hold::{Hold, HoldCause};
use super::topics::Topics;
use super::window::{Item, Window};
use crate::broker::seam::PublishResult;
use crate::db::EventRef;
use crate::message::Key;
use crate::task::Backoff;
use crate::text::{printable, reason};

/// Outcomes are stored once there are this many, or the oldest has waited this long.
const BATCH: usize = 1000;
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// How much longer the waits grow where each retry may give other groups a copy.
pub(crate) const PARTLY_REFUSED_FACTOR: u32 = 12;

const NO_QUEUE: &str = "no queue takes its topic";

type Events = Vec<(Arc<Key>, EventRef)>;

/// What is needed of an event to decide its outcome.
pub(crate) trait Body {
    fn topic(&self) -> &str;

    /// Why it cannot be sent.
    fn flaw(&self) -> Option<&str>;
}

/// Outcomes that are stored together.
#[derive(Debug, Default)]
pub(crate) struct Outcomes {
    pub confirmed: Events,
    /// The confirmed events that held their keys.
    pub released: Vec<EventRef>,
    pub routed_topics: BTreeSet<String>,
    pub holds: HashMap<Hold, Events>,
}

impl Outcomes {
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

/// Turns the broker's answers into outcomes.
#[derive(Debug)]
pub(crate) struct OutcomeTracker {
    topics: Topics,
    backoff: Backoff,
    open: Outcomes,
    count: usize,
    oldest: Option<Instant>,
    /// Topics that no queue has begun to take, each with its aggregate type, until they are logged.
    pub newly_unrouted: Vec<(String, String)>,
}

impl OutcomeTracker {
    pub fn new(topics: Topics, backoff: Backoff) -> Self {
        Self {
            topics,
            backoff,
            open: Outcomes::default(),
            count: 0,
            oldest: None,
            newly_unrouted: Vec::new(),
        }
    }

    /// Holds an event whose result is known without sending it, and gives any other back.
    pub fn screen<T: Body>(
        &mut self,
        item: Item<T>,
        window: &mut Window<T>,
        now: Instant,
    ) -> Option<Item<T>> {
        if let Some(flaw) = item.body.flaw().map(str::to_owned) {
            // It backs off as far, because measuring a huge row again keeps the database busy.
            self.record(item, PublishResult::PartlyRefused(flaw), window, now);
        } else if item.attempts.is_none() && self.topics.is_waiting(item.body.topic(), now) {
            self.hold_key(
                item,
                HoldCause::Unrouted,
                (0, self.backoff),
                NO_QUEUE,
                window,
            );
            self.count(now);
        } else {
            return Some(item);
        }
        None
    }

    pub fn record<T: Body>(
        &mut self,
        item: Item<T>,
        result: PublishResult,
        window: &mut Window<T>,
        now: Instant,
    ) {
        let (attempts, topic) = (
            item.attempts.unwrap_or(0).saturating_add(1),
            item.body.topic(),
        );
        match result {
            PublishResult::Refused(why) => self.hold_key(
                item,
                HoldCause::Refused,
                (attempts, self.backoff),
                &why,
                window,
            ),
            PublishResult::PartlyRefused(why) => {
                let longest = self.backoff.longest * PARTLY_REFUSED_FACTOR;
                let backoff = Backoff {
                    longest,
                    ..self.backoff
                };
                self.hold_key(item, HoldCause::Refused, (attempts, backoff), &why, window)
            }
            PublishResult::Unrouted if !self.topics.may_go_unrouted(topic) => {
                if self.topics.note_unrouted(topic, now) {
                    self.newly_unrouted
                        .push((topic.into(), item.key.aggregate_type.clone()));
                }
                self.hold_key(
                    item,
                    HoldCause::Unrouted,
                    (attempts, self.backoff),
                    NO_QUEUE,
                    window,
                );
            }
            PublishResult::Confirmed | PublishResult::Unrouted => self.confirm(item, window),
        }
        self.count(now);
    }

    fn confirm<T: Body>(&mut self, item: Item<T>, window: &mut Window<T>) {
        let topic = item.body.topic();
        let was_waiting = self.topics.note_routed(topic);
        if was_waiting {
            tracing::info!("a queue takes topic {topic:?} now");
        }
        if was_waiting || item.attempts.is_some() {
            self.open.routed_topics.insert(topic.into());
        }
        if item.attempts.is_some() {
            self.open.released.push(item.event);
        }
        window.confirmed(&item);
        self.open.confirmed.push((item.key, item.event));
    }

    fn hold_key<T: Body>(
        &mut self,
        item: Item<T>,
        cause: HoldCause,
        (attempts, backoff): (u32, Backoff),
        why: &str,
        window: &mut Window<T>,
    ) {
        let hold = Hold {
            topic: item.body.topic().into(),
            cause,
            attempts,
            reason: reason(why),
            retry_in: backoff.after(attempts),
        };
        window.failed(&item);
        self.open
            .holds
            .entry(hold)
            .or_default()
            .push((item.key, item.event));
    }

    fn count(&mut self, now: Instant) {
        self.count += 1;
        self.oldest.get_or_insert(now);
    }

    /// When the open outcomes should be stored, if there are any.
    pub fn due(&self) -> Option<Instant> {
        let wait = if self.count >= BATCH {
            Duration::ZERO
        } else {
            LONGEST_WAIT
        };
        self.oldest.map(|oldest| oldest + wait)
    }

    pub fn take(&mut self) -> Outcomes {
        (self.count, self.oldest) = (0, None);
        std::mem::take(&mut self.open)
    }
}

#[cfg(test)]
mod tests;
