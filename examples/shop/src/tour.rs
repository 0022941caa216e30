//! Places three orders, and shows each one's way through the services.

use std::time::Duration;

use anyhow::{Context, Result};
use shop_events::Line;
use shop_reports::step;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::servers::Servers;
use crate::services::Shop;

const PATIENCE: Duration = Duration::from_secs(90);

pub async fn run(servers: &Servers) -> Result<()> {
    let shop = Shop::start(servers).await?;
    println!("The shop runs on {servers}.");
    for (sku, available) in [("desk", 5), ("lamp", 10), ("piano", 0)] {
        shop_inventory::set_stock(shop.inventory.db(), sku, available).await?;
    }

    for (customer, lines) in [
        ("Ada", vec![Line::new(1, "desk"), Line::new(2, "lamp")]),
        ("Ben", vec![Line::new(1, "lamp"), Line::new(1, "piano")]),
        ("Cleo", vec![Line::new(3, "lamp")]),
    ] {
        let id = Uuid::now_v7();
        shop_orders::place(&shop.orders, id, customer, lines).await?;
        println!("\n{customer}'s order {id}");
        timeout(PATIENCE, follow(&shop, id))
            .await
            .with_context(|| format!("the order did not get further within {PATIENCE:?}"))??;
    }
    shop.shutdown().await
}

/// Prints an order's steps as they arrive, up to the last.
async fn follow(shop: &Shop, order_id: Uuid) -> Result<()> {
    let mut shown = 0;
    loop {
        for step in &step::way_of(shop.reports.db(), order_id).await?[shown..] {
            let line = format!(
                "  {:<10} {:<19} {}",
                step.service, step.event_type, step.detail
            );
            println!("{}", line.trim_end());
            if step.is_last {
                return Ok(());
            }
            shown += 1;
        }
        sleep(Duration::from_millis(20)).await;
    }
}
