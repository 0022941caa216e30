//! `outbox dashboard`.

use clap::Args;
use outbox_runtime::Monitor;
use outbox_runtime::db::Schema;

use crate::connect::DatabaseFlags;
use crate::serve::{Server, TokenFlag};
use crate::signals::stop_signal;

/// Serves the dashboard, /metrics and /healthz without relaying, until SIGTERM or Ctrl-C
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:9464", value_name = "ADDR")]
    listen: String,
    #[command(flatten)]
    token: TokenFlag,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let (stop, outbox) = (stop_signal()?, self.database.open().await?);
        Schema::of(outbox.database()).service().await?;
        let (server, monitor) = (
            Server::bind(&self.listen, &self.token).await?,
            Monitor::new(&outbox),
        );
        tokio::select! {
            served = server.run(&monitor) => served?,
            never = monitor.watch() => match never {},
            () = stop => {}
        }
        Ok(())
    }
}
