//! Sharing the partitions with the database's other relays.
//!
//! Order never rests on a lease. Leases only keep two relays from sending the same rows.

use std::time::Duration;

use outbox_core::__private::store::{Leases, Partitions, RelayId, RelayRow, Route, Trouble};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Mode;
use super::database::Database;
use super::link::Current;
use super::targets::Targets;
use crate::{Error, Part};

/// How often a relay with peers looks at the leases, and so how soon it takes over from one.
const LOOK: Duration = Duration::from_millis(400);

/// How often a lone relay looks, at least, and so how soon it shares with a newcomer.
const LOOK_ALONE: Duration = Duration::from_millis(2500);

/// A relay that has had no broker for this long leaves its share to those that do.
const WITHOUT_BROKER: Duration = Duration::from_secs(3);

/// What the relay may send, and until when.
pub(super) struct Grant {
    pub partitions: Partitions,
    pub until: Instant,
    /// Dropped once nothing of other partitions is on its way or unmarked.
    pub drained: oneshot::Sender<()>,
}

pub(super) struct Leaseholder {
    id: RelayId,
    route: Route,
    lasts: Duration,
    database: Database,
    link: Current,
    broker_seen: Option<Instant>,
    /// When it last announced itself, and whether as ready.
    announced: Option<(Instant, bool)>,
    grants: mpsc::Sender<Grant>,
    targets: Targets,
}

impl Leaseholder {
    pub fn new(
        route: Route,
        lasts: Duration,
        database: Database,
        link: Current,
        grants: mpsc::Sender<Grant>,
    ) -> Self {
        let id = RelayId(Uuid::now_v7());
        Self {
            id,
            route,
            lasts,
            database,
            link,
            broker_seen: None,
            announced: None,
            grants,
            targets: Targets::new(lasts / 6),
        }
    }

    /// A third of the lease, so that it survives one lost renewal.
    fn renewal(&self) -> Duration {
        self.lasts / 3
    }

    /// Runs until the relay takes no more grants, then frees its leases.
    pub async fn keep(mut self) {
        let (troubles, mut failures) = (self.database.troubles.clone(), 0u32);
        while !self.grants.is_closed() {
            let began = Instant::now();
            let pause = match self.step().await {
                Ok(pause) => {
                    troubles.end(Part::Database, "leasing");
                    troubles.end(Part::Relays, "leasing");
                    failures = 0;
                    pause
                }
                Err(rival @ (Error::OtherRelay { .. } | Error::DebeziumOwns)) => {
                    troubles.end(Part::Database, "leasing");
                    troubles.begin(Part::Relays, "leasing", &rival);
                    self.renewal()
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    let trouble = match &error {
                        Error::Outbox(error) => self.database.store.trouble_in(error),
                        _ => Trouble::Other,
                    };
                    troubles.statement_failed("leasing", &error, (trouble, failures), began);
                    self.database.backoff.after(failures).min(self.renewal())
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.grants.closed() => {}
                Ok(()) = self.link.changed() => self.broker_seen = Some(Instant::now()),
            }
        }
        if let Err(error) = self.database.store.remove_relays(&[self.id]).await {
            tracing::warn!("the relay's leases were not freed, and will expire: {error}");
        }
    }

    /// Enters the relay, and waits until it is clear that the others send to the same broker.
    pub async fn enter_first(&mut self) -> Result<(), Error> {
        self.enter().await?;
        while self.targets.is_in_doubt() {
            sleep(LOOK).await;
            self.enter().await?;
        }
        Ok(())
    }

    /// Enters the relay or renews its leases if that is due, and gives the leases as they are now.
    async fn enter(&mut self) -> Result<Leases, Error> {
        let store = self.database.store.clone();
        if self.announced.is_none() {
            self.targets.forget_stored();
            self.refuse_rivals(store.leases().await?).await?;
        }
        let (now, ready) = (Instant::now(), self.is_ready());
        if self
            .announced
            .is_none_or(|(at, was)| was != ready || now >= at + self.renewal())
        {
            store
                .announce(self.id, &self.route, ready, self.lasts)
                .await?;
            self.announced = Some((now, ready));
        }
        let leases = async {
            let leases = self.refuse_rivals(store.leases().await?).await?;
            self.targets.store(&store, self.id).await.map(|()| leases)
        };
        let leases = leases.await;
        if let Err(
            Error::OtherRelay { .. }
            | Error::DebeziumOwns
            | Error::Outbox(outbox_core::Error::SchemaVersion { .. }),
        ) = leases
        {
            self.announced = None;
            store.remove_relays(&[self.id]).await?;
        }
        leases
    }

    fn is_ready(&mut self) -> bool {
        if self.link.borrow().is_some() {
            self.broker_seen = Some(Instant::now());
        }
        self.broker_seen
            .is_some_and(|seen| seen.elapsed() < WITHOUT_BROKER)
            && !self.targets.is_in_doubt()
    }

    /// Of two relays with different routes or brokers, the one that entered first stays.
    async fn refuse_rivals(&mut self, leases: Leases) -> Result<Leases, Error> {
        if leases.debezium_owns {
            return Err(Error::DebeziumOwns);
        }
        let rank = |relay: &RelayRow| (relay.started_at, relay.id);
        let live = || leases.relays.iter().filter(|relay| relay.live);
        let own = live().find(|relay| relay.id == self.id).map(rank);
        let senior = |relay: &&RelayRow| own.is_none_or(|own| rank(relay) < own);
        let describe =
            |route: &Route| format!("mode {} and sends to {}", route.mode, route.destination);
        let seniors = live()
            .filter(senior)
            .filter(|relay| relay.route.mode != Mode::Debezium.name());
        let seniors = Vec::from_iter(seniors);
        if let Some(rival) = seniors.iter().find(|relay| relay.route != self.route) {
            return Err(Error::OtherRelay {
                theirs: outbox_core::__private::text::reason(&describe(&rival.route)),
                ours: describe(&self.route),
            });
        }
        let seniors = Vec::from_iter(seniors.iter().map(|relay| relay.id));
        (self
            .targets
            .compare(&self.database.store, &self.link, &seniors))
        .await?;
        Ok(leases)
    }

    /// Moves towards a fair share, and says how long to pause.
    async fn step(&mut self) -> Result<Duration, Error> {
        let leases = self.enter().await?;
        let (store, me) = (&self.database.store, Some(self.id));
        let is_live = |id: RelayId| {
            leases
                .relays
                .iter()
                .any(|relay| relay.id == id && relay.live)
        };
        let Some((announced, ready)) = self.announced.filter(|_| is_live(self.id)) else {
            // It was paused, or taken for dead.
            self.announced = None;
            return Ok(LOOK.min(self.renewal()));
        };

        let named = leases.relays.iter().map(|relay| relay.id);
        let named = named.chain(leases.owners.iter().filter_map(|(_, owner)| *owner));
        let dead: Vec<_> = named.filter(|&id| !is_live(id)).collect();
        if !dead.is_empty() {
            store.remove_relays(&dead).await?;
            return Ok(Duration::ZERO);
        }

        let (share, owned) = (self.share(&leases), leases.owned_by(me));
        let (drained, on_drained) = oneshot::channel();
        let grant = Grant {
            partitions: if self.targets.is_in_doubt() {
                Partitions::NONE
            } else {
                owned & share
            },
            until: announced + self.lasts,
            drained,
        };
        // It fails only when the relay has stopped, which ends this loop too.
        let _ = self.grants.send(grant).await;
        let surplus = owned - share;
        if !surplus.is_empty() {
            // Past this wait the next owner may send some events again, which is only wasteful.
            let _ = timeout(self.renewal(), on_drained).await;
            store.pass_leases(surplus, me, None).await?;
        }
        let free = share & leases.owned_by(None);
        if !free.is_empty() {
            store.pass_leases(free, None, me).await?;
            return Ok(Duration::ZERO);
        }

        let renewal = (announced + self.renewal()).saturating_duration_since(Instant::now());
        let alone = leases.relays.len() == 1 && (!ready || self.link.borrow().is_some());
        Ok(renewal.min(if alone { LOOK_ALONE } else { LOOK }))
    }

    /// The partitions are dealt in turn to the ready relays, so each computes the same shares.
    fn share(&self, leases: &Leases) -> Partitions {
        let peers = leases
            .relays
            .iter()
            .filter(|relay| relay.ready && relay.route == self.route);
        let mut peers: Vec<_> = peers.map(|relay| relay.id).collect();
        peers.sort();
        let dealt = Partitions::ALL.iter().zip(peers.iter().cycle());
        dealt
            .filter(|(_, relay)| **relay == self.id)
            .map(|(partition, _)| partition)
            .collect()
    }
}
