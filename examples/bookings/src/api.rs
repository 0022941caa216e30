//! The routes. Each request that changes something is one unit of work.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use outbox_core::{Error, Outbox};
use sea_orm::EntityTrait;

use crate::booking::{Booking, Refusal};
use crate::show;

pub fn routes(outbox: Outbox) -> Router {
    Router::new()
        .route("/bookings", post(book))
        .route("/bookings/{id}/cancel", post(cancel))
        .route("/shows/{name}", get(look_up))
        .with_state(outbox)
}

#[derive(serde::Deserialize)]
struct Wish {
    show: String,
    seats: i32,
}

async fn book(
    State(outbox): State<Outbox>,
    Json(wish): Json<Wish>,
) -> Result<(StatusCode, Json<Booking>), Failure> {
    let draft = Booking::draft(wish.show, wish.seats)?;
    let mut uow = outbox.begin().await?;
    let booking = uow.create_with(draft, Booking::made).await?;
    uow.commit().await?;
    Ok((StatusCode::CREATED, Json(Booking::clone(&booking))))
}

async fn cancel(State(outbox): State<Outbox>, Path(id): Path<i64>) -> Result<StatusCode, Failure> {
    outbox.execute(id, Booking::cancel).await??;
    Ok(StatusCode::NO_CONTENT)
}

async fn look_up(
    State(outbox): State<Outbox>,
    Path(name): Path<String>,
) -> Result<Json<show::Model>, Failure> {
    let found = show::Entity::find_by_id(&name).one(outbox.db()).await;
    let unbooked = show::Model {
        name,
        seats_taken: 0,
    };
    Ok(Json(found.map_err(Error::from)?.unwrap_or(unbooked)))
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
            Self::Outbox(error) => {
                tracing::error!("{error}");
                return StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
        };
        (status, self.to_string()).into_response()
    }
}
