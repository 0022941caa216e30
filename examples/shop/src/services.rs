//! Starting and stopping the services. Each would be a program of its own, with its lines from here.

use anyhow::Result;
use outbox_core::Outbox;
use outbox_runtime::{Broker, Consumer, Relay};
use shop_shipping::Carrier;

use crate::servers::Servers;

pub struct Shop {
    pub orders: Outbox,
    pub inventory: Outbox,
    pub reports: Outbox,
    consumers: Vec<Consumer>,
    relays: Vec<Relay>,
}

impl Shop {
    pub async fn start(servers: &Servers) -> Result<Self> {
        let broker: Broker = servers.broker("outbox.events").await?;

        let orders = servers.outbox("orders").await?;
        shop_orders::create_tables(orders.db()).await?;
        let inventory = servers.outbox("inventory").await?;
        shop_inventory::create_tables(inventory.db()).await?;
        let shipping = servers.outbox("shipping").await?;
        shop_shipping::create_tables(shipping.db()).await?;
        let reports = servers.outbox("reports").await?;
        shop_reports::create_tables(reports.db()).await?;

        // A group gets events from the moment that its queue exists, so consumers go first.
        let mut consumers = Vec::new();
        for group in [
            Consumer::builder("orders", &orders, &broker).handlers(shop_orders::handlers()),
            Consumer::builder("inventory", &inventory, &broker)
                .handlers(shop_inventory::handlers()),
            Consumer::builder("shipping", &shipping, &broker)
                .handlers(shop_shipping::handlers())
                .state(Carrier::default()),
            Consumer::builder("reports", &reports, &broker).handlers(shop_reports::handlers()),
        ] {
            consumers.push(group.start().await?);
        }
        let mut relays = Vec::new();
        for outbox in [&orders, &inventory, &shipping] {
            relays.push(Relay::builder(outbox, &broker).start().await?);
        }
        Ok(Self {
            orders,
            inventory,
            reports,
            consumers,
            relays,
        })
    }

    /// Whatever is still on its way goes on at the next start.
    pub async fn shutdown(self) -> Result<()> {
        for relay in self.relays {
            relay.shutdown().await?;
        }
        for consumer in self.consumers {
            consumer.shutdown().await?;
        }
        Ok(())
    }
}
