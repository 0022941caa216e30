//! The Debezium mode: a row is marked only once its event has been seen on Kafka.
//!
//! Each round reads the topics to their ends and marks what [`seen`] finds there. Debezium can
//! pass a row over, as at a restart. [`waiting`] decides when to give up on it, and [`sending`]
//! sends it. If a later event of its key is on Kafka already, it is held for the operator instead.

mod presence;
mod seen;
mod sending;
mod waiting;

use std::convert::Infallible;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use presence::Presence;
use seen::Unmatched;
use tokio::sync::Mutex;
use tokio::time::Instant;
use waiting::Waiting;

use super::Mode;
use super::database::Database;
use super::tables::{HeldKeys, OvertakenEvents, PendingEvents, RelayRoute};
use crate::broker::seam::TopicReader;
use crate::capture::debezium::Debezium;
use crate::db::{EventRef, Schema};
use crate::telemetry::metrics;
use crate::{Broker, ConnectorState, Error, Part};

/// The pause between rounds.
const LOOK: Duration = Duration::from_millis(500);

/// The most pending events that are watched for being passed over.
const WATCHED: usize = 10_000;

/// How far before its oldest pending event a topic is read. If Connect's clock is further behind,
/// an event is sent again or held, and never lost.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

const READING: &str = "reading";
const WATCHING: &str = "watching";

#[derive(Debug, thiserror::Error)]
enum NotRunning {
    #[error(transparent)]
    NotOwner(Error),
    #[error("{0}")]
    Connector(ConnectorState),
}

pub(super) struct Marker {
    database: Database,
    broker: Broker,
    presence: Presence,
    /// How long Debezium may send none of the oldest pending events.
    timeout: Duration,
}

/// What lasts from one round to the next, until Kafka fails or another relay takes over.
struct Progress {
    topic_reader: Box<dyn TopicReader>,
    unmatched: Unmatched,
    waiting: Waiting,
}

impl Marker {
    pub fn new(database: Database, broker: Broker, lease: Duration) -> Self {
        let route = RelayRoute {
            mode: Mode::Debezium.name().into(),
            destination: broker.transport().destination(),
        };
        Self {
            presence: Presence::new(database.clone(), route, lease),
            database,
            broker,
            timeout: lease,
        }
    }

    pub async fn check_table(&self) -> Result<(), Error> {
        let table = Debezium(&self.database.db);
        table.ownership().await?.ok_or(Error::NotHandedOver)?;
        Ok(table.check_can_watch().await?)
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
        let progress = Mutex::new(None);
        let round = |_| async {
            let (is_connected, progress) = (self.is_connected().await, &mut *progress.lock().await);
            let round = match self.presence.is_on_duty() {
                true => self.round(progress, is_connected).await,
                false => {
                    *progress = None;
                    Ok(LOOK)
                }
            };
            self.database.health.note(Part::Broker, READING, &round);
            self.presence.set_ready(round.is_ok());
            round
        };
        self.database.backoff.repeat(round).await
    }

    /// Whether Debezium is running. If it is not, health says why.
    async fn is_connected(&self) -> bool {
        let (state, _) = self
            .database
            .persist(WATCHING, |_| ConnectorState::check(&self.database.db))
            .await;
        let state = match state {
            Some(ConnectorState::Connected) => Ok(()),
            Some(state) => Err(NotRunning::Connector(state)),
            None => Err(NotRunning::NotOwner(Error::NotHandedOver)),
        };
        self.database.health.note(Part::Connector, WATCHING, &state);
        state.is_ok()
    }

    /// Returns the pause before the next one.
    async fn round(
        &self,
        kept: &mut Option<Progress>,
        is_connected: bool,
    ) -> Result<Duration, Error> {
        let (database, db) = (&self.database, &self.database.db);
        let mut progress = match kept.take() {
            Some(progress) => progress,
            None => Progress {
                topic_reader: self.broker.for_debezium()?.topic_reader().await?,
                unmatched: Unmatched::default(),
                waiting: Waiting::new(self.timeout),
            },
        };

        // Both are listed before Kafka is read, so that whatever was on its way is seen first.
        let list = |deadline| PendingEvents(db).oldest(WATCHED, deadline);
        let (oldest, _) = database.persist(READING, list).await;
        (progress.waiting).observe(Instant::now(), &oldest, is_connected);
        let passed_over = progress
            .waiting
            .take_overdue(Instant::now(), sending::BATCH);
        let list = |_| OvertakenEvents(db).to_hold(sending::BATCH);
        let (overtaken, _) = database.persist(READING, list).await;

        let list = |deadline| OvertakenEvents(db).awaited_types(deadline);
        let (mut types, took) = database.persist(READING, list).await;
        for (_, since) in &mut types {
            *since = (Utc::now().min(*since).checked_sub_signed(CLOCK_SKEW)).unwrap_or(*since);
        }
        progress.topic_reader.begin(&types).await?;
        (progress
            .unmatched
            .retry(self, oldest.iter().chain(&overtaken)))
        .await;
        while let Some(seen) = progress.topic_reader.next().await? {
            progress.unmatched.settle(self, seen).await;
        }

        self.hold_overtaken(&overtaken).await;
        self.retry_holds().await?;
        self.send_passed_over(&passed_over).await?;
        *kept = Some(progress);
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
            HeldKeys(&database.db).release(events).await?;
            database.mark(events).await?;
            Schema::of(&database.db).service().await
        };
        let (service, _) = database.persist("marking", mark).await;
        metrics::published(&service, events.len());
    }
}
