//! A group's durable consumers: making, inspecting and removing them.
//!
//! It has one for each aggregate and shard, since a consumer of NATS 2.9 takes only one pattern of subjects.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::link::{Code, Link};
use super::names::{Durable, STAND_IN};
use super::seat::{self, Holder};
use super::stream::Stream;
use super::window::Position;
use crate::BrokerError;
use crate::broker::seam::{Queue, Subscription};
use crate::group::Shards;

/// In nanoseconds, ten years. The server would send a message again after later ones.
const ACK_WAIT: u64 = 10 * 365 * 86_400 * 1_000_000_000;

/// A consumer, ours or another program's, as the server reports it.
#[derive(Deserialize)]
pub(super) struct Info {
    pub name: String,
    pub config: Config,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_pending: u64,
    num_ack_pending: u64,
}

#[derive(Deserialize)]
pub(super) struct Config {
    pub filter_subject: Option<String>,
    opt_start_seq: Option<u64>,
    /// It tells ours from those of other programs.
    #[serde(default)]
    ack_wait: u64,
}

impl Info {
    pub async fn of(link: &Link, name: &str) -> Result<Self, BrokerError> {
        let info = link.call(("CONSUMER.INFO", Some(name)), Value::Null);
        (info.await?).map_err(|error| error.during(&format!("look at the consumer {name}")))
    }

    /// Every consumer of the stream. It fails if one is left out.
    pub async fn all(link: &Link) -> Result<Vec<Self>, BrokerError> {
        let names = names(link).await?;
        let all: Vec<Self> = list(link, "CONSUMER.LIST").await?;
        let answered = BTreeSet::from_iter(all.iter().map(|info| &info.name));
        match names.iter().find(|name| !answered.contains(name)) {
            Some(name) => Err(BrokerError::outage(format!(
                "the NATS consumer {name:?} does not answer"
            ))),
            None => Ok(all),
        }
    }

    /// It needs no message of the stream up to this one.
    pub fn floor(&self) -> u64 {
        let start = self.config.opt_start_seq.unwrap_or(0).saturating_sub(1);
        start.max(self.ack_floor.stream.min(self.delivered.stream))
    }
}

async fn list<T: DeserializeOwned>(link: &Link, operation: &str) -> Result<Vec<T>, BrokerError> {
    #[derive(Deserialize)]
    struct Page<T> {
        consumers: Option<Vec<T>>,
        limit: usize,
    }
    let mut all = Vec::new();
    loop {
        let page = link.call((operation, None), json!({ "offset": all.len() }));
        let Page { consumers, limit } = match page.await? {
            Err(error) if error.code == Code::NO_STREAM => return Ok(all),
            page => page.map_err(|error| error.during("list the stream's consumers"))?,
        };
        let page = consumers.unwrap_or_default();
        let is_last = page.len() < limit.max(1);
        all.extend(page);
        if is_last {
            return Ok(all);
        }
    }
}

async fn names(link: &Link) -> Result<BTreeSet<String>, BrokerError> {
    list(link, "CONSUMER.NAMES").await.map(BTreeSet::from_iter)
}

/// Those that the group has.
pub(super) async fn find(link: &Link, group: &str) -> Result<BTreeSet<Durable>, BrokerError> {
    let names = names(link).await?;
    let own = names.iter().filter_map(|name| Durable::parse(group, name));
    Ok(own.collect())
}

/// Makes what is missing. The subjects come first: a consumer needs them, and gets what arrived before it.
pub(super) async fn declare(
    link: &Link,
    group: &Subscription,
    replicas: Option<u8>,
) -> Result<Stream, BrokerError> {
    let mut wanted = BTreeSet::new();
    for shards in group.next_shards.into_iter().chain([group.shards]) {
        for (aggregate, shard) in
            (group.aggregates.iter()).flat_map(|it| shards.iter().map(move |shard| (it, shard)))
        {
            wanted.insert(Durable::new(&group.group, aggregate, shards, shard)?);
        }
    }
    let subjects = group.aggregates.iter().map(|it| link.names.filter(it));
    let stream = Stream::extend(link, &subjects.collect(), replicas).await?;

    let existing = find(link, &group.group).await?;
    for durable in wanted.difference(&existing) {
        // What the group has read through other shards may be older than its inbox.
        let others = (existing.iter())
            .filter(|it| it.aggregate == durable.aggregate && it.shards != durable.shards);
        let others = try_join_all(others.map(|it| Info::of(link, &it.name))).await?;
        let floor = others.iter().map(Info::floor).min().unwrap_or(0);
        let filter = link.names.filter(&durable.aggregate);
        create(link, &durable.name, &filter, floor).await?;
    }
    Ok(stream)
}

/// Those of any group that are past the stream's end, and would skip what comes.
///
/// A power cut can leave them so. A replicated stream has its end on other nodes, though a new leader may be slow to show it.
async fn past_the_end(link: &Link) -> Result<Vec<Info>, BrokerError> {
    if (Stream::find(link).await?).is_none_or(|stream| stream.is_replicated()) {
        return Ok(Vec::new());
    }
    let mut all: Vec<Info> = list(link, "CONSUMER.LIST").await?;
    let end = (Stream::find(link).await?).map_or(u64::MAX, |stream| stream.state.last_seq);
    all.retain(|info| {
        info.config.ack_wait == ACK_WAIT && info.floor().max(info.delivered.stream) > end
    });
    Ok(all)
}

/// For a relay: once new messages have taken the numbers of the lost ones, nothing shows that a group has not read them.
pub(super) async fn check_places(link: &Link) -> Result<(), BrokerError> {
    past_the_end(link).await?.first().map_or(Ok(()), |Info { name, .. }| {
        Err(BrokerError::outage(format!(
            "the NATS stream has lost its last messages, so the consumer {name:?} would pass over new ones: start any group, or run `outbox group declare`"
        )))
    })
}

/// Starts those that are past the stream's end from its beginning.
///
/// Each is deleted and made again. Meanwhile a stand-in keeps its messages from being trimmed, and lets
/// the next call finish the work.
pub(super) async fn rewind(link: &Link) -> Result<(), BrokerError> {
    for Info { name, config, .. } in past_the_end(link).await? {
        tracing::error!(
            "the NATS stream has lost its last messages, so the consumer {name:?} reads it from its start: `outbox audit` finds what is missing"
        );
        let filter = config.filter_subject.unwrap_or_default();
        create(link, &format!("{name}{STAND_IN}"), &filter, 0).await?;
        delete(link, &name).await?;
        // Not left to the loop below, since another instance may have deleted the stand-in by then.
        create(link, &name, &filter, 0).await?;
    }
    for stand_in in names(link).await? {
        // Another instance may have finished with it.
        if let Some(name) = stand_in.strip_suffix(STAND_IN)
            && let Ok(Info { config, .. }) = Info::of(link, &stand_in).await
            && config.ack_wait == ACK_WAIT
        {
            create(link, name, &config.filter_subject.unwrap_or_default(), 0).await?;
            delete(link, &stand_in).await?;
        }
    }
    Ok(())
}

async fn create(link: &Link, name: &str, filter: &str, floor: u64) -> Result<(), BrokerError> {
    let config = json!({
        "durable_name": name,
        "filter_subject": filter,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": floor + 1,
        "ack_policy": "all",
        "ack_wait": ACK_WAIT,
        // One slow message keeps all later ones unacknowledged. The reader has a limit of its own.
        "max_ack_pending": -1,
    });
    let request = json!({ "stream_name": link.names.stream, "config": config });
    let operation = ("CONSUMER.DURABLE.CREATE", Some(name));
    match link.call::<IgnoredAny>(operation, request).await? {
        // Another instance may have been first.
        Err(error) if !names(link).await?.contains(name) => {
            Err(error.during(&format!("make the consumer {name}")))
        }
        _ => Ok(()),
    }
}

/// Deletes those of the group's that match, and the subjects that no other consumer has.
pub(super) async fn remove(
    link: &Link,
    group: &str,
    matches: impl Fn(&Durable) -> bool,
) -> Result<(), BrokerError> {
    let doomed = Vec::from_iter(find(link, group).await?.into_iter().filter(matches));
    if doomed.is_empty() {
        return Ok(());
    }
    let mut subjects =
        BTreeSet::from_iter(doomed.iter().map(|it| link.names.filter(&it.aggregate)));
    for info in Info::all(link).await? {
        if doomed.iter().all(|it| it.name != info.name) {
            subjects.remove(&info.config.filter_subject.unwrap_or_default());
        }
    }
    Stream::narrow(link, &subjects).await?;
    for durable in &doomed {
        delete(link, &durable.name).await?;
    }
    Ok(())
}

async fn delete(link: &Link, name: &str) -> Result<(), BrokerError> {
    match (link.call::<IgnoredAny>(("CONSUMER.DELETE", Some(name)), Value::Null)).await? {
        Err(error) if error.code != Code::NO_CONSUMER => {
            Err(error.during(&format!("delete the consumer {name}")))
        }
        _ => Ok(()),
    }
}

/// Every shard passes over all of an aggregate's events, so the one that is furthest behind gives the depth.
pub(super) async fn inspect(link: &Link, group: &str) -> Result<Option<Queue>, BrokerError> {
    let durables = find(link, group).await?;
    let infos = try_join_all(durables.iter().map(|it| Info::of(link, &it.name))).await?;
    let mut depths = BTreeMap::<_, u64>::new();
    for (durable, info) in durables.iter().zip(infos) {
        let depth = depths.entry(&durable.aggregate).or_default();
        *depth = (*depth).max(info.num_pending + info.num_ack_pending);
    }
    let counts = BTreeSet::<Shards>::from_iter(durables.iter().map(|it| it.shards));
    let seats = counts.iter().flat_map(|shards| {
        (shards.iter()).map(|shard| link.names.reading_seat(group, *shards, shard))
    });
    let holders = try_join_all(seats.map(|it| seat::holder(link, it))).await?;
    Ok((!durables.is_empty()).then(|| Queue {
        depth: depths.values().sum(),
        consumers: holders.iter().filter(|it| **it != Holder::Nobody).count() as u64,
        dead_letters: 0,
    }))
}
