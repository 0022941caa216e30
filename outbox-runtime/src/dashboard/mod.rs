//! The dashboard and `/healthz`, as axum routers.
//!
//! Every page and asset is the same path with another query, so that it works wherever it is mounted.

mod access;
mod actions;
mod chart;
mod done;
mod event;
mod failure;
mod findings;
mod groups;
mod link;
mod lists;
mod overview;
mod page;
mod rows;
mod search;
mod show;
mod states;
mod tables;
mod target;
mod tree;

pub use access::Access;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use done::Done;
use failure::Failure;
use link::{EVENT_ID, Link};
use page::{Page, Tab};
use target::Target;

use crate::Monitor;
use crate::db::Schema;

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
            .route("/", get(answer).post(actions::act))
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

async fn answer(
    State(monitor): State<Monitor>,
    RawQuery(query): RawQuery,
) -> Result<Response, Failure> {
    let mut link = Link::parse(query.unwrap_or_default().as_bytes())?;
    if let Some(name) = link.text("asset") {
        return asset(name);
    }
    let done = Done::take_from(&mut link)?;
    let (service, page) = match Schema::of(monitor.admin.outbox.database()).service().await {
        Ok(service) => (service, choose(&monitor, &link).await),
        Err(error) if link.is_empty() => overview::unreadable(&monitor, &error.into()),
        Err(error) => return Err(error.into()),
    };
    Ok(page
        .unwrap_or_else(Page::from)
        .respond(&service, &link, done))
}

async fn choose(monitor: &Monitor, link: &Link) -> Result<Page, Failure> {
    let admin = &monitor.admin;
    if let Some(name) = link.text("page") {
        return match Tab::named(name)? {
            Tab::Overview => overview::page(monitor, link).await,
            Tab::Parked => lists::parked_page(admin, link).await,
            Tab::Held => lists::held_page(admin, link).await,
            Tab::Scheduled => lists::scheduled_page(admin, link).await,
            Tab::Discards => lists::discards_page(admin, link).await,
            Tab::Groups => groups::page(monitor).await,
        };
    }
    if let Some(id) = link.parsed("event", EVENT_ID)? {
        let page = event::page(admin, id, link).await?;
        page.ok_or_else(|| event::unknown(id))
    } else if let Some(target) = Target::named_in(link)? {
        actions::confirm(admin, target, link).await
    } else if link.is_empty() {
        overview::page(monitor, link).await
    } else {
        search::page(admin, link).await
    }
}

fn asset(name: &str) -> Result<Response, Failure> {
    let (kind, body) = match name {
        "style" => ("text/css", include_str!("assets/style.css")),
        "script" => ("text/javascript", include_str!("assets/live.js")),
        "icon" => ("image/svg+xml", include_str!("assets/icon.svg")),
        _ => return Err(Failure::bad_value("asset", name, "style, script or icon")),
    };
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}
