//! A request that failed, with its cause in words.

use askama::Template;
use axum::http::StatusCode;

use crate::{Error, text};

#[derive(Template)]
#[template(path = "failure.html")]
pub(super) struct Failure {
    pub status: StatusCode,
    pub headline: &'static str,
    reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, headline: &'static str, reason: impl AsRef<str>) -> Self {
        let reason = text::reason(reason.as_ref());
        Self {
            status,
            headline,
            reason,
        }
    }

    pub fn bad_link(reason: impl AsRef<str>) -> Self {
        let headline = "This request cannot be understood.";
        Self::new(StatusCode::BAD_REQUEST, headline, reason)
    }

    pub fn bad_value(name: &str, given: &str, expected: &str) -> Self {
        let given = &given[..given.floor_char_boundary(100)];
        Self::bad_link(format!("`{name}` must be {expected}, and is “{given}”."))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, headline) = match error {
            Error::Setting { .. } => (StatusCode::BAD_REQUEST, "Nothing was changed."),
            Error::KeyBusy => (StatusCode::CONFLICT, "Nothing was changed."),
            _ => (
                StatusCode::SERVICE_UNAVAILABLE,
                "A request to the database failed.",
            ),
        };
        Self::new(status, headline, text::with_causes(&error))
    }
}

impl From<outbox_core::Error> for Failure {
    fn from(error: outbox_core::Error) -> Self {
        Error::from(error).into()
    }
}
