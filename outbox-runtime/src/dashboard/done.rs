//! What an action did, which the link back to its page carries.

use super::failure::Failure;
use super::link::{Link, NUMBER};
use super::show;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Retried,
    NoConsumer,
    NoRelay,
    Discarded,
    Gone,
}

const OUTCOMES: [(Outcome, &str); 5] = [
    (Outcome::Retried, "retried"),
    (Outcome::NoConsumer, "no_consumer"),
    (Outcome::NoRelay, "no_relay"),
    (Outcome::Discarded, "discarded"),
    (Outcome::Gone, "gone"),
];

/// An outcome, and how many it came to.
#[derive(Clone, Copy)]
pub(super) struct Done(pub Outcome, pub u64);

impl Done {
    pub fn take_from(link: &mut Link) -> Result<Option<Self>, Failure> {
        let Some(given) = link.text("done") else {
            return Ok(None);
        };
        let known = OUTCOMES.iter().find(|(_, name)| *name == given);
        let (outcome, _) =
            known.ok_or_else(|| Failure::bad_value("done", given, "the outcome of an action"))?;
        let count = link.parsed("count", NUMBER)?.unwrap_or(1);
        *link = link.clone().with("done", "").with("count", "");
        Ok(Some(Self(*outcome, count)))
    }

    pub fn add_to(self, link: Link) -> Link {
        let outcome = if self.1 == 0 { Outcome::Gone } else { self.0 };
        let name = OUTCOMES.iter().find(|(it, _)| *it == outcome);
        let link = link.with("done", name.map_or("", |(_, name)| name));
        match self.1 {
            0 | 1 => link,
            count => link.with("count", count),
        }
    }

    pub fn is_good(&self) -> bool {
        matches!(self.0, Outcome::Retried | Outcome::Discarded)
    }

    pub fn sentence(&self) -> String {
        let due = match self.1 {
            1 => "It is due for another attempt".into(),
            count => format!(
                "{} are due for another attempt",
                show::count(count, "message")
            ),
        };
        match self.0 {
            Outcome::Retried => format!("{due} now."),
            Outcome::NoConsumer => format!(
                "{due}, but no consumer of the group is running. Nothing runs until one starts."
            ),
            Outcome::NoRelay => format!(
                "{due}, but no relay that reaches the broker is running. Nothing is sent until one does."
            ),
            Outcome::Discarded => "It is discarded, and its key goes on.".into(),
            Outcome::Gone => "It is no longer held or parked, so nothing was changed.".into(),
        }
    }
}
