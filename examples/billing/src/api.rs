//! The routes. Each request is one unit of work.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use outbox_core::{Error, Outbox};
use sea_orm::SqlErr;
use serde_json::{Value, json};

use crate::Day;
use crate::invoice::Invoice;
use crate::ledger::Ledger;
use crate::subscription::{Refusal, Subscription};
use crate::tenant::Customer;

#[derive(Clone)]
pub struct App {
    pub outbox: Outbox,
    day: Day,
}

pub fn routes(outbox: Outbox, day: Day) -> Router {
    Router::new()
        .route("/customers/{name}", post(subscribe).get(look_up))
        .route("/customers/{name}/cancel", post(cancel))
        .route("/customers/{name}/pay", post(pay))
        .with_state(App { outbox, day })
}

#[derive(serde::Deserialize)]
struct Wish {
    seats: i32,
    card: String,
}

async fn subscribe(
    State(app): State<App>,
    customer: Customer,
    Json(wish): Json<Wish>,
) -> Result<StatusCode, Failure> {
    let started = Subscription::start(&customer.id, wish.seats, wish.card, app.day)?;
    let mut uow = customer.outbox.begin().await?;
    uow.create(started).await?;
    uow.create(Ledger::open(&customer.id)).await?;
    uow.commit().await?;
    Ok(StatusCode::CREATED)
}

async fn cancel(customer: Customer) -> Result<StatusCode, Failure> {
    customer
        .outbox
        .execute(customer.id, Subscription::cancel)
        .await??;
    Ok(StatusCode::NO_CONTENT)
}

async fn pay(customer: Customer) -> Result<StatusCode, Failure> {
    let paid = customer.outbox.execute(customer.id, Invoice::pay).await?;
    paid.ok_or(Refusal::NothingDue)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn look_up(customer: Customer) -> Result<Json<Value>, Failure> {
    let uow = customer.outbox.begin().await?;
    let subscription = uow.load::<Subscription>(&customer.id).await?;
    let ledger = uow.load::<Ledger>(&customer.id).await?;
    let invoice = match uow.load::<Invoice>(&customer.id).await {
        Err(Error::NotFound { .. }) => None,
        found => Some(found?),
    };
    Ok(Json(
        json!({ "subscription": *subscription, "invoice": invoice.as_deref(), "ledger": *ledger }),
    ))
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Outbox(#[from] Error),
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Outbox(Error::NotFound { .. }) => StatusCode::NOT_FOUND,
            Self::Outbox(Error::Conflict { .. }) => StatusCode::CONFLICT,
            Self::Outbox(Error::Database(error))
                if matches!(error.sql_err(), Some(SqlErr::UniqueConstraintViolation(_))) =>
            {
                return (StatusCode::CONFLICT, "the customer has a subscription").into_response();
            }
            Self::Outbox(error) => {
                tracing::error!("{error}");
                return StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
        };
        (status, self.to_string()).into_response()
    }
}
