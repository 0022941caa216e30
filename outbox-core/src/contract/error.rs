//! What can stop schemas from being written or compared.

use std::io;
use std::path::{Path, PathBuf};

use crate::text::printable;

/// Why schemas could not be written or compared. A breaking change is a finding, not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ContractError {
    /// There are no events where some were expected.
    #[error(
        "{place} holds no event: name the crate or module that defines them, not one that re-exports them"
    )]
    #[non_exhaustive]
    NoEvents {
        /// Where they were looked for.
        place: String,
    },

    /// Two types claim one topic or one name, at the same version.
    #[error(
        "{first} and {second} are both {name} version {version}: give one another `name`, `topic` or `version`"
    )]
    #[non_exhaustive]
    Duplicate {
        /// The topic or the name that they share.
        name: String,
        /// The version that they share.
        version: u32,
        /// One of the events.
        first: String,
        /// The other.
        second: String,
    },

    /// A name cannot be used.
    #[error(transparent)]
    Invalid(#[from] crate::Error),

    /// A file or folder could not be read or written.
    #[error("cannot {action} {}: {source}", shown(path))]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },

    /// A `.json` file in a folder of schemas is not an event's schema.
    #[error(
        "{} is not an event's schema: {}",
        shown(path),
        crate::text::reason(reason)
    )]
    #[non_exhaustive]
    NotASchema {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// The folder of old schemas holds none, so any change would pass.
    #[error(
        "{} holds no file named <topic>.v<N>.json, so there is nothing to check against",
        shown(path)
    )]
    #[non_exhaustive]
    NoSchemas {
        /// The folder.
        path: PathBuf,
    },
}

impl ContractError {
    pub(super) fn not_a_schema(path: &Path, reason: impl Into<String>) -> Self {
        Self::NotASchema {
            path: path.to_owned(),
            reason: reason.into(),
        }
    }

    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.to_owned(),
            source,
        }
    }
}

pub(super) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
