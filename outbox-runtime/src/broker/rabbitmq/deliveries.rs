//! A member of a group, consuming its queue.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::types::FieldTable;
use lapin::{Channel, Consumer};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::acks::Acks;
use super::link::CLOSE_DEADLINE;
use super::{Link, Topology, wire};
use crate::broker::BrokerError;
use crate::broker::transport::{Deliveries, Delivery, PREFETCH, Redeliveries};

/// How often the bindings are made again, which also shows that the broker still answers.
const REBIND: Duration = Duration::from_secs(5);

pub(super) struct Member {
    link: Arc<Link>,
    channel: Channel,
    consumer: Consumer,
    acks: Arc<Acks>,
    _acking: AbortOnDropHandle<Infallible>,
    /// The channel of `rebinding`, which must outlive the link's close.
    upkeep: Channel,
    /// Ends only with the reason why the bindings could not be kept.
    rebinding: Option<AbortOnDropHandle<BrokerError>>,
}

impl Member {
    pub async fn join(link: Link, topology: Topology) -> Result<Self, BrokerError> {
        let link = Arc::new(link);
        let upkeep = link.channel().await?;
        topology.declare(&link, &upkeep).await?;

        let channel = link.channel().await?;
        let limiting = channel.basic_qos(PREFETCH, Default::default());
        link.ask("set the prefetch", limiting).await?;
        let (queue, options) = (topology.queue.clone(), Default::default());
        let consuming = channel.basic_consume(queue, "".into(), options, FieldTable::default());
        let consumer = link.ask("consume the group's queue", consuming).await?;

        let (shared, binding) = (link.clone(), upkeep.clone());
        let rebinding = tokio::spawn(async move {
            loop {
                sleep(REBIND).await;
                if let Err(error) = topology.bind(&shared, &binding).await {
                    return error;
                }
            }
        });
        let acks = Acks::new(channel.clone());
        let sender = acks.clone();
        let acking = tokio::spawn(async move { sender.keep_sending().await });
        Ok(Self {
            acks,
            _acking: AbortOnDropHandle::new(acking),
            link,
            channel,
            consumer,
            upkeep,
            rebinding: Some(AbortOnDropHandle::new(rebinding)),
        })
    }

    /// Dropping lapin's consumer cancels it, which would start the next member while this one still
    /// holds older messages. So it is kept until the channel has closed and returned them.
    fn leave(&self) -> impl Future<Output = ()> + use<> {
        let (link, channel) = (self.link.clone(), self.channel.clone());
        let kept = (self.consumer.clone(), self.upkeep.clone());
        async move {
            let _ = timeout(CLOSE_DEADLINE, channel.close(200, "OK".into())).await;
            link.close().await;
            drop(kept);
        }
    }
}

#[async_trait]
impl Deliveries for Member {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let ended = || BrokerError::outage("the group's queue was deleted, or its channel closed");
        let rebinding = self.rebinding.as_mut().ok_or_else(ended)?;
        let delivery = tokio::select! {
            delivery = self.consumer.next() => delivery,
            error = rebinding => {
                self.rebinding = None;
                return Err(error.unwrap_or_else(|_| ended()));
            }
        };
        let delivery = delivery
            .ok_or_else(|| self.link.obstacle().unwrap_or_else(ended))?
            .map_err(|error| self.link.explain("consume", &error))?;
        let earlier = delivery
            .redelivered
            .then(|| wire::earlier_deliveries(&delivery.properties).unwrap_or(1));
        Ok(Delivery {
            envelope: wire::envelope(&delivery.properties),
            payload: delivery.data,
            redeliveries: Redeliveries::Counted(earlier.unwrap_or(0)),
            ack: self.acks.receipt(delivery.delivery_tag),
        })
    }

    async fn close(mut self: Box<Self>) {
        self.rebinding = None;
        let _ = timeout(CLOSE_DEADLINE, self.acks.send(true)).await;
        self.leave().await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.channel.status().connected()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.leave());
        }
    }
}
