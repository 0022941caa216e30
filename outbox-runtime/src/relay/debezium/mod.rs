//! The Debezium mode: a row is marked only once its event has been seen on Kafka.
//!
//! Each round reads the topics to their ends and marks what [`sightings`] finds there. Debezium can
//! pass a row over, as at a restart. [`waiting`] decides when to give up on it, and [`sending`]
//! sends it. If a later event of its key is on Kafka already, it is held for the operator instead.

mod connector;
mod presence;
mod sending;
mod sightings;
mod waiting;

use std::convert::Infallible;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use outbox_core::__private::store::{EventRef, Route};
use tokio::time::{Instant, sleep};

use super::Mode;
use super::database::Database;
use crate::broker::debezium::Witness;
use crate::monitor::metrics;
use crate::{Broker, Error, Part};
use presence::Presence;
use sightings::Sightings;
use waiting::Waiting;

/// The pause between rounds.
const LOOK: Duration = Duration::from_millis(500);

/// The most pending events that are watched for being passed over.
const WATCHED: usize = 10_000;

/// How far before its oldest pending event a topic is read. If Connect's clock is further behind,
/// an event is sent again or held, and never lost.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

const READING: &str = "reading";

pub(super) struct Marker {
    database: Database,
    broker: Broker,
    presence: Presence,
    /// How long Debezium may send none of the oldest pending events.
    patience: Duration,
}

/// What lasts from one round to the next, until Kafka fails or another relay takes over.
struct Shift {
    witness: Box<dyn Witness>,
    sightings: Sightings,
    waiting: Waiting,
}

impl Marker {
    pub fn new(database: Database, broker: Broker, lease: Duration) -> Self {
        let route = Route {
            mode: Mode::Debezium.name().into(),
            destination: broker.transport().destination(),
        };
        Self {
            presence: Presence::new(database.clone(), route, lease),
            database,
            broker,
            patience: lease,
        }
    }

    pub async fn check_table(&self) -> Result<(), Error> {
        let owner = self.database.store.debezium().await?;
        owner.map(drop).ok_or(Error::NotHandedOver)
    }

    pub async fn keep(&self) -> Infallible {
        tokio::select! {
            never = self.keep_marking() => never,
            never = self.presence.keep() => never,
        }
    }

    pub async fn leave(&self) {
        self.presence.leave().await;
    }

    async fn keep_marking(&self) -> Infallible {
        let (mut shift, mut failures) = (None, 0u32);
        loop {
            let is_connected = connector::is_connected(&self.database).await;
            let round = match self.presence.is_on_duty() {
                true => self.round(&mut shift, is_connected).await,
                false => {
                    shift = None;
                    Ok(LOOK)
                }
            };
            self.database.troubles.note(Part::Broker, READING, &round);
            self.presence.set_ready(round.is_ok());
            failures = round.as_ref().map_or(failures.saturating_add(1), |_| 0);
            sleep(round.unwrap_or_else(|_| self.database.backoff.after(failures))).await;
        }
    }

    /// Returns the pause before the next one.
    async fn round(&self, kept: &mut Option<Shift>, is_connected: bool) -> Result<Duration, Error> {
        let (database, store) = (&self.database, &self.database.store);
        let mut shift = match kept.take() {
            Some(shift) => shift,
            None => Shift {
                witness: self.broker.for_debezium()?.witness().await?,
                sightings: Sightings::default(),
                waiting: Waiting::new(self.patience),
            },
        };

        // Both are listed before Kafka is read, so that whatever was on its way is seen first.
        let list = |deadline| store.oldest_pending(WATCHED, deadline);
        let (oldest, _) = database.persist(READING, list).await;
        (shift.waiting).observe(Instant::now(), &oldest, is_connected);
        let passed_over = shift.waiting.take_overdue(Instant::now(), sending::BATCH);
        let list = |_| store.overtaken_to_hold(sending::BATCH);
        let (overtaken, _) = database.persist(READING, list).await;

        let list = |deadline| store.pending_types(deadline);
        let (mut types, took) = database.persist(READING, list).await;
        for (_, since) in &mut types {
            *since = (Utc::now().min(*since).checked_sub_signed(CLOCK_SKEW)).unwrap_or(*since);
        }
        shift.witness.begin(&types).await?;
        (shift.sightings.retry(self, oldest.iter().chain(&overtaken))).await;
        while let Some(seen) = shift.witness.next().await? {
            shift.sightings.settle(self, seen).await;
        }

        self.hold_overtaken(&overtaken).await;
        self.retry_holds().await?;
        self.send_passed_over(&passed_over).await?;
        *kept = Some(shift);
        // Finding the types reads every pending row, of which a dead connector leaves many.
        Ok(match passed_over.is_empty() {
            true => LOOK.max(took * 4),
            false => Duration::ZERO,
        })
    }

    /// Holds go first: one that outlived its event would wait for an operator for ever.
    async fn mark(&self, events: &[EventRef]) {
        if events.is_empty() {
            return;
        }
        let database = &self.database;
        let mark = |_| async {
            database.store.release_holds(events).await?;
            database.mark(events).await?;
            database.store.service().await
        };
        let (service, _) = database.persist("marking", mark).await;
        metrics::published(&service, events.len());
    }
}
