//! The exchange, and each group's queues and bindings.

use std::collections::BTreeSet;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::arguments::{OVERFLOW, declare_queue};
use super::link::{DEADLINE, closed_for};
use super::shards::Layout;
use super::{Link, short};
use crate::broker::seam::Subscription;
use crate::broker::{BrokerError, Queue};
use crate::group::Shards;

/// RabbitMQ 4 drops a message after 20 deliveries unless told otherwise, and with no limit 3.x puts
/// a returned message at the back of the queue. The consumer parks a message long before this.
const DELIVERY_LIMIT: i32 = 1_000_000;

const DECLARE_EXCHANGE: &str = "declare the exchange";

async fn declare_exchange(channel: &Channel, exchange: &ShortString) -> lapin::Result<()> {
    let durable = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let (name, kind) = (exchange.clone(), ExchangeKind::Topic);
    channel
        .exchange_declare(name, kind, durable, FieldTable::default())
        .await
}

/// A publisher's user may lack the right to declare. An exchange that is there will do for it.
pub(super) async fn require_exchange(
    link: &Link,
    exchange: &ShortString,
) -> Result<(), BrokerError> {
    let channel = link.channel().await?;
    let declaring = declare_exchange(&channel, exchange);
    let Err(error) = link.within(DEADLINE, DECLARE_EXCHANGE, declaring).await? else {
        return Ok(());
    };
    let refusal = link.explain(DECLARE_EXCHANGE, &error);
    if closed_for(&error, AMQPSoftError::ACCESSREFUSED).is_none() {
        return Err(refusal);
    }
    let passive = ExchangeDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let channel = link.channel().await?;
    let looking = channel.exchange_declare(
        exchange.clone(),
        ExchangeKind::Topic,
        passive,
        FieldTable::default(),
    );
    link.ask("find the exchange", looking)
        .await
        .map_err(|_| refusal)
}

/// What one group needs.
#[derive(Clone)]
pub(super) struct Topology {
    pub exchange: ShortString,
    /// The queues that it reads, and those that it is changing to.
    pub layout: Layout,
    next: Option<Layout>,
    dead_letters: ShortString,
    patterns: Vec<ShortString>,
    retired: Vec<ShortString>,
}

impl Topology {
    pub fn new(exchange: &ShortString, group: &Subscription) -> Result<Self, BrokerError> {
        let layout = |shards| Layout::new(&group.group, shards);
        let patterns = |aggregates: &BTreeSet<String>| {
            let pattern = |aggregate| short("an aggregate's binding", &format!("{aggregate}.#"));
            aggregates.iter().map(pattern).collect::<Result<_, _>>()
        };
        Ok(Self {
            exchange: exchange.clone(),
            layout: layout(group.shards)?,
            next: group.next_shards.map(layout).transpose()?,
            dead_letters: dead_letters(&group.group)?,
            patterns: patterns(&group.aggregates)?,
            retired: patterns(&group.retired)?,
        })
    }

    pub async fn declare(&self, link: &Link, channel: &Channel) -> Result<(), BrokerError> {
        let text = |text: &str| AMQPValue::LongString(text.into());
        let mut quorum = FieldTable::default();
        quorum.insert("x-queue-type".into(), text("quorum"));
        let mut ordered = quorum.clone();
        ordered.insert("x-single-active-consumer".into(), true.into());
        ordered.insert("x-delivery-limit".into(), DELIVERY_LIMIT.into());
        ordered.insert("x-dead-letter-exchange".into(), text(""));
        let route = text(self.dead_letters.as_str());
        ordered.insert("x-dead-letter-routing-key".into(), route);

        // By default a full queue drops its oldest message, which it has confirmed.
        ordered.insert(OVERFLOW.into(), text("reject-publish"));

        for queue in self.layouts().flat_map(|layout| &layout.queues) {
            declare_queue(link, queue, ordered.clone()).await?;
        }
        declare_queue(link, &self.dead_letters, quorum).await?;
        self.bind(link, channel).await?;
        self.unbind(link, channel).await
    }

    /// The next comes first, so that it has whatever the other gets.
    fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.next.iter().chain([&self.layout])
    }

    /// Removes the bindings that only retired handlers needed.
    pub async fn unbind(&self, link: &Link, channel: &Channel) -> Result<(), BrokerError> {
        for layout in self.layouts() {
            for pattern in &self.retired {
                let (from, pattern, none) = (
                    self.exchange.clone(),
                    pattern.clone(),
                    FieldTable::default(),
                );
                let unbinding = async {
                    match layout.exchange.clone() {
                        Some(own) => {
                            channel
                                .exchange_unbind(own, from, pattern, Default::default(), none)
                                .await
                        }
                        None => {
                            channel
                                .queue_unbind(layout.queues[0].clone(), from, pattern, none)
                                .await
                        }
                    }
                };
                link.ask("unbind the group's queue", unbinding).await?;
            }
        }
        Ok(())
    }

    /// Deleting an exchange deletes its bindings and tells no consumer, so this is repeated.
    pub async fn bind(&self, link: &Link, channel: &Channel) -> Result<(), BrokerError> {
        link.ask(DECLARE_EXCHANGE, declare_exchange(channel, &self.exchange))
            .await?;
        for layout in self.layouts() {
            layout.route(link, channel).await?;
            for pattern in &self.patterns {
                let (from, pattern, none) = (
                    self.exchange.clone(),
                    pattern.clone(),
                    FieldTable::default(),
                );
                let binding = async {
                    match layout.exchange.clone() {
                        Some(own) => {
                            channel
                                .exchange_bind(own, from, pattern, Default::default(), none)
                                .await
                        }
                        None => {
                            channel
                                .queue_bind(
                                    layout.queues[0].clone(),
                                    from,
                                    pattern,
                                    Default::default(),
                                    none,
                                )
                                .await
                        }
                    }
                };
                link.ask("bind the group's queue", binding).await?;
            }
        }
        Ok(())
    }
}

fn dead_letters(group: &str) -> Result<ShortString, BrokerError> {
    short(
        "the group's name with `.dead-letters`",
        &format!("{group}.dead-letters"),
    )
}

/// The group's queues for up to `most` numbers of shards. It has two while the number changes.
///
/// AMQP cannot list queues, so the names are tried. Both ends log each that is missing.
pub(super) async fn find(
    link: &Link,
    group: &str,
    most: usize,
) -> Result<Vec<Layout>, BrokerError> {
    let mut numbers = Vec::from_iter(1..=Shards::MOST.count());
    numbers.sort_by_key(|number| !number.is_power_of_two());
    let mut found = Vec::new();
    for shards in numbers.into_iter().filter_map(Shards::new) {
        let (layout, channel) = (Layout::new(group, shards)?, link.channel().await?);
        if look_at(link, &channel, layout.queues[0].clone())
            .await?
            .is_some()
        {
            link.ask("close a channel", channel.close(200, "OK".into()))
                .await?;
            found.push(layout.clone());
        }
        if found.len() == most || shards == Shards::ONE && !layout.may_be_sharded(link).await? {
            break;
        }
    }
    Ok(found)
}

pub(super) async fn inspect(
    link: &Link,
    channel: &Channel,
    (group, layout): (&str, &Layout),
) -> Result<Option<Queue>, BrokerError> {
    let (mut depth, mut consumers) = (0, 0);
    for name in &layout.queues {
        let Some(queue) = look_at(link, channel, name.clone()).await? else {
            return Ok(None);
        };
        depth += u64::from(queue.message_count());
        consumers += u64::from(queue.consumer_count());
    }
    let dead_letters = look_at(link, channel, dead_letters(group)?).await?;
    Ok(Some(Queue {
        depth,
        consumers,
        dead_letters: dead_letters.map_or(0, |queue| queue.message_count().into()),
    }))
}

/// A missing queue closes the channel.
pub(super) async fn look_at(
    link: &Link,
    channel: &Channel,
    queue: ShortString,
) -> Result<Option<lapin::Queue>, BrokerError> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let looking = async {
        match channel
            .queue_declare(queue, passive, FieldTable::default())
            .await
        {
            Err(error) if closed_for(&error, AMQPSoftError::NOTFOUND).is_some() => Ok(None),
            found => found.map(Some),
        }
    };
    link.ask("look at the group's queue", looking).await
}

pub(super) async fn remove(link: &Link, channel: &Channel, group: &str) -> Result<(), BrokerError> {
    let deleting = channel.queue_delete(dead_letters(group)?, QueueDeleteOptions::default());
    link.ask("delete the group's queue", deleting).await?;
    let layouts = find(link, group, 2).await?;
    for (layout, number) in layouts.iter().zip(1..) {
        layout
            .delete(link, channel, number == layouts.len())
            .await?;
    }
    Ok(())
}
