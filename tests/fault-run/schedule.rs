//! Which faults happen, and when. The seed decides that; what they interrupt is up to the machine.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Writer,
    Relay,
    Consumer,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Kill,
    Stop,
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Restart(Role, Ending),
    Pause(Role),
    RestartDatabase(Ending),
    /// The primary is lost for good.
    FailOver,
    /// In a cluster, one node.
    RestartBroker(Ending),
    PauseBroker,
    /// The broker refuses some events and takes others.
    FillBroker,
    /// The consumers go back, one at a time, to a version that lacks a handler, and then forward.
    RollDeploy,
    /// The broker loses events that it has confirmed.
    Lose(Loss),
}

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    PurgeQueue,
    /// Another queue takes the events meanwhile, so they are confirmed. On NATS, the durable consumer is deleted.
    DeleteBinding,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub harm: Harm,
    /// It is due when this many events have been applied, and `delay` has passed since.
    pub after: i64,
    pub delay: Duration,
    pub lasts: Duration,
    /// Chooses among the writers, the relays or the nodes.
    pub pick: usize,
}

/// Dealt from the top, so that a short run gets the harshest of each kind.
const DECK: [Harm; 23] = [
    Harm::FailOver,
    Harm::PauseBroker,
    Harm::Restart(Role::Consumer, Ending::Kill),
    Harm::Restart(Role::Relay, Ending::Kill),
    Harm::Pause(Role::Relay),
    Harm::FillBroker,
    Harm::Pause(Role::Consumer),
    Harm::Restart(Role::Writer, Ending::Kill),
    Harm::RestartDatabase(Ending::Kill),
    Harm::RestartBroker(Ending::Kill),
    Harm::RollDeploy,
    Harm::Lose(Loss::PurgeQueue),
    Harm::Lose(Loss::DeleteBinding),
    Harm::Restart(Role::Consumer, Ending::Stop),
    Harm::Restart(Role::Relay, Ending::Stop),
    Harm::Pause(Role::Writer),
    Harm::Restart(Role::Consumer, Ending::Kill),
    Harm::RestartDatabase(Ending::Stop),
    Harm::Pause(Role::Consumer),
    Harm::Restart(Role::Relay, Ending::Kill),
    Harm::FillBroker,
    Harm::Pause(Role::Relay),
    Harm::RestartBroker(Ending::Stop),
];

/// Spreads the faults over the events, in the order in which they are due.
pub fn plan(settings: Settings) -> Vec<Fault> {
    let Settings { events, faults, .. } = settings;
    let mut random = StdRng::seed_from_u64(settings.seed);
    let deck = DECK.into_iter().filter(|harm| match harm {
        Harm::Lose(_) => settings.has_losses(),
        Harm::FailOver => settings.fail_over,
        Harm::PauseBroker => settings.cluster,
        _ => true,
    });
    let mut harms: Vec<_> = deck.cycle().take(faults as usize).collect();
    harms.shuffle(&mut random);
    let mut after = 1;
    let timed = harms.into_iter().zip(1..).map(|(harm, place)| {
        // The others strike together with the fault before them.
        if random.random_ratio(3, 4) {
            after = 1 + place * i64::from(events) / (i64::from(faults) + 1);
        }
        let millis = match harm {
            // Mostly past the lease, or past the heartbeat and the handler's time-out.
            Harm::Pause(Role::Relay) => 1000..6000,
            Harm::Pause(Role::Consumer) | Harm::PauseBroker => 4000..12_000,
            Harm::FillBroker | Harm::RollDeploy => 3000..6000,
            _ => 0..3000,
        };
        Fault {
            harm,
            after,
            delay: Duration::from_millis(random.random_range(0..1000)),
            lasts: Duration::from_millis(random.random_range(millis)),
            pick: random.random_range(0..6),
        }
    });
    timed.collect()
}
