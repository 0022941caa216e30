//! Telling whether two relays are connected to one cluster.
//!
//! RabbitMQ gives a client no id of its cluster: the name that it reports differs between the nodes
//! of one, and is the same for many. So each relay leaves an empty queue that goes with its
//! connection, and the others look for it.

use lapin::options::QueueDeclareOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::{FieldTable, ShortString};
use uuid::Uuid;

use super::Link;
use super::link::{DEADLINE, closed_for};
use crate::broker::BrokerError;

const LEAVING: &str = "declare the relay's marker queue";

/// Gives the queue's name, unless this user may not declare it.
pub(super) async fn leave(link: &Link) -> Result<Option<String>, BrokerError> {
    let name = format!("outbox.relay.{}", Uuid::new_v4());
    let exclusive = QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    // The virtual host's default type may be one that cannot be exclusive.
    let mut classic = FieldTable::default();
    classic.insert(
        "x-queue-type".into(),
        lapin::types::AMQPValue::LongString("classic".into()),
    );
    let channel = link.channel().await?;
    let declaring = channel.queue_declare(name.as_str().into(), exclusive, classic);
    match link.within(DEADLINE, LEAVING, declaring).await? {
        Ok(_) => Ok(Some(name)),
        Err(error) if error.is_amqp_soft_error() => {
            let refusal = link.explain(LEAVING, &error);
            tracing::warn!(
                "other relays cannot tell whether they share this one's cluster: {refusal}"
            );
            Ok(None)
        }
        Err(error) => Err(link.explain(LEAVING, &error)),
    }
}

/// Whether this cluster has the queue, if it says.
pub(super) async fn find(link: &Link, name: &str) -> Option<bool> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let (name, channel) = (ShortString::try_new(name).ok()?, link.channel().await.ok()?);
    match channel
        .queue_declare(name, passive, FieldTable::default())
        .await
    {
        Ok(_) => Some(true),
        Err(error) if closed_for(&error, AMQPSoftError::RESOURCELOCKED).is_some() => Some(true),
        Err(error) => closed_for(&error, AMQPSoftError::NOTFOUND).map(|_| false),
    }
}
