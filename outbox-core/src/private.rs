//! What the macros' output and outbox-runtime reach for. None of it is promised.

pub use crate::__register_event as register_event;
pub use crate::contract::registry::{RegisteredEvent, find_events};
pub use inventory;

pub use crate::event::derived::{Decoded, Key, Member, Payload, UpgradeFrom};
pub use crate::event::derived::{decode_set, same_text, upgrade};
pub use serde::Serialize;

/// RabbitMQ's exchange, unless another is named.
pub const DEFAULT_EXCHANGE: &str = "outbox.events";

pub mod text {
    pub use crate::text::*;
}

#[cfg(feature = "orm")]
pub mod store {
    pub use crate::store::*;
}

#[cfg(feature = "orm")]
pub use crate::{
    context::is_reserved_header,
    envelope::Envelope,
    handler::Handler,
    handler::inbox::{Applied, Inbox, NotApplied, Source},
    handler::routes::Route,
    trace::continue_trace,
    wake::{SoleRelay, Waker},
};

#[cfg(feature = "orm")]
pub use crate::{
    aggregate::derived::*,
    handler::derived::*,
    handler::registry::{RegisteredHandler, find_handlers},
};
