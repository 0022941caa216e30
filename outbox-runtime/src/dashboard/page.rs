//! What the pages share: the frame around them, and failing.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

use super::actions::Done;
use super::link::Link;
use super::show;
use crate::{Error, text};

/// The pages that the header links to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Overview,
    Parked,
    Held,
    Scheduled,
    Discards,
    Groups,
}

impl Tab {
    const ALL: [Self; 6] = [
        Self::Overview,
        Self::Parked,
        Self::Held,
        Self::Scheduled,
        Self::Discards,
        Self::Groups,
    ];

    pub fn named(name: &str) -> Result<Self, Failure> {
        let is_it = |tab: &Self| tab.title().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(is_it).ok_or_else(|| {
            let names = Self::ALL.map(|tab| tab.title().to_lowercase());
            Failure::bad_value("page", name, &format!("one of {}", names.join(", ")))
        })
    }

    fn title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Parked => "Parked",
            Self::Held => "Held",
            Self::Scheduled => "Scheduled",
            Self::Discards => "Discards",
            Self::Groups => "Groups",
        }
    }

    pub fn link(self) -> Link {
        match self {
            Self::Overview => Link::default(),
            _ => Link::default().with("page", self.title().to_lowercase()),
        }
    }
}

/// A page without its frame.
pub(super) struct Page {
    /// Goes before the service's name in the window's title.
    pub title: String,
    pub tab: Option<Tab>,
    pub status: StatusCode,
    /// Whether it keeps itself current.
    pub is_live: bool,
    html: askama::Result<String>,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    page: &'a Page,
    html: &'a str,
    service: &'a str,
    searched: &'a str,
    done: Option<Done>,
}

impl Page {
    pub fn new(title: &str, body: &impl Template) -> Self {
        Self {
            title: format!("{title} · "),
            tab: None,
            status: StatusCode::OK,
            is_live: true,
            html: body.render(),
        }
    }

    pub fn of_tab(tab: Tab, body: &impl Template) -> Self {
        Self {
            tab: Some(tab),
            ..Self::new(tab.title(), body)
        }
    }

    fn is_of(&self, tab: Tab) -> bool {
        self.tab == Some(tab)
    }

    pub fn respond(&self, service: &str, link: &Link, done: Option<Done>) -> Response {
        let framed = self
            .html
            .as_ref()
            .map_err(ToString::to_string)
            .and_then(|html| {
                let searched = link.text("q").unwrap_or_default();
                let frame = Frame {
                    page: self,
                    html,
                    service,
                    searched,
                    done,
                };
                frame.render().map_err(|error| error.to_string())
            });
        match framed {
            Ok(html) => (self.status, Html(html)).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
        }
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
pub(super) struct Failure {
    status: StatusCode,
    headline: &'static str,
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

impl From<Failure> for Page {
    fn from(failure: Failure) -> Self {
        Self {
            status: failure.status,
            is_live: false,
            ..Self::new(failure.headline.trim_end_matches('.'), &failure)
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        Page::from(self).respond("", &Link::default(), None)
    }
}
