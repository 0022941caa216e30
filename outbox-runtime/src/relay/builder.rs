//! A relay's settings, and putting its parts together.

use std::convert::Infallible;
use std::time::Duration;

use outbox_core::Outbox;
use outbox_core::store::{Route, Trouble};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Relay;
use super::database::Database;
use super::driver::{Driver, Signals};
use super::leases::Leaseholder;
use super::link::Link;
use super::outcomes::Judge;
use super::topics::{Pattern, Topics};
use crate::backoff::{Backoff, check_duration};
use crate::cleanup::keep_events_clean;
use crate::health::Troubles;
use crate::monitor::gauges::Gauges;
use crate::{Broker, Error, Part, Retention};

/// How long a stopping relay tries to free its leases.
const LEAVING: Duration = Duration::from_secs(3);

const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// The settings of a [`Relay`].
#[derive(Debug)]
#[must_use]
pub struct RelayBuilder {
    outbox: Outbox,
    broker: Broker,
    allow_unrouted: Vec<String>,
    poll_interval: Duration,
    backoff: Backoff,
    lease: Duration,
    shutdown_grace: Duration,
    retention: Retention,
}

impl RelayBuilder {
    pub(super) fn new(outbox: &Outbox, broker: &Broker) -> Self {
        Self {
            outbox: outbox.clone(),
            broker: broker.clone(),
            allow_unrouted: Vec::new(),
            poll_interval: Duration::from_secs(1),
            backoff: Backoff::RECONNECT,
            lease: Duration::from_secs(7),
            shutdown_grace: Duration::from_secs(5),
            retention: Retention::new(),
        }
    }

    /// Counts events of matching topics as published even if no queue takes them, so that nobody
    /// may ever get them. By default they stay pending and hold their keys until a queue is bound.
    ///
    /// In the pattern, `*` stands for one word and `#` for any number. Call it once per pattern.
    pub fn allow_unrouted(mut self, pattern: impl Into<String>) -> Self {
        self.allow_unrouted.push(pattern.into());
        self
    }

    /// Sets how often it looks for events that no commit told it of. The default is 1 s.
    ///
    /// A unit of work wakes relays in its own process at once, and on PostgreSQL those in others
    /// too. The timer is for other writers, other databases, and wake-ups that were lost.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// Sets the waits between reconnects, retries of a refused event and probes of an unroutable
    /// topic. They double from `first` to `longest`, by default from 100 ms to 5 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff { first, longest };
        self
    }

    /// Sets how long other relays wait before they take over from this one, if it dies or is
    /// paused. The default is 7 s, and the least 1 s. It is renewed three times as often.
    pub fn lease(mut self, lasts: Duration) -> Self {
        self.lease = lasts;
        self
    }

    /// Sets how long a shutdown waits for events that are on their way. The default is 5 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Sets what becomes of published events. By default the relay archives them after 7 days, and
    /// deletes them after 90. Give every relay of a database the same, since the shortest wins.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention = retention;
        self
    }

    /// Starts the relay in the background.
    ///
    /// It fails on what waiting cannot mend: a wrong setting or password, missing or newer tables,
    /// or a live relay that sends elsewhere. If the database or the broker is only out of reach, the
    /// relay starts and waits for it.
    pub async fn start(self) -> Result<Relay, Error> {
        let allowed = self.check()?;
        let (store, transport) = (self.outbox.store().clone(), self.broker.transport());
        let (troubles, backoff) = (Troubles::new("the relay"), self.backoff);
        let database = Database {
            store: store.clone(),
            troubles: troubles.clone(),
            backoff,
            deletes_on_publish: self.retention.deletes_on_publish(),
        };
        let link = Link::new(transport.clone(), troubles.clone(), backoff);
        let destination = transport.destination();
        let route = Route {
            mode: "poll".into(),
            destination: destination.clone(),
        };
        let (grants, granted) = mpsc::channel(1);
        let mut leases =
            Leaseholder::new(route, self.lease, database.clone(), link.current(), grants);

        let can_wait = |error: Error| {
            let passes = |cause| {
                matches!(
                    store.trouble_in(cause),
                    Trouble::Outage | Trouble::Contention
                )
            };
            match &error {
                Error::Broker(cause) if cause.is_outage() => {
                    troubles.begin(Part::Broker, "connecting", cause)
                }
                Error::Outbox(cause) if passes(cause) => {
                    troubles.begin(Part::Database, "leasing", cause)
                }
                _ => return Err(error),
            }
            Ok(())
        };
        let schema = store.service().await;
        let has_database = schema.is_ok();
        schema.map(drop).or_else(|error| can_wait(error.into()))?;
        link.connect()
            .await
            .or_else(|error| can_wait(error.into()))?;
        if has_database {
            leases.enter().await.map(drop).or_else(can_wait)?;
        }

        let stop = CancellationToken::new();
        let signals = Signals {
            waker: self.outbox.waker().clone(),
            link: link.current(),
            grants: granted,
            stop: stop.clone(),
        };
        let topics = Topics::new(allowed, backoff.longest * 2 + Duration::from_secs(1));
        let judge = Judge::new(topics, backoff, destination.clone());
        let driver = Driver::new(database, signals, judge, self.poll_interval);
        tracing::info!("the relay sends to {destination}");

        let (outbox, grace, stopping) = (self.outbox, self.shutdown_grace, stop.clone());
        let (gauges, retention, alive) = (Gauges::new(&outbox), self.retention, troubles.alive());
        let kept = gauges.clone();
        let task = tokio::spawn(async move {
            let _alive = alive;
            let overdue = async {
                stopping.cancelled().await;
                sleep(grace + LEAVING).await;
            };
            tokio::select! {
                _ = async { tokio::join!(driver.run(grace), leases.keep()) } => {}
                () = overdue => {}
                never = link.keep() => match never {},
                never = listen(&outbox, backoff) => match never {},
                never = keep_events_clean(outbox.store(), retention) => match never {},
                never = kept.keep(None, |_| {}) => match never {},
            }
            link.close().await;
        });
        Ok(Relay {
            troubles,
            gauges,
            task,
            stop: stop.drop_guard(),
        })
    }

    fn check(&self) -> Result<Vec<Pattern>, Error> {
        check_duration("the poll interval", self.poll_interval)?;
        check_duration(
            "the shutdown grace",
            self.shutdown_grace.max(Duration::from_millis(1)),
        )?;
        check_duration("the lease", self.lease)?;
        if self.lease < SHORTEST_LEASE {
            return Err(Error::setting("the lease", "it is shorter than 1 s"));
        }
        self.backoff.check("the relay's back-off")?;
        self.allow_unrouted
            .iter()
            .map(|text| Pattern::parse(text))
            .collect()
    }
}

/// Hears other processes' commits. Its failures are no trouble of their own: the poll covers them.
async fn listen(outbox: &Outbox, backoff: Backoff) -> Infallible {
    loop {
        let pause = match outbox.waker().listen(outbox.store()).await {
            Ok(()) => backoff.first,
            Err(error) => {
                tracing::debug!(%error, "the relay cannot listen for commits");
                backoff.longest
            }
        };
        sleep(pause).await;
    }
}
