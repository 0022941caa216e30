//! Whether consumers and stored events survive a change of schemas.
//!
//! Each schema is judged twice: as what its producer writes, against what the other one's consumer
//! reads. Whatever cannot be shown to be safe is reported.

mod compare;
mod document;
mod finding;
mod limits;
mod object;
mod pairing;
mod probe;
mod report;
mod sample;
mod shape;

use std::path::Path;

pub(super) use document::{Document, Schemas};
pub use finding::{Change, Finding};
pub(super) use probe::add_demands;
pub use report::Report;

use super::ContractError;

/// Compares the schemas that were released with those about to be, as `outbox schema check` does.
///
/// ```no_run
/// let report = outbox_core::contract::check("schemas/released", "target/schemas")?;
/// assert!(report.is_compatible(), "{report}");
/// # Ok::<(), outbox_core::contract::ContractError>(())
/// ```
///
/// # Errors
///
/// A folder cannot be read, a `.json` file in it is not an event's schema, or `old_dir` holds no schema.
pub fn check(
    old_dir: impl AsRef<Path>,
    new_dir: impl AsRef<Path>,
) -> Result<Report, ContractError> {
    let old = Schemas::read(old_dir.as_ref())?;
    if old.documents.is_empty() {
        let path = old_dir.as_ref().to_owned();
        return Err(ContractError::NoSchemas { path });
    }
    Ok(Report::of(&old, &Schemas::read(new_dir.as_ref())?))
}
