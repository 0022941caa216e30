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
