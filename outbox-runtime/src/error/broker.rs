//! A broker's failure, without the client library's types.

/// The broker cannot be reached, or refuses what it was asked. The text never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BrokerError {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Outage,
    /// The link is up, and the broker will go on by itself.
    Busy,
    Refusal,
}

impl BrokerError {
    /// Whether waiting may mend it. A wrong password, address form or certificate is no outage.
    pub fn is_outage(&self) -> bool {
        self.kind != Kind::Refusal
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.kind == Kind::Busy
    }

    fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub(crate) fn outage(message: impl Into<String>) -> Self {
        Self::new(Kind::Outage, message)
    }

    pub(crate) fn busy(message: impl Into<String>) -> Self {
        Self::new(Kind::Busy, message)
    }

    pub(crate) fn refusal(message: impl Into<String>) -> Self {
        Self::new(Kind::Refusal, message)
    }
}
