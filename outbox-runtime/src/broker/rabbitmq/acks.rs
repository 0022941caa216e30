//! Acknowledging many deliveries in one frame.
//!
//! A quorum queue writes each acknowledgement to its log, so single ones cost the broker about as
//! much as the deliveries do. One that is lost on the way only causes a duplicate.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::gate::Room;
use crate::broker::seam::{Ack, PREFETCH};

/// Acknowledgements go out after this long, or once there are this many.
const LINGER: Duration = Duration::from_millis(20);
const ENOUGH: usize = PREFETCH as usize / 4;

/// A delivery's number on its channel.
pub(super) type Tag = u64;

/// Which frames to send. Plain state with no I/O.
#[derive(Debug, Default)]
struct Ledger {
    /// Delivered, and neither applied nor parked.
    open: BTreeSet<Tag>,
    settled: BTreeSet<Tag>,
    /// Those of `settled` that the last round left behind an open one.
    passed_over: Vec<Tag>,
}

impl Ledger {
    /// Each tag comes with whether it stands for all lower ones too. What is behind an open
    /// delivery waits one round for it, unless this is the `last`.
    fn round(&mut self, last: bool) -> Vec<(Tag, bool)> {
        let first_open = self.open.first().copied().unwrap_or(Tag::MAX);
        let behind = self.settled.split_off(&first_open);
        let unbroken = std::mem::replace(&mut self.settled, behind).pop_last();
        let mut singles = std::mem::take(&mut self.passed_over);
        if last {
            singles.extend(&self.settled);
        }
        singles.retain(|tag| self.settled.remove(tag));
        self.passed_over.extend(&self.settled);
        let singles = singles.into_iter().map(|tag| (tag, false));
        Vec::from_iter(unbroken.map(|tag| (tag, true)).into_iter().chain(singles))
    }
}

/// The acknowledgements of one channel.
pub(super) struct Acks {
    channel: Channel,
    ledger: Mutex<Ledger>,
    any: Notify,
    enough: Notify,
    /// The broker closes a channel on a tag that an overtaking frame has covered.
    sending: tokio::sync::Mutex<()>,
}

impl Acks {
    pub fn new(channel: Channel) -> Arc<Self> {
        Arc::new(Self {
            channel,
            ledger: Mutex::default(),
            any: Notify::new(),
            enough: Notify::new(),
            sending: tokio::sync::Mutex::default(),
        })
    }

    /// Must be called for every delivery, in the order of their arrival.
    pub fn receipt(self: &Arc<Self>, tag: Tag, room: Room) -> Box<dyn Ack> {
        self.ledger.lock().open.insert(tag);
        Box::new(Receipt(self.clone(), tag, room))
    }

    /// The oldest delivery that is neither applied nor parked.
    pub fn first_open(&self) -> Option<Tag> {
        self.ledger.lock().open.first().copied()
    }

    pub async fn keep_sending(&self) -> Infallible {
        loop {
            if self.ledger.lock().settled.is_empty() {
                self.any.notified().await;
            }
            let _ = timeout(LINGER, self.enough.notified()).await;
            self.send(false).await;
        }
    }

    pub async fn send(&self, last: bool) {
        let _turn = self.sending.lock().await;
        let frames = self.ledger.lock().round(last);
        for (tag, multiple) in frames {
            // A broken link shows in the deliveries, and the messages come again.
            let _ = self
                .channel
                .basic_ack(tag, BasicAckOptions { multiple })
                .await;
        }
    }
}

struct Receipt(Arc<Acks>, Tag, Room);

#[async_trait]
impl Ack for Receipt {
    async fn ack(self: Box<Self>) {
        let Self(acks, tag, _room) = *self;
        let mut ledger = acks.ledger.lock();
        ledger.open.remove(&tag);
        ledger.settled.insert(tag);
        acks.any.notify_one();
        if ledger.settled.len() - ledger.passed_over.len() == ENOUGH {
            acks.enough.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn exactly_what_is_settled_is_acknowledged_within_two_rounds(
            order in Just(Vec::from_iter(1..=30u64)).prop_shuffle(),
            rounds_after in prop::collection::vec(0..3usize, 0..30),
        ) {
            let mut ledger = Ledger { open: (1..=30).collect(), ..Default::default() };
            let mut at_broker = ledger.open.clone();
            let mut round = |ledger: &mut Ledger, last| {
                for (tag, multiple) in ledger.round(last) {
                    assert!(at_broker.remove(&tag), "the broker would close the channel");
                    at_broker.retain(|&other| !multiple || other > tag);
                }
                assert!(at_broker.is_superset(&ledger.open));
                at_broker == ledger.open
            };
            for (tag, rounds) in order.into_iter().zip(rounds_after) {
                ledger.open.remove(&tag);
                ledger.settled.insert(tag);
                for number in 1..=rounds {
                    prop_assert!(round(&mut ledger, false) || number == 1);
                }
            }
            prop_assert!(round(&mut ledger, true));
        }
    }
}
