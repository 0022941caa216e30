//! Putting a relay's parts together, and running them as one task.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::debezium::Marker;
use super::driver::{Driver, Signals};
use super::leases::Leaseholder;
use super::link::Link;
use super::plan::{OutcomeTracker, Pattern, Topics};
use super::scheduler::{NextDue, Scheduler};
use super::tables::RelayRoute;
use super::{Mode, Relay, RelayBuilder};
use crate::capture::{LogEvent, listen};
use crate::cleanup::EventCleaner;
use crate::db::Schema;
use crate::status::{Gauges, INTERVAL};
use crate::task::HealthLog;
use crate::{Broker, Error, Part, Status};

/// How long a stopping relay tries to free its leases.
const LEAVING: Duration = Duration::from_secs(3);

/// It ends after the relay was told to stop.
type Work = BoxFuture<'static, ()>;

struct Start {
    settings: RelayBuilder,
    database: Database,
    next_due: watch::Sender<NextDue>,
    stop: CancellationToken,
}

impl RelayBuilder {
    /// Starts the relay in the background.
    ///
    /// It fails on what waiting cannot mend: a wrong setting or password, missing or newer tables,
    /// or a live relay that sends elsewhere. If the database or the broker is only out of reach, the
    /// relay starts and waits for it.
    pub async fn start(self) -> Result<Relay, Error> {
        let (allowed, settings) = (self.check()?, self);
        let (health, stop) = (HealthLog::new("the relay"), CancellationToken::new());
        let db = settings.outbox.database().clone();
        let cleaner = Arc::new(EventCleaner::new(db.clone(), settings.retention));
        let (gauges, (log_events, log)) = (Gauges::new(&db), mpsc::channel(16));
        let (next_due, polls) = watch::channel(None);
        let start = Start {
            next_due,
            database: Database {
                db,
                health: health.clone(),
                backoff: settings.backoff,
                payload_limit: settings.payload_limit,
                cleaner: cleaner.clone(),
            },
            stop: stop.clone(),
            settings,
        };
        let broker = &start.settings.broker;
        let work = match start.settings.mode {
            Mode::Debezium => start.marking(broker).await?,
            _ => (start.sending(broker, allowed, (log_events.clone(), log))).await?,
        };

        // Only now, so that a relay that was refused changes nothing. In an outage, cleanup tries again.
        let problems = health.current().problems;
        if !problems.iter().any(|it| it.part == Part::Database) {
            start.tolerate_outage(cleaner.policy().await.map(drop).map_err(Error::from))?;
        }

        let noted = move |status: &Result<Status, Error>| {
            if status
                .as_ref()
                .is_ok_and(|status| status.max_lag > INTERVAL)
            {
                let _ = log_events.try_send(LogEvent::Overdue);
            }
        };
        let scheduler = Scheduler::new(
            start.database.clone(),
            start.settings.outbox.waker().clone(),
        );
        let (kept, alive) = (gauges.clone(), health.alive());
        let task = tokio::spawn(async move {
            let _alive = alive;
            tokio::select! {
                () = work => {}
                never = scheduler.run(polls) => match never {},
                never = cleaner.keep_clean() => match never {},
                never = kept.keep(None, noted) => match never {},
            }
        });
        Ok(Relay {
            health,
            gauges,
            task,
            stop: stop.drop_guard(),
        })
    }
}

impl Start {
    async fn sending(
        &self,
        broker: &Broker,
        allowed: Vec<Pattern>,
        (log_events, log): (mpsc::Sender<LogEvent>, mpsc::Receiver<LogEvent>),
    ) -> Result<Work, Error> {
        let (settings, database, transport) = (&self.settings, &self.database, broker.transport());
        let (backoff, destination) = (settings.backoff, transport.destination());
        let link = Link::new(
            transport.clone(),
            database.db.clone(),
            database.health.clone(),
            backoff,
        );
        let route = RelayRoute {
            mode: settings.mode.name().into(),
            destination: destination.clone(),
        };
        let (assignments, assigned) = mpsc::channel(1);
        let mut leases = Leaseholder::new(
            route,
            settings.lease,
            database.clone(),
            link.current(),
            assignments,
        );

        let has_database = self.has_database().await?;
        let listening = self.listening(has_database, log_events).await?;
        self.tolerate_outage(link.connect().await.map_err(Error::from))?;
        if has_database {
            self.tolerate_outage(leases.enter_first().await)?;
        }

        let signals = Signals {
            broker: broker.clone(),
            waker: settings.outbox.waker().clone(),
            log,
            link: link.current(),
            assignments: assigned,
            stop: self.stop.clone(),
            next_due: self.next_due.clone(),
        };
        let topics = Topics::new(allowed, backoff.longest * 2 + Duration::from_secs(1));
        let tracker = OutcomeTracker::new(topics, backoff);
        let driver = Driver::new(database.clone(), signals, tracker, settings.poll_interval);
        tracing::info!("the relay sends to {destination}");

        let (grace, stop) = (settings.shutdown_grace, self.stop.clone());
        Ok(Box::pin(async move {
            let overdue = async {
                stop.cancelled().await;
                sleep(grace + LEAVING).await;
            };
            tokio::select! {
                _ = async { tokio::join!(driver.run(grace), leases.keep()) } => {}
                () = overdue => {}
                never = link.keep() => match never {},
                never = listening => match never {},
            }
            link.close().await;
        }))
    }

    /// How the relay hears of other processes' commits.
    #[cfg_attr(not(feature = "cdc"), expect(unused_variables))]
    async fn listening(
        &self,
        has_database: bool,
        log_events: mpsc::Sender<LogEvent>,
    ) -> Result<BoxFuture<'static, Infallible>, Error> {
        let outbox = self.settings.outbox.clone();
        match self.settings.mode {
            #[cfg(feature = "cdc")]
            Mode::Cdc => {
                let log = crate::capture::Log {
                    db: self.database.db.clone(),
                    health: self.database.health.clone(),
                    backoff: self.database.backoff,
                    lease: self.settings.lease,
                };
                if has_database {
                    self.tolerate_outage(log.check().await)?;
                }
                Ok(async move { log.keep(&log_events).await }.boxed())
            }
            _ => Ok(listen(outbox, self.settings.backoff).boxed()),
        }
    }

    async fn marking(&self, broker: &Broker) -> Result<Work, Error> {
        let marker = Marker::new(self.database.clone(), broker.clone(), self.settings.lease);
        if self.has_database().await? {
            self.tolerate_outage(marker.check_table().await)?;
        }
        broker.for_debezium()?;
        tracing::info!("the relay marks what Debezium has put on Kafka");
        let stop = self.stop.clone();
        Ok(Box::pin(async move {
            stop.run_until_cancelled(marker.keep()).await;
            let _ = timeout(LEAVING, marker.leave()).await;
        }))
    }

    async fn has_database(&self) -> Result<bool, Error> {
        let schema = Schema::of(&self.database.db).format().await;
        let answered = schema.is_ok();
        self.tolerate_outage(schema.map(drop).map_err(Error::from))?;
        if answered {
            let safety = Schema::of(&self.database.db).check_safety().await;
            self.tolerate_outage(safety.map_err(Error::from))?;
        }
        Ok(answered)
    }

    /// Lets the start go on after an error that waiting can mend.
    fn tolerate_outage(&self, step: Result<(), Error>) -> Result<(), Error> {
        let Database { db, health, .. } = &self.database;
        match &step {
            Err(Error::Broker(cause)) if cause.is_outage() => {
                health.begin(Part::Broker, "connecting", cause)
            }
            Err(Error::Outbox(cause)) if db.classify(cause).is_transient() => {
                health.begin(Part::Database, "leasing", cause)
            }
            _ => return step,
        }
        Ok(())
    }
}
