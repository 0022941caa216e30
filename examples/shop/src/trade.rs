//! A customer who never stops, and the shop kept open with its dashboards.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use outbox_core::Outbox;
use outbox_runtime::Access;
use shop_events::Line;
use uuid::Uuid;

use crate::servers::Servers;
use crate::services::Shop;

pub const CUSTOMER: &str = "Dora";
pub const PRODUCT: &str = "mug";

/// Orders one unit at a time.
pub async fn place_one(orders: &Outbox) -> Result<()> {
    shop_orders::place(
        orders,
        Uuid::now_v7(),
        CUSTOMER,
        vec![Line::new(1, PRODUCT)],
    )
    .await?;
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok(())
}

async fn keep_ordering(orders: &Outbox) -> Result<Infallible> {
    loop {
        place_one(orders).await?;
    }
}

pub async fn run(servers: &Servers, listen: SocketAddr) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(listen).await?;
    let (address, shop) = (listener.local_addr()?, Shop::start(servers).await?);
    shop_inventory::set_stock(shop.inventory.db(), PRODUCT, 1_000_000).await?;

    println!("The shop is open on {servers}, until Ctrl-C. Each service has a dashboard:");
    let mut app = axum::Router::new();
    for (service, monitor) in &shop.monitors {
        app = app.nest(
            &format!("/{service}"),
            monitor.dashboard(Access::local(address)),
        );
        println!("  http://{address}/{service}");
    }
    tokio::select! {
        served = axum::serve(listener, app) => served?,
        failed = keep_ordering(&shop.orders) => match failed? {},
        signal = tokio::signal::ctrl_c() => signal?,
    }
    shop.shutdown().await
}
