//! Spreading a group over several queues, with no plugin.
//!
//! The relay puts each key's partition into a header. The group's headers exchange sends a partition to its
//! shard's queue, and what has none through an alternate exchange to the first.

use lapin::options::{
    ExchangeDeclareOptions, ExchangeDeleteOptions, QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::link::closed_for;
use super::{Link, short};
use crate::broker::BrokerError;
use crate::group::{Shard, Shards};

pub(super) const PARTITION_HEADER: &str = "outbox-partition";

pub(super) fn partition(aggregate_id: &str) -> u8 {
    Shards::MOST.of(aggregate_id).0
}

/// A group's queues for one number of shards.
#[derive(Clone)]
pub(super) struct Layout {
    pub shards: Shards,
    pub queues: Vec<ShortString>,
    /// Missing for one shard, whose queue is bound itself.
    pub exchange: Option<ShortString>,
    alternate: ShortString,
    /// An empty queue that says that the group has several shards, of any number.
    sign: ShortString,
}

impl Layout {
    pub fn new(group: &str, shards: Shards) -> Result<Self, BrokerError> {
        let name = |end: String| {
            short(
                &format!("the group's name with `{end}`"),
                &format!("{group}{end}"),
            )
        };
        let queue = |Shard(n)| name(format!(".shard-{n}-of-{shards}"));
        let (queues, exchange) = match shards {
            Shards::ONE => (vec![short("the group's name", group)?], None),
            _ => (
                shards.iter().map(queue).collect::<Result<_, _>>()?,
                Some(name(format!(".shards-{shards}"))?),
            ),
        };
        Ok(Self {
            shards,
            queues,
            exchange,
            alternate: name(".unsharded".into())?,
            sign: name(".shards".into())?,
        })
    }

    pub fn shard_of(shards: Shards, partition: u8) -> Shard {
        Shard(partition % shards.count())
    }

    /// Makes the way from its exchange to its queues.
    pub async fn route(&self, link: &Link, channel: &Channel) -> Result<(), BrokerError> {
        let Some(exchange) = &self.exchange else {
            return Ok(());
        };
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let quorum = table("x-queue-type", "quorum");
        let signing =
            channel.queue_declare(self.sign.clone(), QueueDeclareOptions::durable(), quorum);
        link.ask("declare the sign of the group's shards", signing)
            .await?;
        let with_alternate = table("alternate-exchange", self.alternate.as_str());
        for (name, kind, arguments) in [
            (&self.alternate, ExchangeKind::Fanout, FieldTable::default()),
            (exchange, ExchangeKind::Headers, with_alternate),
        ] {
            let declaring = channel.exchange_declare(name.clone(), kind, durable, arguments);
            link.ask("declare the exchange of the group's shards", declaring)
                .await?;
        }
        let by_partition = (0..Shards::MOST.count()).map(|partition| {
            let Shard(shard) = Self::shard_of(self.shards, partition);
            (
                usize::from(shard),
                exchange,
                table(PARTITION_HEADER, &partition.to_string()),
            )
        });
        for (shard, from, headers) in
            by_partition.chain([(0, &self.alternate, FieldTable::default())])
        {
            let queue = self.queues[shard].clone();
            let binding =
                channel.queue_bind(queue, from.clone(), "".into(), Default::default(), headers);
            link.ask("bind a shard's queue", binding).await?;
        }
        Ok(())
    }

    /// `is_last` says that the group keeps no other queues for several shards.
    pub async fn delete(
        &self,
        link: &Link,
        channel: &Channel,
        is_last: bool,
    ) -> Result<(), BrokerError> {
        let delete_exchange = |name: &ShortString| {
            let deleting = channel.exchange_delete(name.clone(), ExchangeDeleteOptions::default());
            link.ask("delete the exchange of the group's shards", deleting)
        };
        if let Some(exchange) = &self.exchange {
            delete_exchange(exchange).await?;
        }
        // The first is the one that is looked for.
        for queue in self.queues.iter().rev() {
            let deleting = channel.queue_delete(queue.clone(), QueueDeleteOptions::default());
            link.ask("delete the group's queue", deleting).await?;
        }
        if is_last && self.exchange.is_some() {
            delete_exchange(&self.alternate).await?;
            let deleting = channel.queue_delete(self.sign.clone(), QueueDeleteOptions::default());
            link.ask("delete the sign of the group's shards", deleting)
                .await?;
        }
        Ok(())
    }

    /// Whether the group may have queues for several shards.
    ///
    /// Asking for a queue that is missing is an error, which both ends log. So this takes the sign's name for
    /// a moment, which fails only where there is one, or while another instance asks.
    pub async fn may_be_sharded(&self, link: &Link) -> Result<bool, BrokerError> {
        let passing = QueueDeclareOptions {
            exclusive: true,
            ..Default::default()
        };
        let channel = link.channel().await?;
        let looking = async {
            let is = |error: &_, why| closed_for(error, why).is_some();
            match channel
                .queue_declare(self.sign.clone(), passing, table("x-queue-type", "classic"))
                .await
            {
                Ok(_) => {
                    channel
                        .queue_delete(self.sign.clone(), QueueDeleteOptions::default())
                        .await?;
                    channel.close(200, "OK".into()).await.map(|()| false)
                }
                // A user who may not have that name has made none.
                Err(error) if is(&error, AMQPSoftError::ACCESSREFUSED) => Ok(false),
                Err(error)
                    if is(&error, AMQPSoftError::RESOURCELOCKED)
                        || is(&error, AMQPSoftError::PRECONDITIONFAILED) =>
                {
                    Ok(true)
                }
                Err(error) => Err(error),
            }
        };
        link.ask("look for the group's shards", looking).await
    }
}

fn table(name: &str, text: &str) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(name.into(), AMQPValue::LongString(text.into()));
    table
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_partition_is_the_usual_crc_32_of_the_id_modulo_32() {
        assert_eq!(u32::from(super::partition("123456789")), 0xCBF4_3926 % 32);
    }
}
