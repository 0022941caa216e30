//! What the macros' output and outbox-runtime reach for. None of it is promised.

pub use crate::__register_event as register_event;
pub use crate::contract::registry::RegisteredEvent;
pub use inventory;
