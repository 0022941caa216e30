//! A transactional outbox for SeaORM: the half that application code touches.

pub mod contract;
mod error;
mod event;
mod macros;
#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use error::{Error, Limited};
pub use event::{
    AggregateId, DecodeError, DomainEvent, EventInfo, Events, Incoming, KeyedEvent, Owner,
    RawEvent, Recorder, topic_for,
};
pub use macros::*;
