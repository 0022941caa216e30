//! What the macros' output and outbox-runtime reach for. None of it is promised.

pub use crate::__register_event as register_event;
pub use crate::contract::registry::{RegisteredEvent, find_events};
pub use inventory;

pub use crate::event::derived::{Decoded, Key, Member, Payload, UpgradeFrom};
pub use crate::event::derived::{decode_set, same_text, upgrade};
pub use serde::Serialize;

#[cfg(feature = "orm")]
pub use crate::{
    context::is_reserved_header,
    handler::inbox::{Applied, Inbox, NotApplied},
    handler::routes::Routes,
    handler::{Handler, Prepared},
    metadata::Envelope,
    trace::continue_trace,
    wake::{SoleRelay, Waker},
};

#[cfg(feature = "orm")]
pub use crate::{
    aggregate::derived::*,
    handler::derived::*,
    handler::registry::{RegisteredHandler, find_handlers},
};
