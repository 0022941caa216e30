//! A transactional outbox for SeaORM: the half that application code touches.

mod error;
mod event;

pub use error::{Error, Limited};
pub use event::{
    AggregateId, DecodeError, DomainEvent, EventInfo, Events, Incoming, KeyedEvent, Owner,
    RawEvent, Recorder, topic_for,
};
