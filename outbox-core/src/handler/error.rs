//! How a handler says that it failed.

use std::fmt;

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
    permanent: bool,
}

impl HandlerError {
    /// A failure that no retry can mend: the message is dead at once, and waits for an operator.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self {
            cause: cause.into(),
            permanent: true,
        }
    }

    /// Whether it was made by [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.permanent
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
            permanent: false,
        }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::with_causes(self.cause()))
    }
}
