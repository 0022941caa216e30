//! A transactional outbox for SeaORM: the half that application code touches.

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
pub mod contract;
mod error;
mod event;
mod macros;
mod module_path;

pub use error::{Error, Limited};
pub use event::{
    AggregateId, DecodeError, DomainEvent, EventInfo, Events, Incoming, KeyedEvent, Owner,
    RawEvent, Recorder, topic_for,
};
pub use macros::*;

#[cfg(feature = "orm")]
mod aggregate;
#[cfg(feature = "orm")]
mod context;
#[cfg(feature = "orm")]
mod envelope;
#[cfg(feature = "orm")]
mod handler;
#[cfg(feature = "orm")]
mod metadata;
#[cfg(feature = "orm")]
mod migrations;
#[cfg(feature = "orm")]
mod outbox;
#[cfg(feature = "orm")]
#[doc(hidden)]
mod store;
#[cfg(feature = "orm")]
pub mod testing;
mod text;
#[cfg(feature = "orm")]
mod trace;
#[cfg(feature = "orm")]
mod unit_of_work;
#[cfg(feature = "orm")]
mod wake;

#[cfg(feature = "orm")]
pub use {
    aggregate::{Aggregate, CommandOutput, IdOf, Loaded, ModelOf, Tracked},
    handler::{EventHandler, HandlerError, Handlers, State, StateType, States},
    metadata::Metadata,
    migrations::Migrations,
    outbox::Outbox,
    unit_of_work::{UnitOfWork, UnknownCommit},
};
