//! How long rows are kept.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::Error;

const DAY: u64 = 24 * 3600;

/// Anything longer is for ever in practice, and out of some databases' range of dates.
const CENTURY: Duration = Duration::from_secs(36_500 * DAY);

/// How long something is kept.
///
/// ```
/// use outbox_runtime::Keep;
///
/// assert_eq!("90 days".parse::<Keep>()?, Keep::days(90));
/// assert_eq!("forever".parse::<Keep>()?, Keep::FOREVER);
/// assert_eq!("36h".parse::<Keep>()?, std::time::Duration::from_secs(36 * 3600).into());
/// # Ok::<(), outbox_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Keep(Duration);

impl Keep {
    /// It is never removed.
    pub const FOREVER: Self = Self(Duration::MAX);

    pub(crate) const INBOX: Self = Self::days(14);

    /// So many times 24 hours.
    pub const fn days(days: u32) -> Self {
        Self(Duration::from_secs(days as u64 * DAY))
    }

    /// The age at which a row goes, if it ever does.
    pub(crate) fn age(self) -> Option<Duration> {
        Some(self.0).filter(|age| *age < CENTURY)
    }
}

impl From<Duration> for Keep {
    fn from(time: Duration) -> Self {
        Self(time).age().map_or(Self::FOREVER, Self)
    }
}

impl From<Keep> for Duration {
    fn from(keep: Keep) -> Self {
        keep.0
    }
}

/// As it can be parsed again, such as `7d` or `forever`.
impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.age() {
            None => f.write_str("forever"),
            Some(age) if age == Duration::from_secs(age.as_secs() / DAY * DAY) => {
                write!(f, "{}d", age.as_secs() / DAY)
            }
            Some(age) => humantime::format_duration(age).fmt(f),
        }
    }
}

impl Serialize for Keep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Keep {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text
            .to_ascii_lowercase()
            .split_whitespace()
            .collect::<String>()
            == "forever"
        {
            return Ok(Self::FOREVER);
        }
        humantime::parse_duration(text.trim())
            .map(Self::from)
            .map_err(|error| {
                let reason = format!("{error}; write it like 7d, 36h, 90 days or forever");
                Error::setting("the time to keep rows", reason)
            })
    }
}

/// What becomes of published events. Both times count from when an event was published.
///
/// ```
/// use outbox_runtime::{Keep, Retention};
///
/// let a_year_of_history = Retention::new().keep_archived(Keep::days(365));
/// let no_archive = Retention::new().keep_published(Keep::days(1)).no_archive();
/// let for_ever = Retention::new().keep_published(Keep::FOREVER).keep_archived(Keep::FOREVER);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Retention {
    pub(super) published: Keep,
    pub(super) archived: Keep,
    pub(super) archive: bool,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            published: Keep::days(7),
            archived: Keep::days(90),
            archive: true,
        }
    }
}

impl Retention {
    /// Events move to the archive after 7 days, and are deleted after 90.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long they stay in `outbox_events`.
    pub fn keep_published(mut self, keep: impl Into<Keep>) -> Self {
        self.published = keep.into();
        self
    }

    /// Sets the age at which they are deleted from `outbox_events_archive`.
    pub fn keep_archived(mut self, keep: impl Into<Keep>) -> Self {
        self.archived = keep.into();
        self
    }

    /// Deletes them where it would have moved them. What the archive holds already stays its time.
    pub fn no_archive(mut self) -> Self {
        self.archive = false;
        self
    }

    /// The relay deletes each event as soon as it is confirmed. That leaves no history to look up,
    /// export or replay, and `Outbox::settle` cannot be trusted.
    pub fn delete_on_publish(self) -> Self {
        self.keep_published(Duration::ZERO).no_archive()
    }

    pub(crate) fn deletes_on_publish(&self) -> bool {
        *self == self.delete_on_publish()
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            published,
            archived,
            ..
        } = self;
        match (published.age(), archived.age()) {
            _ if self.deletes_on_publish() => f.write_str("delete on publish"),
            (None, None) => f.write_str("keep forever"),
            (None, _) => write!(
                f,
                "keep forever, but for {archived} what is archived already"
            ),
            _ if !self.archive => write!(f, "delete after {published}"),
            (_, None) => write!(f, "archive after {published}, and keep forever"),
            _ => write!(
                f,
                "archive after {published}, delete after {}",
                archived.max(published)
            ),
        }
    }
}
