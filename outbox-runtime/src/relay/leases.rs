//! Sharing the partitions with the database's other relays.
//!
//! Order never rests on a lease. Leases keep two relays from sending the same rows, and end what a relay may
//! send from memory, which erasing relies on.

use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Mode;
use super::database::Database;
use super::link::Current;
use super::peers::Peers;
use super::plan::Partitions;
use super::tables::{LeaseTable, Leases, RelayId, RelayRoute, RelayRow};
use super::targets::Targets;
use crate::task::Backoff;
use crate::{Error, Part, text};

/// How often a relay with peers looks at the leases, and so how soon it takes over from one.
const LOOK: Duration = Duration::from_millis(400);

/// How often a lone relay looks, at least, and so how soon it shares with a newcomer.
const LOOK_ALONE: Duration = Duration::from_millis(2500);

/// A relay that has had no broker for this long leaves its share to those that do.
const WITHOUT_BROKER: Duration = Duration::from_secs(3);

/// What the relay may send, and until when.
pub(super) struct Assignment {
    pub partitions: Partitions,
    pub until: Instant,
    /// Dropped once nothing of other partitions is on its way or unmarked.
    pub drained: oneshot::Sender<()>,
}

pub(super) struct Leaseholder {
    id: RelayId,
    route: RelayRoute,
    lasts: Duration,
    database: Database,
    link: Current,
    broker_seen: Option<Instant>,
    /// When it last announced itself, and whether as ready.
    announced: Option<(Instant, bool)>,
    assignments: mpsc::Sender<Assignment>,
    targets: Targets,
    peers: Peers,
    /// A new relay learns from a renewal how long this one's lease is.
    owes_renewal: bool,
}

impl Leaseholder {
    pub fn new(
        route: RelayRoute,
        lasts: Duration,
        database: Database,
        link: Current,
        assignments: mpsc::Sender<Assignment>,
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
            assignments,
            targets: Targets::new(lasts / 6),
            peers: Peers::default(),
            owes_renewal: false,
        }
    }

    /// A third of the lease, so that it survives one lost renewal.
    fn renewal(&self) -> Duration {
        self.lasts / 3
    }

    /// Runs until the relay takes no more grants, then frees its leases.
    pub async fn keep(self) {
        let (Database { db, backoff, .. }, id, assignments) =
            (self.database.clone(), self.id, self.assignments.clone());
        let backoff = Backoff {
            longest: backoff.longest.min(self.renewal()),
            ..backoff
        };
        let this = &Mutex::new(self);
        tokio::select! {
            never = backoff.repeat(|attempt| async move { this.lock().await.step_and_wait(attempt).await }) => match never {},
            // A step is never cut short, or its statement could follow the removal.
            _ = async { (assignments.closed().await, this.lock().await) } => {}
        }
        if let Err(error) = LeaseTable(&db).remove(&[id]).await {
            tracing::warn!("the relay's leases were not freed, and will expire: {error}");
        }
    }

    async fn step_and_wait(&mut self, attempt: u32) -> Result<Duration, outbox_core::Error> {
        let Database { db, health, .. } = self.database.clone();
        let step = async {
            match self.step().await {
                Err(Error::Outbox(error)) => Err(error),
                other => Ok(other),
            }
        };
        let stepped = health.observe(&db, ("leasing", attempt), step).await?;
        // What is left is a relay that sends elsewhere, or Debezium.
        health.note(Part::Relays, "leasing", &stepped);
        tokio::select! {
            () = sleep(stepped.unwrap_or(self.renewal())) => {}
            () = self.assignments.closed() => {}
            Ok(()) = self.link.changed() => self.broker_seen = Some(Instant::now()),
        }
        Ok(Duration::ZERO)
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
        let db = self.database.db.clone();
        if self.announced.is_none() {
            self.targets.forget_stored();
            self.refuse_conflicts(LeaseTable(&db).read().await?).await?;
        }
        let (now, ready) = (Instant::now(), self.is_ready());
        if self
            .announced
            .is_none_or(|(at, was)| self.owes_renewal || was != ready || now >= at + self.renewal())
        {
            LeaseTable(&db)
                .announce(self.id, &self.route, ready, self.lasts)
                .await?;
            (self.announced, self.owes_renewal) = (Some((now, ready)), false);
        }
        let leases = async {
            let leases = self.refuse_conflicts(LeaseTable(&db).read().await?).await?;
            self.targets.save(&db, self.id).await.map(|()| leases)
        };
        let leases = leases.await;
        if let Err(
            Error::OtherRelay { .. }
            | Error::DebeziumOwns
            | Error::Outbox(outbox_core::Error::SchemaVersion { .. }),
        ) = leases
        {
            self.announced = None;
            LeaseTable(&db).remove(&[self.id]).await?;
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
    async fn refuse_conflicts(&mut self, mut leases: Leases) -> Result<Leases, Error> {
        self.owes_renewal |=
            self.peers
                .judge(&mut leases.relays, (self.id, self.lasts), Instant::now());
        if leases.debezium_owns {
            return Err(Error::DebeziumOwns);
        }
        let rank = |relay: &RelayRow| (relay.started_at, relay.id);
        let live = || leases.relays.iter().filter(|relay| relay.live);
        let own = live().find(|relay| relay.id == self.id).map(rank);
        let senior = |relay: &&RelayRow| own.is_none_or(|own| rank(relay) < own);
        let describe =
            |route: &RelayRoute| format!("mode {} and sends to {}", route.mode, route.destination);
        let seniors = live()
            .filter(senior)
            .filter(|relay| relay.route.mode != Mode::Debezium.name());
        let seniors = Vec::from_iter(seniors);
        if let Some(other) = seniors.iter().find(|relay| relay.route != self.route) {
            return Err(Error::OtherRelay {
                theirs: text::reason(&describe(&other.route)),
                ours: describe(&self.route),
            });
        }
        let seniors = Vec::from_iter(seniors.iter().map(|relay| relay.id));
        (self
            .targets
            .compare(&self.database.db, &self.link, &seniors))
        .await?;
        Ok(leases)
    }

    /// Moves towards a fair share, and says how long to pause.
    async fn step(&mut self) -> Result<Duration, Error> {
        let leases = self.enter().await?;
        let (table, me) = (LeaseTable(&self.database.db), Some(self.id));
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
            table.remove(&dead).await?;
            return Ok(Duration::ZERO);
        }

        let (share, owned) = (self.share(&leases), leases.owned_by(me));
        let (drained, on_drained) = oneshot::channel();
        let assignment = Assignment {
            partitions: if self.targets.is_in_doubt() {
                Partitions::NONE
            } else {
                owned & share
            },
            until: announced + self.lasts,
            drained,
        };
        // It fails only when the relay has stopped, which ends this loop too.
        let _ = self.assignments.send(assignment).await;
        let surplus = owned - share;
        if !surplus.is_empty() {
            // Past this wait the next owner may send some events again, which is only wasteful.
            let _ = timeout(self.renewal(), on_drained).await;
            table.pass(surplus, me, None).await?;
        }
        let free = share & leases.owned_by(None);
        if !free.is_empty() {
            table.pass(free, None, me).await?;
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
