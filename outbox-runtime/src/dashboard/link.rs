//! A page's address, which is only a query, and the links between the pages of a list.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use url::form_urlencoded;
use uuid::Uuid;

use super::failure::Failure;

/// What a value must be, for [`Link::parsed`].
pub(super) const EVENT_ID: &str = "an event id, which is a UUID";
pub(super) const NUMBER: &str = "a whole number";

/// How many earlier pages a link remembers.
const PAGES_BACK: usize = 20;

/// The names and values of a query or a form. Its text begins with `?`, so it never leads to another site.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Link(BTreeMap<String, String>);

impl Link {
    pub fn parse(query: &[u8]) -> Result<Self, Failure> {
        let mut values = BTreeMap::new();
        for (name, value) in form_urlencoded::parse(query) {
            if values.insert(name.to_string(), value.into()).is_some() {
                return Err(Failure::bad_link(format!("It gives `{name}` twice.")));
            }
        }
        Ok(Self(values))
    }

    pub fn event(id: Uuid) -> Self {
        Self::default().with("event", id)
    }

    pub fn key(aggregate_type: &str, aggregate_id: &str) -> Self {
        let link = Self::default().with("aggregate_type", aggregate_type);
        link.with("aggregate_id", aggregate_id)
    }

    pub fn correlation(id: &str) -> Self {
        Self::default().with("correlation", id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A form sends the fields that were left empty, so those count as missing.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|text| !text.is_empty())
    }

    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, Failure> {
        let parse = |text: &String| {
            let parsed = text.trim().parse();
            parsed.map_err(|_| Failure::bad_value(name, text, expected))
        };
        self.0.get(name).map(parse).transpose()
    }

    /// The place after which this page of a list begins.
    pub fn after<T: FromStr>(&self) -> Result<Option<T>, Failure> {
        self.parsed("after", "a place in the list")
    }

    /// An empty value removes the name.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        match value.to_string() {
            value if value.is_empty() => self.0.remove(name),
            value => self.0.insert(name.into(), value),
        };
        self
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub fn first_page(&self) -> Self {
        self.clone().with("after", "").with("back", "")
    }

    /// A list can only be read forwards, so `back` carries the places of the pages before this one.
    pub fn pager(&self, next: Option<impl ToString>) -> Vec<(&'static str, Self)> {
        let back = self.text("back").into_iter().flat_map(|all| all.split(','));
        let mut places = Vec::from_iter(back.chain(self.text("after")));
        places.drain(..places.len().saturating_sub(PAGES_BACK));
        let at = |after: &str, back: &[&str]| {
            self.clone()
                .with("after", after)
                .with("back", back.join(","))
        };
        let mut links = Vec::new();
        if !places.is_empty() {
            links.push(("First", self.first_page()));
        }
        if let [earlier @ .., previous, _] = &places[..] {
            links.push(("Previous", at(previous, earlier)));
        }
        links.extend(next.map(|next| ("Next", at(&next.to_string(), &places))));
        links
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut query = form_urlencoded::Serializer::new(String::new());
        write!(f, "?{}", query.extend_pairs(&self.0).finish())
    }
}
