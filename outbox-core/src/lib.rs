//! A transactional outbox for SeaORM: the half that application code touches.

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;
pub mod contract;
mod error;
mod event;
mod macros;
mod module_path;
#[cfg(feature = "sql")]
mod plain_sql;
mod text;

pub use error::{Error, Limited};
pub use event::{
    AggregateId, DecodeError, DomainEvent, EventInfo, Events, Incoming, KeyedEvent, Owner,
    RawEvent, Recorder, topic_for,
};
pub use macros::*;
#[cfg(feature = "sql")]
pub use plain_sql::{EventInsert, InsertStatement, SqlDialect};

#[cfg(feature = "orm")]
#[doc(hidden)]
mod db;
#[cfg(feature = "orm")]
mod handler;
#[cfg(feature = "orm")]
#[doc(hidden)]
mod history;
#[cfg(feature = "orm")]
mod inbox;
#[cfg(feature = "orm")]
mod message;
#[cfg(feature = "orm")]
mod schema;
#[cfg(feature = "orm")]
pub mod testing;
#[cfg(feature = "orm")]
mod write;

#[cfg(feature = "orm")]
pub use {
    error::UnknownCommit,
    event::schedule::{Schedule, Unschedule, When},
    handler::{
        Around, Batch, EventHandler, HandlerError, Handlers, Next, State, StateType, States,
    },
    message::Metadata,
    schema::{MappedRow, Mapping, MovePreview, Moved},
    write::aggregate::{
        Aggregate, AnyAggregate, AnyLoaded, CommandOutput, IdOf, Loaded, ModelOf, Tracked,
    },
    write::{Migrations, Outbox, UnitOfWork},
};
