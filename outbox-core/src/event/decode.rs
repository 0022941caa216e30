//! From a payload as it arrived to the type that a handler takes.

use std::cmp::Ordering;

use super::DomainEvent;

/// An event as it arrived: its names, its version and its bytes.
#[derive(Clone, Copy, Debug)]
pub struct RawEvent<'a> {
    pub(crate) aggregate_type: &'a str,
    pub(crate) event_type: &'a str,
    pub(crate) version: u32,
    pub(crate) payload: &'a [u8],
}

impl RawEvent<'_> {
    /// The version that the producer wrote.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The bytes that the producer wrote.
    pub fn payload(&self) -> &[u8] {
        self.payload
    }

    /// Reads the payload as `E`, through upgrades if it is older.
    pub fn read<E: DomainEvent>(&self) -> Result<E, DecodeError> {
        match self.version.cmp(&E::VERSION) {
            Ordering::Less => E::upgrade(self),
            Ordering::Equal => serde_json::from_slice(self.payload)
                .map_err(|error| DecodeError::malformed::<E>(error.to_string())),
            Ordering::Greater => Err(DecodeError::TooNew {
                event_type: E::EVENT_TYPE,
                found: self.version,
                known: E::VERSION,
            }),
        }
    }
}

/// Why a payload could not become an event.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The producer is ahead of this program.
    #[error(
        "{event_type} version {found} is newer than version {known}, which this program knows: deploy one that knows it"
    )]
    #[non_exhaustive]
    TooNew {
        /// The event type.
        event_type: &'static str,
        /// The version that arrived.
        found: u32,
        /// The newest version that this program knows.
        known: u32,
    },
    /// The version is older than any that this program can upgrade.
    #[error("{event_type} version {found} has no upgrade to version {known}")]
    #[non_exhaustive]
    NoUpgrade {
        /// The event type.
        event_type: &'static str,
        /// The version that arrived.
        found: u32,
        /// The oldest version that this program knows.
        known: u32,
    },
    /// The payload is not what its type and version say.
    #[error("the payload is not a valid {event_type} version {version}: {reason}")]
    #[non_exhaustive]
    Malformed {
        /// The event type.
        event_type: &'static str,
        /// The version that it was read as.
        version: u32,
        /// What is wrong with it.
        reason: String,
    },
}

impl DecodeError {
    /// The payload could not be made into an `E`, for this reason.
    pub fn malformed<E: DomainEvent>(reason: impl Into<String>) -> Self {
        Self::Malformed {
            event_type: E::EVENT_TYPE,
            version: E::VERSION,
            reason: reason.into(),
        }
    }

    /// There is no way from this older version to an `E`.
    pub fn no_upgrade<E: DomainEvent>(old: &RawEvent<'_>) -> Self {
        Self::NoUpgrade {
            event_type: E::EVENT_TYPE,
            found: old.version,
            known: E::VERSION,
        }
    }
}
