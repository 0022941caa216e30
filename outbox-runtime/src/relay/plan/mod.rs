//! The relay's decisions: what to read, what to send, and what to store. Nothing here touches a
//! database, a broker or a clock, so all of it is tested with plain values.

mod hold;
mod outcomes;
mod partition;
pub(super) mod releases;
mod schedule;
mod topics;
mod window;

pub(crate) use hold::Hold;
pub use hold::HoldCause;
pub(crate) use outcomes::{Body, OutcomeTracker, Outcomes, PARTLY_REFUSED_FACTOR};
pub(crate) use partition::{Partition, Partitions};
pub(crate) use schedule::{Peek, Schedule, Step, Wants};
pub(crate) use topics::{Pattern, Topics};
pub(crate) use window::{Admission, Item, KeyScan, Limits, Line, Size, Window};
