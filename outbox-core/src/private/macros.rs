//! What generated code calls.

pub use inventory;
pub use serde::Serialize;

pub use crate::contract::catalog::find_events;
pub use crate::contract::registry::RegisteredEvent;
pub use crate::event::derived::{
    Decoded, Key, Member, Payload, UpgradeFrom, decode_set, same_text, upgrade,
};
pub use crate::{__find_in as find_in, __register_event as register_event};
#[cfg(feature = "orm")]
pub use crate::{
    handler::derived::*,
    handler::registry::{RegisteredHandler, find_handlers},
    write::aggregate::derived::*,
};
