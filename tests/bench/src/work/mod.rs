//! The kinds of work that are measured.

mod auditing;
mod capturing;
mod commands;
mod consuming;
mod draining;
mod latency;
mod lookups;
mod schedules;
mod slow_calls;
mod sourcing;
mod statements;
mod trouble;

use clap::ValueEnum;

use crate::figures::Figures;

pub const RATE: &str = "/s";

#[derive(Clone, Copy, ValueEnum)]
pub enum Work {
    /// Drain 50,000 events over 10,000 keys
    Drain,
    /// Drain 50,000 events over 200 keys, behind 300,000 dead rows and a held key with 100,000
    Obstructed,
    /// Drain one key
    HotKey,
    /// From the start of the transaction to a consumer, at 200 events a second
    Latency,
    /// Load, change and commit an aggregate with one event
    Commands,
    /// Apply 15,000 events over 1,000 keys 8 at a time, and 50,000 over 10,000 keys in batches
    Consumer,
    /// From a backlog of 50,000 events over 10,000 keys to their effects
    EndToEnd,
    /// A late handler of 200 ms with a concurrency of 200, on a pool of 10
    Late,
    /// A handler of 200 ms on one instance and on three
    Shards,
    /// Retry and apply 100,000 parked messages
    Parked,
    /// Drain 100,000 and 1,000,000 events over 10,000 keys
    Million,
    /// Relay and apply 1,000 payloads of 512 KiB
    Large,
    /// An idle relay, and the statements of a busy one
    Statements,
    /// Drain 50,000 events over 10,000 keys with three relays, and from other databases
    Setups,
    /// Drain 200,000 events over 10,000 keys to Kafka
    Kafka,
    /// Drain 200,000 events over 10,000 keys to NATS
    Nats,
    /// From another program's INSERT to a Kafka consumer, at 200 events a second
    Capture,
    /// Audit 100,000 and 1,000,000 events, and then 1,000 more
    Audit,
    /// Keys that hang, a burst on one key, and payloads of 3 MiB for a slow handler
    Trouble,
    /// A late commit and an idle database, behind 1,000,000 held keys
    Held,
    /// Scheduled events beside 1,000,000 that wait, and 100,000 that fall due together
    Schedules,
    /// Load an event-sourced aggregate with 100 events and with 100,000
    Sourcing,
    /// Every list, search and page, with 1,000,000 events, parked messages, discards and inbox rows
    Lookups,
}

impl Work {
    pub fn title(self) -> String {
        let help = self
            .to_possible_value()
            .and_then(|value| value.get_help().cloned());
        help.unwrap_or_default().to_string()
    }

    pub async fn round(self, peers: bool, figures: &mut Figures) {
        match self {
            Self::Drain => draining::side_by_side(peers, figures).await,
            Self::Obstructed => draining::obstructed(figures).await,
            Self::HotKey => draining::hot_key(peers, figures).await,
            Self::Latency => latency::round(peers, figures).await,
            Self::Commands => commands::round(figures).await,
            Self::Consumer => consuming::side_by_side(figures).await,
            Self::EndToEnd => consuming::end_to_end(figures).await,
            Self::Late => slow_calls::late(figures).await,
            Self::Shards => slow_calls::shards(figures).await,
            Self::Parked => consuming::parked(figures).await,
            Self::Million => draining::million(figures).await,
            Self::Large => consuming::large_payloads(figures).await,
            Self::Statements => statements::round(figures).await,
            Self::Kafka => capturing::drain_to_kafka(figures).await,
            Self::Nats => draining::to_nats(figures).await,
            Self::Capture => capturing::latency(figures).await,
            Self::Audit => auditing::round(figures).await,
            Self::Trouble => trouble::consuming(figures).await,
            Self::Held => trouble::held_keys(figures).await,
            Self::Schedules => schedules::round(figures).await,
            Self::Sourcing => sourcing::round(figures).await,
            Self::Lookups => lookups::round(figures).await,
            Self::Setups => draining::setups(figures).await,
        }
    }
}
