//! The HTTP server of `outbox relay --listen` and `outbox dashboard`.

use std::time::Duration;

use anyhow::Context;
use axum::routing::get;
use clap::Args;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use outbox_runtime::{Access, Monitor};
use tokio::net::TcpListener;

/// The histograms' bounds, in seconds.
const BUCKETS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0,
];

#[derive(Args)]
pub struct TokenFlag {
    /// The dashboard's password, of 16 characters or more. Without one it works only on loopback
    #[arg(long, hide_env_values = true)]
    token: Option<String>,
}

pub struct Server {
    listener: TcpListener,
    access: Access,
    metrics: PrometheusHandle,
}

impl Server {
    pub async fn bind(address: &str, flag: &TokenFlag) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address.trim()).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on {address:?}, which should be like 127.0.0.1:9464")
        })?;
        let address = listener.local_addr()?;
        let access = match flag.token.as_deref().filter(|token| !token.is_empty()) {
            Some(token) => Access::token(token)?,
            None => Access::local(address),
        };
        tracing::info!("listening on http://{address}");
        if access.is_closed() {
            tracing::warn!(
                "only /metrics and /healthz are served: beyond loopback, the dashboard needs OUTBOX_TOKEN"
            );
        }
        let metrics = PrometheusBuilder::new()
            .set_buckets(&BUCKETS)?
            .install_recorder()?;
        Ok(Self {
            listener,
            access,
            metrics,
        })
    }

    pub async fn run(self, monitor: &Monitor) -> anyhow::Result<()> {
        let metrics = self.metrics.clone();
        let router = monitor.dashboard(self.access).merge(monitor.healthz());
        let router = router.route("/metrics", get(async move || metrics.render()));
        // Histograms keep each sample until this, or a scrape, sorts it into a bucket.
        let upkeep = async {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                self.metrics.run_upkeep();
            }
        };
        tokio::select! {
            served = axum::serve(self.listener, router) => Ok(served?),
            never = upkeep => never,
        }
    }
}
