//! One breaking change: where it is, whom it breaks, and what to do.

use std::fmt;

use crate::contract::folder::SchemaId;
use crate::text::printable;

/// Which version writes an event, and which reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// A consumer that is not deployed yet reads a new event.
    NewToOld,
    /// A new consumer reads an event that was stored or queued before the deploy.
    OldToNew,
}

impl Direction {
    pub fn writer_and_reader<T>(self, old: T, new: T) -> (T, T) {
        match self {
            Self::NewToOld => (new, old),
            Self::OldToNew => (old, new),
        }
    }

    pub fn old_and_new<T>(self, writer: T, reader: T) -> (T, T) {
        self.writer_and_reader(writer, reader)
    }
}

/// A [`Change`] with its particulars.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Difference {
    EventRemoved,
    EventRenamed { old: String, new: String },
    FieldRemoved,
    FieldRequired,
    FieldLeftOut,
    FieldRefused,
    TypeChanged { old: String, new: String },
    VariantAdded(String),
    VariantRemoved(String),
    BoundChanged(String),
    Unjudged(String),
    TooComplex,
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The schema is gone, and no later version takes its place.
    EventRemoved,
    /// The topic is the same, but the event's or the aggregate's name is not.
    EventRenamed,
    /// A field was removed or renamed.
    FieldRemoved,
    /// A field is required, and stored events may lack it.
    FieldRequired,
    /// A field may be left out, and old consumers require it.
    FieldLeftOut,
    /// One side writes a field that the other refuses, as under `deny_unknown_fields`.
    FieldRefused,
    /// A value has another type or format.
    TypeChanged,
    /// An enum has a new variant.
    VariantAdded,
    /// A variant was removed or renamed.
    VariantRemoved,
    /// A bound such as `maximum` or `minItems` moved.
    BoundChanged,
    /// Something changed, and the check cannot tell whether that is safe.
    Unjudged,
}

/// A change that breaks old consumers or stored events, or that may.
#[derive(Clone, Debug)]
pub struct Finding {
    pub(super) schema: SchemaId,
    pub(super) path: String,
    pub(super) difference: Difference,
    pub(super) breaks_old_consumers: bool,
    pub(super) breaks_stored_events: bool,
}

impl Finding {
    /// The event's topic.
    pub fn topic(&self) -> &str {
        &self.schema.topic
    }

    /// The event's version.
    pub fn version(&self) -> u32 {
        self.schema.version
    }

    /// The place in the payload, such as `$.lines[*].sku`. The whole event is `$`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What changed there.
    pub fn change(&self) -> Change {
        match self.difference {
            Difference::EventRemoved => Change::EventRemoved,
            Difference::EventRenamed { .. } => Change::EventRenamed,
            Difference::FieldRemoved => Change::FieldRemoved,
            Difference::FieldRequired => Change::FieldRequired,
            Difference::FieldLeftOut => Change::FieldLeftOut,
            Difference::FieldRefused => Change::FieldRefused,
            Difference::TypeChanged { .. } => Change::TypeChanged,
            Difference::VariantAdded(_) => Change::VariantAdded,
            Difference::VariantRemoved(_) => Change::VariantRemoved,
            Difference::BoundChanged(_) => Change::BoundChanged,
            Difference::Unjudged(_) | Difference::TooComplex => Change::Unjudged,
        }
    }

    /// Whether a consumer that is built on the old schema is harmed by new events.
    pub fn breaks_old_consumers(&self) -> bool {
        self.breaks_old_consumers
    }

    /// Whether a consumer that is built on the new schema cannot read events written before.
    pub fn breaks_stored_events(&self) -> bool {
        self.breaks_stored_events
    }

    /// What to do about it.
    pub fn remedy(&self) -> String {
        let instead = match self.difference {
            Difference::EventRemoved => {
                return "keep the event; once nobody sends or handles it, delete its old schema"
                    .into();
            }
            Difference::EventRenamed { .. } => {
                return "keep the names with `#[event(aggregate = .., name = ..)]`: handlers match on them".into();
            }
            Difference::FieldRemoved => {
                "keep the field, with `#[serde(rename = ..)]` if it has a new name"
            }
            Difference::FieldRequired => "make it an `Option` or give it `#[serde(default)]`",
            Difference::FieldLeftOut => "always write it",
            Difference::FieldRefused => "release the event without `deny_unknown_fields` first",
            Difference::TypeChanged { .. } => {
                "keep the type and add an optional field for the new one"
            }
            Difference::VariantAdded(_) => "say it in a new optional field or a new event",
            Difference::VariantRemoved(_) => {
                "keep the variant, with `#[serde(rename = ..)]` if it has a new name"
            }
            Difference::BoundChanged(_) => "keep the bound",
            Difference::Unjudged(_) | Difference::TooComplex => {
                "if you know it to be safe, make the same change in the old schema"
            }
        };
        let next = u64::from(self.schema.version) + 1;
        format!("{instead}, or make this version {next} with an upgrade")
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EventRemoved => write!(f, "the event was removed"),
            Self::EventRenamed { old, new } => write!(f, "the name changed from {old} to {new}"),
            Self::FieldRemoved => write!(f, "the field was removed or renamed"),
            Self::FieldRequired => write!(f, "the field is newly required"),
            Self::FieldLeftOut => write!(f, "the field was required, and may now be left out"),
            Self::FieldRefused => write!(
                f,
                "the field is unknown to a reader that refuses unknown fields"
            ),
            Self::TypeChanged { old, new } => write!(f, "the type changed from {old} to {new}"),
            Self::VariantAdded(name) => write!(f, "the enum has a new variant {name}"),
            Self::VariantRemoved(name) => {
                write!(f, "the enum variant {name} was removed or renamed")
            }
            Self::BoundChanged(keyword) => write!(f, "`{keyword}` changed"),
            Self::Unjudged(keyword) => {
                write!(f, "`{keyword}` changed, which the check cannot judge")
            }
            Self::TooComplex => write!(
                f,
                "the schema changed, and is too complex for the check to judge"
            ),
        }
    }
}

/// Three lines: what changed and where, whom it breaks, and the remedy.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = format!("{} at {}: {}", self.schema, self.path, self.difference);
        let breaks = match self.change() {
            Change::Unjudged => "may break",
            _ => "breaks",
        };
        let whom = match (self.breaks_old_consumers, self.breaks_stored_events) {
            (true, false) => "old consumers reading new events",
            (false, true) => "new consumers reading stored events",
            _ => "old consumers reading new events, and new consumers reading stored events",
        };
        write!(
            f,
            "{}\n  {breaks}: {whom}\n  remedy: {}",
            printable(&what),
            self.remedy()
        )
    }
}
