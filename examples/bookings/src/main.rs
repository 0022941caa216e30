//! An axum service with its relay and a consumer in the same process.

mod api;
mod booking;
mod show;

use std::env;
use std::time::Duration;

use outbox_core::{Migrations, Outbox, handlers_in};
use outbox_runtime::{Broker, Consumer, Monitor, Relay};
use sea_orm::{ConnectOptions, ConnectionTrait, Database, EntityTrait, Schema};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// How long requests that have begun may take once the service is told to stop.
const GRACE: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let outbox = open(setting("DATABASE_URL", "sqlite://bookings.db?mode=rwc")).await?;

    // The consumer goes first, so that its queue is there for the first event.
    let broker = Broker::connect(&setting("BROKER_URL", "local:")).await?;
    let consumer = Consumer::builder("shows", &outbox, &broker).handlers(handlers_in!(crate));
    let consumer = consumer.start().await?;
    let relay = Relay::builder(&outbox, &broker).start().await?;

    let monitor = Monitor::new(&outbox).relay(&relay).consumer(&consumer);
    let app = api::routes(outbox).merge(monitor.healthz());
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
    Migrations::new().service("bookings").run(&outbox).await?;
    create_table(&outbox, booking::Entity).await?;
    create_table(&outbox, show::Entity).await?;
    Ok(outbox)
}

async fn create_table(outbox: &Outbox, entity: impl EntityTrait) -> anyhow::Result<()> {
    let db = outbox.db();
    let mut table = Schema::new(db.get_database_backend()).create_table_from_entity(entity);
    db.execute(table.if_not_exists()).await?;
    Ok(())
}
