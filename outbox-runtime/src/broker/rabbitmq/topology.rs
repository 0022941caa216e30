//! The exchange, and each group's queues and bindings.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::link::{DEADLINE, closed_for};
use super::{Link, short};
use crate::broker::transport::Subscription;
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
pub(super) struct Topology {
    exchange: ShortString,
    pub queue: ShortString,
    dead_letters: ShortString,
    patterns: Vec<ShortString>,
}

impl Topology {
    pub fn new(exchange: &ShortString, group: &Subscription) -> Result<Self, BrokerError> {
        let (queue, dead_letters) = queue_names(&group.group)?;
        let patterns = group.aggregates.iter();
        Ok(Self {
            exchange: exchange.clone(),
            queue,
            dead_letters,
            patterns: patterns
                .map(|aggregate| short("an aggregate's binding", &format!("{aggregate}.#")))
                .collect::<Result<_, _>>()?,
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

        for (name, arguments) in [(&self.queue, ordered), (&self.dead_letters, quorum)] {
            let declaring =
                channel.queue_declare(name.clone(), QueueDeclareOptions::durable(), arguments);
            link.ask("declare the group's queue", declaring).await?;
        }
        self.bind(link, channel).await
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
    let (queue, _) = queue_names(group)?;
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
    let found = link.ask("look at the group's queue", looking).await?;
    Ok(found.map(|queue| Queue {
        depth: queue.message_count().into(),
        consumers: queue.consumer_count().into(),
    }))
}

pub(super) async fn remove(link: &Link, channel: &Channel, group: &str) -> Result<(), BrokerError> {
    let (queue, dead_letters) = queue_names(group)?;
    for name in [dead_letters, queue] {
        let deleting = channel.queue_delete(name, QueueDeleteOptions::default());
        link.ask("delete the group's queue", deleting).await?;
    }
    Ok(())
}
