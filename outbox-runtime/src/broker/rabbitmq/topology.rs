//! The exchange, and each group's queues and bindings.

use std::collections::BTreeSet;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::arguments::{OVERFLOW, declare_queue};
use super::link::{DEADLINE, closed_for};
use super::{Link, short};
use crate::broker::seam::Subscription;
use crate::broker::{BrokerError, Queue};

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
    pub queue: ShortString,
    dead_letters: ShortString,
    patterns: Vec<ShortString>,
    retired: Vec<ShortString>,
}

impl Topology {
    pub fn new(exchange: &ShortString, group: &Subscription) -> Result<Self, BrokerError> {
        let (queue, dead_letters) = queue_names(&group.group)?;
        let patterns = |aggregates: &BTreeSet<String>| {
            let pattern = |aggregate| short("an aggregate's binding", &format!("{aggregate}.#"));
            aggregates.iter().map(pattern).collect::<Result<_, _>>()
        };
        Ok(Self {
            exchange: exchange.clone(),
            queue,
            dead_letters,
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

        declare_queue(link, &self.queue, ordered).await?;
        declare_queue(link, &self.dead_letters, quorum).await?;
        self.bind(link, channel).await?;
        self.unbind(link, channel).await
    }

    /// Removes the bindings that only retired handlers needed.
    pub async fn unbind(&self, link: &Link, channel: &Channel) -> Result<(), BrokerError> {
        for pattern in &self.retired {
            let (queue, exchange) = (self.queue.clone(), self.exchange.clone());
            let unbinding =
                channel.queue_unbind(queue, exchange, pattern.clone(), FieldTable::default());
            link.ask("unbind the group's queue", unbinding).await?;
        }
        Ok(())
    }

    /// Deleting an exchange deletes its bindings and tells no consumer, so this is repeated.
    pub async fn bind(&self, link: &Link, channel: &Channel) -> Result<(), BrokerError> {
        link.ask(DECLARE_EXCHANGE, declare_exchange(channel, &self.exchange))
            .await?;
        for pattern in &self.patterns {
            let binding = channel.queue_bind(
                self.queue.clone(),
                self.exchange.clone(),
                pattern.clone(),
                Default::default(),
                FieldTable::default(),
            );
            link.ask("bind the group's queue", binding).await?;
        }
        Ok(())
    }
}

fn queue_names(group: &str) -> Result<(ShortString, ShortString), BrokerError> {
    let dead_letters = format!("{group}.dead-letters");
    Ok((
        short("the group's name", group)?,
        short("the group's name with `.dead-letters`", &dead_letters)?,
    ))
}

pub(super) async fn inspect(
    link: &Link,
    channel: &Channel,
    group: &str,
) -> Result<Option<Queue>, BrokerError> {
    let (queue, dead_letters) = queue_names(group)?;
    let Some(queue) = look_at(link, channel, queue).await? else {
        return Ok(None);
    };
    let dead_letters = look_at(link, channel, dead_letters).await?;
    Ok(Some(Queue {
        depth: queue.message_count().into(),
        consumers: queue.consumer_count().into(),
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
    let (queue, dead_letters) = queue_names(group)?;
    for name in [dead_letters, queue] {
        let deleting = channel.queue_delete(name, QueueDeleteOptions::default());
        link.ask("delete the group's queue", deleting).await?;
    }
    Ok(())
}
