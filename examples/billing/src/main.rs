//! Subscription billing: an axum service with its relay and a consumer in the same process.

mod api;
mod gateway;
mod invoice;
mod ledger;
mod subscription;
mod tenant;

use std::env;
use std::time::Duration;

use anyhow::Context;
use outbox_core::{Migrations, Outbox, handlers_in};
use outbox_runtime::{Broker, Consumer, Monitor, Relay};
use sea_orm::{ConnectOptions, ConnectionTrait, Database, EntityTrait, Schema};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// How long requests that have begun may take once the service is told to stop.
const GRACE: Duration = Duration::from_secs(10);

/// How long a day lasts here.
#[derive(Clone, Copy)]
struct Day(Duration);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let outbox = open(setting("DATABASE_URL", "sqlite://billing.db?mode=rwc")).await?;

    // The consumer goes first, so that its queue is there for the first event.
    let broker = Broker::connect(&setting("BROKER_URL", "local:")).await?;
    let day = Day(Duration::from_millis(
        setting("DAY_MS", "1000")
            .parse::<u32>()
            .context("DAY_MS")?
            .into(),
    ));
    let consumer = Consumer::builder("billing", &outbox, &broker)
        .handlers(handlers_in!(crate))
        .around(tenant::around_handlers)
        .inherit_headers([tenant::HEADER])
        .state(day)
        .state(gateway::Gateway::default())
        .start()
        .await?;
    let relay = Relay::builder(&outbox, &broker).start().await?;

    let monitor = Monitor::new(&outbox).relay(&relay).consumer(&consumer);
    let app = api::routes(outbox, day).merge(monitor.healthz());
    let listener = TcpListener::bind(setting("LISTEN", "127.0.0.1:3000")).await?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = axum::serve(listener, app).with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(serving.into_future());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // In the order in which events travel. Whatever is left stays in the database for the next start.
    tracing::info!("stopping");
    drop(stop);
    if tokio::time::timeout(GRACE, server).await.is_err() {
        tracing::warn!("some requests did not end in time");
    }
    relay.shutdown().await?;
    consumer.shutdown().await?;
    Ok(())
}

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or_else(|_| default.into())
}

async fn open(url: String) -> anyhow::Result<Outbox> {
    let mut options = ConnectOptions::new(url);
    options.max_connections(8).sqlx_logging(false);
    let outbox = Outbox::new(Database::connect(options).await?);
    Migrations::new().service("billing").run(&outbox).await?;
    create_table(&outbox, subscription::Entity).await?;
    create_table(&outbox, invoice::Entity).await?;
    create_table(&outbox, invoice::line::Entity).await?;
    tenant::keep_apart(outbox.db()).await?;
    Ok(outbox)
}

async fn create_table(outbox: &Outbox, entity: impl EntityTrait) -> anyhow::Result<()> {
    let db = outbox.db();
    let mut table = Schema::new(db.get_database_backend()).create_table_from_entity(entity);
    db.execute(table.if_not_exists()).await?;
    Ok(())
}
