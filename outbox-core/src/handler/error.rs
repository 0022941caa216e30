//! How a handler says that it failed.

use std::fmt;
use std::time::Duration;

use crate::error::BoxError;

/// A handler's failure. `?` makes one from any error, and the event is then retried.
///
/// ```
/// use outbox_core::HandlerError;
///
/// fn quantity(text: &str) -> Result<u32, HandlerError> {
///     text.parse().map_err(HandlerError::permanent)
/// }
///
/// assert!(quantity("many").is_err_and(|error| error.is_permanent()));
/// ```
// It is not a `std::error::Error`, or it could not be made from every one of them.
#[derive(Debug)]
pub struct HandlerError {
    cause: BoxError,
    retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Retry {
    WithBackoff,
    After(Duration),
    Never,
}

impl HandlerError {
    /// A failure that no retry can mend: the message is dead at once, and waits for an operator.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self {
            cause: cause.into(),
            retry: Retry::Never,
        }
    }

    /// Asks for the event again after this wait, as a rate limit does. It uses no attempt, and its key waits.
    ///
    /// The wait is at least 100 ms and at most a day. Once a message has been parked for a day, or for the
    /// consumer's `retry_after_limit`, each further request does use an attempt.
    ///
    /// ```
    /// # use {outbox_core::HandlerError, std::time::Duration};
    /// let error = HandlerError::retry_after(Duration::from_secs(30), "429");
    /// assert_eq!(error.retry_delay(), Some(Duration::from_secs(30)));
    /// ```
    pub fn retry_after(wait: Duration, cause: impl Into<BoxError>) -> Self {
        Self {
            cause: cause.into(),
            retry: Retry::After(wait),
        }
    }

    /// The wait, if it was made by [`retry_after`](Self::retry_after).
    pub fn retry_delay(&self) -> Option<Duration> {
        match self.retry {
            Retry::After(wait) => Some(wait),
            Retry::WithBackoff | Retry::Never => None,
        }
    }

    /// Whether it was made by [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.retry == Retry::Never
    }

    /// The error inside.
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl<E: Into<BoxError>> From<E> for HandlerError {
    fn from(cause: E) -> Self {
        Self {
            cause: cause.into(),
            retry: Retry::WithBackoff,
        }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::with_causes(self.cause()))
    }
}
