//! One aggregate's events, with their payloads.

use askama::Template;
use axum::response::Response;

use super::page::{self, Failure};
use crate::text::printable;
use crate::{Admin, EventFilter, EventPage, Position};

#[derive(Template)]
#[template(path = "history.html")]
struct History {
    aggregate_type: String,
    aggregate_id: String,
    found: EventPage,
}

pub(super) async fn show(
    admin: &Admin,
    aggregate_type: String,
    aggregate_id: String,
    after: Option<Position>,
) -> Result<Response, Failure> {
    let mut filter = EventFilter::new()
        .aggregate_id(&aggregate_id)
        .newest_first()
        .limit(25);
    if !aggregate_type.is_empty() {
        filter = filter.aggregate_type(&aggregate_type);
    }
    let found = admin
        .events(&after.into_iter().fold(filter, EventFilter::after))
        .await?;
    Ok(page::render(&History {
        aggregate_type,
        aggregate_id,
        found,
    }))
}
