//! Starting and stopping the services. Each would be a program of its own, with its lines from here.

use anyhow::Result;
use outbox_core::Outbox;
use outbox_runtime::{Consumer, ConsumerBuilder, Monitor, Relay};
use shop_shipping::Carrier;

use crate::servers::{EXCHANGE, Servers};

pub struct Shop {
    pub orders: Outbox,
    pub inventory: Outbox,
    pub reports: Outbox,
    pub reports_group: ConsumerBuilder,
    pub monitors: Vec<(&'static str, Monitor)>,
    services: Vec<(Relay, Consumer)>,
    reporter: Option<Consumer>,
}

impl Shop {
    pub async fn start(servers: &Servers) -> Result<Self> {
        let broker = servers.broker(EXCHANGE).await?;

        let orders = servers.outbox("orders").await?;
        shop_orders::create_tables(orders.db()).await?;
        let inventory = servers.outbox("inventory").await?;
        shop_inventory::create_tables(inventory.db()).await?;
        let shipping = servers.outbox("shipping").await?;
        shop_shipping::create_tables(shipping.db()).await?;
        let reports = servers.outbox("reports").await?;
        shop_reports::create_tables(reports.db()).await?;

        // A group gets events from the moment that its queue exists, so all consumers go first.
        let reports_group =
            Consumer::builder("reports", &reports, &broker).handlers(shop_reports::handlers());
        let reporter = reports_group.clone().start().await?;
        let mut consumers = Vec::new();
        for (name, outbox, handlers) in [
            ("orders", &orders, shop_orders::handlers()),
            ("inventory", &inventory, shop_inventory::handlers()),
            ("shipping", &shipping, shop_shipping::handlers()),
        ] {
            let group = Consumer::builder(name, outbox, &broker)
                .handlers(handlers)
                .state(Carrier::default());
            consumers.push((name, outbox, group.start().await?));
        }

        let (mut services, mut monitors) = (Vec::new(), Vec::new());
        for (name, outbox, consumer) in consumers {
            let relay = Relay::builder(outbox, &broker).start().await?;
            monitors.push((name, Monitor::new(outbox).relay(&relay).consumer(&consumer)));
            services.push((relay, consumer));
        }
        monitors.push(("reports", Monitor::new(&reports).consumer(&reporter)));
        Ok(Self {
            orders,
            inventory,
            reports,
            reports_group,
            monitors,
            services,
            reporter: Some(reporter),
        })
    }

    pub async fn stop_reports(&mut self) -> Result<()> {
        if let Some(reporter) = self.reporter.take() {
            reporter.shutdown().await?;
        }
        Ok(())
    }

    pub async fn start_reports(&mut self) -> Result<()> {
        self.reporter = Some(self.reports_group.clone().start().await?);
        Ok(())
    }

    /// Whatever is still on its way goes on at the next start.
    pub async fn shutdown(mut self) -> Result<()> {
        let (relays, consumers): (Vec<_>, Vec<_>) = self.services.drain(..).unzip();
        for relay in relays {
            relay.shutdown().await?;
        }
        for consumer in consumers {
            consumer.shutdown().await?;
        }
        self.stop_reports().await
    }
}
