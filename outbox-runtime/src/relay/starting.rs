//! Putting a relay's parts together, and running them as one task.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use outbox_core::__private::store::{Route, Trouble};
use outbox_core::Outbox;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::database::Database;
use super::debezium::Marker;
use super::driver::{Driver, Signals};
use super::leases::Leaseholder;
use super::link::Link;
use super::outcomes::Judge;
use super::schedule::Logged;
use super::topics::{Pattern, Topics};
use super::{Mode, Relay, RelayBuilder};
use crate::backoff::Backoff;
use crate::cleanup::EventCleaner;
use crate::monitor::gauges::{Gauges, INTERVAL};
use crate::troubles::Troubles;
use crate::{Broker, Error, Part, Status};

/// How long a stopping relay tries to free its leases.
const LEAVING: Duration = Duration::from_secs(3);

/// It ends after the relay was told to stop.
type Work = BoxFuture<'static, ()>;

struct Start {
    settings: RelayBuilder,
    database: Database,
    stop: CancellationToken,
}

pub(super) async fn start(settings: RelayBuilder, allowed: Vec<Pattern>) -> Result<Relay, Error> {
    let (troubles, stop) = (Troubles::new("the relay"), CancellationToken::new());
    let store = settings.outbox.store().clone();
    let cleaner = Arc::new(EventCleaner::new(store.clone(), settings.retention));
    let (gauges, (news, heard)) = (Gauges::new(&settings.outbox), mpsc::channel(16));
    let start = Start {
        database: Database {
            store,
            troubles: troubles.clone(),
            backoff: settings.backoff,
            cleaner: cleaner.clone(),
        },
        stop: stop.clone(),
        settings,
    };
    let broker = &start.settings.broker;
    let work = match start.settings.mode {
        Mode::Debezium => start.marking(broker).await?,
        _ => (start.sending(broker, allowed, (news.clone(), heard))).await?,
    };

    // Only now, so that a relay that was refused changes nothing. In an outage, cleanup tries again.
    if start
        .database
        .troubles
        .health()
        .problems()
        .iter()
        .all(|problem| problem.part != Part::Database)
    {
        start.excuse(cleaner.policy().await.map(drop).map_err(Error::from))?;
    }

    let noted = move |status: &Result<Status, Error>| {
        if status
            .as_ref()
            .is_ok_and(|status| status.max_lag > INTERVAL)
        {
            let _ = news.try_send(Logged::Overdue);
        }
    };
    let (kept, alive) = (gauges.clone(), troubles.alive());
    let task = tokio::spawn(async move {
        let _alive = alive;
        tokio::select! {
            () = work => {}
            never = cleaner.keep_clean() => match never {},
            never = kept.keep(None, noted) => match never {},
        }
    });
    Ok(Relay {
        troubles,
        gauges,
        task,
        stop: stop.drop_guard(),
    })
}

impl Start {
    async fn sending(
        &self,
        broker: &Broker,
        allowed: Vec<Pattern>,
        (news, heard): (mpsc::Sender<Logged>, mpsc::Receiver<Logged>),
    ) -> Result<Work, Error> {
        let (settings, database, transport) = (&self.settings, &self.database, broker.transport());
        let (backoff, destination) = (settings.backoff, transport.destination());
        let link = Link::new(
            transport.clone(),
            database.store.clone(),
            database.troubles.clone(),
            backoff,
        );
        let route = Route {
            mode: settings.mode.name().into(),
            destination: destination.clone(),
        };
        let (grants, granted) = mpsc::channel(1);
        let mut leases = Leaseholder::new(
            route,
            settings.lease,
            database.clone(),
            link.current(),
            grants,
        );

        let has_database = self.has_database().await?;
        let hearing = self.hearing(has_database, news).await?;
        self.excuse(link.connect().await.map_err(Error::from))?;
        if has_database {
            self.excuse(leases.enter_first().await)?;
        }

        let signals = Signals {
            waker: settings.outbox.waker().clone(),
            log: heard,
            link: link.current(),
            grants: granted,
            stop: self.stop.clone(),
        };
        let topics = Topics::new(allowed, backoff.longest * 2 + Duration::from_secs(1));
        let judge = Judge::new(topics, backoff, broker.clone());
        let driver = Driver::new(database.clone(), signals, judge, settings.poll_interval);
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
                never = hearing => match never {},
            }
            link.close().await;
        }))
    }

    /// How the relay hears of other processes' commits.
    #[cfg_attr(not(feature = "cdc"), expect(unused_variables))]
    async fn hearing(
        &self,
        has_database: bool,
        news: mpsc::Sender<Logged>,
    ) -> Result<BoxFuture<'static, Infallible>, Error> {
        let outbox = self.settings.outbox.clone();
        match self.settings.mode {
            #[cfg(feature = "cdc")]
            Mode::Cdc => {
                let log = super::log::Log {
                    outbox,
                    database: self.database.clone(),
                    lease: self.settings.lease,
                };
                if has_database {
                    self.excuse(log.check().await)?;
                }
                Ok(async move { log.keep(&news).await }.boxed())
            }
            _ => Ok(listen(outbox, self.settings.backoff).boxed()),
        }
    }

    async fn marking(&self, broker: &Broker) -> Result<Work, Error> {
        let marker = Marker::new(self.database.clone(), broker.clone(), self.settings.lease);
        if self.has_database().await? {
            self.excuse(marker.check_table().await)?;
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
        let schema = self.database.store.format().await;
        let answered = schema.is_ok();
        self.excuse(schema.map(drop).map_err(Error::from))?;
        if answered {
            let safety = self.database.store.check_safety().await;
            self.excuse(safety.map_err(Error::from))?;
        }
        Ok(answered)
    }

    /// Lets the start go on after an error that waiting can mend.
    fn excuse(&self, step: Result<(), Error>) -> Result<(), Error> {
        let Database {
            store, troubles, ..
        } = &self.database;
        let passes = |cause| {
            matches!(
                store.trouble_in(cause),
                Trouble::Outage | Trouble::Contention
            )
        };
        match &step {
            Err(Error::Broker(cause)) if cause.is_outage() => {
                troubles.begin(Part::Broker, "connecting", cause)
            }
            Err(Error::Outbox(cause)) if passes(cause) => {
                troubles.begin(Part::Database, "leasing", cause)
            }
            _ => return step,
        }
        Ok(())
    }
}

/// Its failures are no trouble of their own: the poll covers them.
async fn listen(outbox: Outbox, backoff: Backoff) -> Infallible {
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
