//! The frame that the pages share.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

use super::done::Done;
use super::failure::Failure;
use super::link::Link;
use super::show;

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
