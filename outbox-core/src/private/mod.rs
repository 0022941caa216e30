//! What the macros' output and outbox-runtime need. None of it is promised.

mod macros;
pub mod runtime;

pub use macros::*;
