//! The dashboard and `/healthz`, as axum routers.
//!
//! Every page and asset is the same path with another query, so that it works wherever it is mounted.

mod access;
mod actions;
mod chart;
mod history;
mod overview;
mod page;

pub use access::Access;
use actions::{Done, Target};
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Deserialize;
use uuid::Uuid;

use crate::{Monitor, ParkedId, Position};

impl Monitor {
    /// The dashboard, at the router's root. Nest it anywhere.
    ///
    /// ```no_run
    /// use outbox_runtime::{Access, Monitor};
    ///
    /// # fn mount(monitor: Monitor, token: &str) -> Result<axum::Router, outbox_runtime::Error> {
    /// let app = axum::Router::new()
    ///     .nest("/outbox", monitor.dashboard(Access::token(token)?))
    ///     .merge(monitor.healthz());
    /// # Ok(app) }
    /// ```
    pub fn dashboard<S: Clone + Send + Sync + 'static>(&self, access: Access) -> Router<S> {
        Router::new()
            .route("/", get(show).post(actions::act))
            .route_layer(middleware::from_fn_with_state(access, access::guard))
            .with_state(self.clone())
    }

    /// `/healthz`, which lists what is wrong as JSON. Its status is 200 through any outage, and 503
    /// only once a relay or a consumer has stopped.
    pub fn healthz<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        Router::new()
            .route("/healthz", get(health))
            .with_state(self.clone())
    }
}

async fn health(State(monitor): State<Monitor>) -> Response {
    let health = monitor.health();
    let status = if health.is_live() {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, Json(health)).into_response()
}

#[derive(Deserialize)]
struct Wanted {
    asset: Option<Asset>,
    /// The history of this key.
    aggregate_id: Option<String>,
    #[serde(default)]
    aggregate_type: String,
    after: Option<Position>,
    /// One held event or parked message.
    held: Option<Uuid>,
    parked: Option<ParkedId>,
    /// The overview's later pages.
    held_after: Option<Position>,
    parked_after: Option<ParkedId>,
    done: Option<Done>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Asset {
    Style,
    Script,
    Icon,
}

async fn show(State(monitor): State<Monitor>, Query(wanted): Query<Wanted>) -> Response {
    let admin = &monitor.admin;
    if let Some(asset) = wanted.asset {
        let (kind, body) = match asset {
            Asset::Style => ("text/css", include_str!("assets/style.css")),
            Asset::Script => ("text/javascript", include_str!("assets/live.js")),
            Asset::Icon => ("image/svg+xml", include_str!("assets/icon.svg")),
        };
        ([(header::CONTENT_TYPE, kind)], body).into_response()
    } else if let Some(id) = wanted.aggregate_id {
        history::show(admin, wanted.aggregate_type, id, wanted.after)
            .await
            .into_response()
    } else if let Some(target) = Target::of(wanted.held, wanted.parked) {
        actions::confirm(admin, target).await.into_response()
    } else {
        overview::show(&monitor, &wanted).await
    }
}
