//! What pages are made of: sections of rows, and tables.

use std::fmt;

use askama::Template;
use uuid::Uuid;

use super::link::Link;
use super::show;
use super::target::Target;

/// A colour with a meaning. Its text is a class of the style sheet.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tone {
    #[default]
    Plain,
    Good,
    Warn,
    Bad,
}

impl fmt::Display for Tone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        })
    }
}

/// Text, which may be a link or a badge.
#[derive(Clone, Default, Template)]
#[template(path = "label.html")]
pub(super) struct Label {
    pub text: String,
    link: Option<Link>,
    badge: Option<Tone>,
}

impl Label {
    pub fn plain(text: impl ToString) -> Self {
        Self {
            text: text.to_string(),
            ..Self::default()
        }
    }

    pub fn link(text: impl ToString, link: Link) -> Self {
        Self {
            link: Some(link),
            ..Self::plain(text)
        }
    }

    pub fn badge(text: impl ToString, tone: Tone) -> Self {
        Self {
            badge: Some(tone),
            ..Self::plain(text)
        }
    }

    pub fn event(event_type: &str, id: Uuid) -> Self {
        let name = if event_type.is_empty() {
            "A message of no type"
        } else {
            event_type
        };
        Self::link(name, Link::event(id))
    }

    pub fn key(aggregate_type: &str, aggregate_id: &str) -> Self {
        match aggregate_id {
            "" => Self::plain("no key"),
            _ => Self::link(
                format!("{aggregate_type} {aggregate_id}"),
                Link::key(aggregate_type, aggregate_id),
            ),
        }
    }
}

/// A button that posts these fields.
pub(super) struct Button {
    pub name: String,
    pub fields: Link,
}

/// One state of an event, with its reason and what can be done about it.
#[derive(Default)]
pub(super) struct Note {
    pub state: Label,
    pub text: String,
    pub error: Option<String>,
    pub retry: Option<Button>,
    pub discard: Option<Target>,
}

impl Note {
    pub fn new(state: impl ToString, tone: Tone, text: impl Into<String>) -> Self {
        Self {
            state: Label::badge(state, tone),
            text: text.into(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Row {
    /// The same in each update of the page, and unique in its section.
    pub id: String,
    pub title: Label,
    pub subject: Label,
    pub facts: String,
    pub notes: Vec<Note>,
    pub payload: Option<String>,
}

#[derive(Default, Template)]
#[template(path = "section.html")]
pub(super) struct Section {
    pub id: String,
    pub title: String,
    pub hint: String,
    pub rows: Vec<Row>,
    /// Stands in for the rows if there are none.
    pub empty: &'static str,
    pub links: Vec<(&'static str, Link)>,
    /// The page that it is on, to which its actions return.
    pub here: Link,
}

impl Section {
    pub fn new(id: &str, title: &str, hint: &str, here: &Link) -> Self {
        Self {
            id: id.into(),
            title: title.into(),
            hint: hint.into(),
            empty: "None.",
            here: here.clone(),
            ..Self::default()
        }
    }

    fn question(&self, target: &Target) -> Link {
        target.link().with("from", &self.here)
    }
}

#[derive(Template)]
#[template(path = "table.html")]
pub(super) struct Table {
    titles: &'static [&'static str],
    rows: Vec<Vec<Label>>,
    empty: &'static str,
}

impl Table {
    pub fn new<const N: usize>(
        titles: &'static [&'static str; N],
        rows: impl IntoIterator<Item = [Label; N]>,
        empty: &'static str,
    ) -> Self {
        Self {
            titles,
            rows: rows.into_iter().map(Vec::from).collect(),
            empty,
        }
    }
}
