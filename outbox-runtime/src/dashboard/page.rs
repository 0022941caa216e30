//! What the pages share: rendering, failing, and the forms in which values are shown.

use std::time::Duration;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use chrono::{DateTime, Utc};

use crate::{Error, text};

/// The most bytes of a payload that a page shows.
const PAYLOAD_SHOWN: usize = 64 << 10;

pub(super) fn render(page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => Html(html).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
pub(super) struct Failure {
    status: StatusCode,
    reason: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Setting { .. } => StatusCode::BAD_REQUEST,
            Error::KeyBusy => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self {
            status,
            reason: text::reason_of(&error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, render(&self)).into_response()
    }
}

/// In its largest unit, such as `3 min`.
pub(super) fn span(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub(super) fn since(time: &DateTime<Utc>) -> String {
    span((Utc::now() - time).to_std().unwrap_or_default())
}

pub(super) fn payload(bytes: &[u8]) -> String {
    let (shown, rest) = bytes.split_at(bytes.len().min(PAYLOAD_SHOWN));
    let lines: Vec<_> = String::from_utf8_lossy(shown)
        .lines()
        .map(text::printable)
        .collect();
    match rest.len() {
        0 => lines.join("\n"),
        more => format!("{}… ({more} more bytes)", lines.join("\n")),
    }
}

/// A link to a key's history.
pub(super) fn history_of(aggregate_type: &str, aggregate_id: &str) -> String {
    let mut query = url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 1);
    query
        .append_pair("aggregate_type", aggregate_type)
        .append_pair("aggregate_id", aggregate_id)
        .finish()
}
