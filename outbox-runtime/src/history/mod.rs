//! The events that the outbox has stored: looking them up, and exporting them.

mod export;
mod filter;
pub(crate) mod mark;
mod query;
mod record;
mod walk;

pub use export::{Export, ExportProgress};
pub use filter::{EventFilter, EventPage};
pub(crate) use filter::{cut_page, page_size};
pub(crate) use query::HistoryQuery;
pub(crate) use record::exactly;
pub use record::{Discard, EventRecord, Position};
pub(crate) use walk::EventKind;

/// The most bytes that a relay sends by default, and so the most that are read of an unsent event.
pub(crate) const PAYLOAD_LIMIT: usize = 16 << 20;

/// The most bytes in a line of an export.
pub(crate) const LINE_LIMIT: u64 = 64 << 20;

/// What a payload may take of that.
const IN_A_LINE: u64 = LINE_LIMIT - (1 << 20);
