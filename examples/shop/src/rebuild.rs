//! Rebuilds a read model from the orders' history, while orders keep coming.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use outbox_core::Outbox;
use outbox_runtime::{Admin, EventFilter};
use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter};
use shop_orders::order;
use shop_reports::demand;
use tokio::time::{sleep, timeout};

use crate::servers::Servers;
use crate::services::Shop;
use crate::trade::{CUSTOMER, PRODUCT, place_one};

const PATIENCE: Duration = Duration::from_secs(90);

pub async fn run(servers: &Servers) -> Result<()> {
    let mut shop = Shop::start(servers).await?;
    shop_inventory::set_stock(shop.inventory.db(), PRODUCT, 1_000_000).await?;
    let (orders, rebuilt) = (shop.orders.clone(), AtomicBool::new(false));
    let ordering = async {
        while !rebuilt.load(Ordering::Relaxed) {
            place_one(&orders).await?;
        }
        Ok(())
    };
    let rebuilding = async {
        wait_for_demand(&shop.reports, |units| units >= 20).await?;
        rebuild(&mut shop).await?;
        rebuilt.store(true, Ordering::Relaxed);
        anyhow::Ok(())
    };
    tokio::try_join!(ordering, rebuilding)?;

    let placed = order::Entity::find().filter(order::Column::Customer.eq(CUSTOMER));
    let placed = placed.count(orders.db()).await?;
    let counted = wait_for_demand(&shop.reports, |units| units >= placed).await?;
    println!("{placed} orders were placed, and the read model counts {counted}.");
    shop.shutdown().await
}

async fn rebuild(shop: &mut Shop) -> Result<()> {
    // The group stops first. A replay refuses an export that lacks what the group has applied.
    shop.stop_reports().await?;
    println!("Stopped the group `reports`.");
    sleep(Duration::from_millis(500)).await;

    // Between two services, this is `outbox export > orders.jsonl`.
    let file = tempfile::NamedTempFile::new()?;
    let created = EventFilter::new().event_type("OrderCreated");
    let export = Admin::new(&shop.orders).export(&created).await?;
    let exported = export.write_to(&file, drop).await?;
    println!("Exported {exported} events.");
    let replay = shop.reports_group.replay("count_demand").resume(false);
    replay.check(&file).await?;
    demand::Entity::delete_many()
        .exec(shop.reports.db())
        .await?;
    println!("The export is whole. Emptied the table `demand`.");
    println!(
        "Replayed {} events.",
        replay.run(&file, drop).await?.applied
    );
    println!("Starting the group, which skips the copies that waited for it.");
    shop.start_reports().await
}

async fn wait_for_demand(reports: &Outbox, enough: impl Fn(u64) -> bool) -> Result<u64> {
    let waiting = async {
        loop {
            let row = demand::Entity::find_by_id(PRODUCT)
                .one(reports.db())
                .await?;
            let units = row.map_or(0, |row| row.units.unsigned_abs());
            if enough(units) {
                return Ok(units);
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, waiting)
        .await
        .context("the read model does not catch up")?
}
