//! Our tables as a whole: checking their format, migrating them, and adopting or moving in a hand-made one.

mod adoption;
#[doc(hidden)]
mod format;
mod indexes;
mod migrate;
mod moving;
mod other_tables;

#[cfg(feature = "migrator")]
pub(crate) use format::REVISION;
pub(crate) use format::needs_format_2;
pub use format::{Format, Schema, check_version};
pub(crate) use format::{PayloadColumn, check_in_transaction};
pub(crate) use migrate::Plan;
pub use moving::{MappedRow, Mapping, MovePreview, Moved};
