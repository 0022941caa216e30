//! The macros of `outbox-core`.
