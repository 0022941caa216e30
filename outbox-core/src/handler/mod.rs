//! Handlers: what a consumer runs for an event, inside the transaction that records it as done.

mod around;
mod batch;
pub(crate) mod derived;
mod erased;
mod error;
pub(crate) mod registry;
mod set;
mod state;

pub use around::{Around, Middleware, Next};
pub use batch::Batch;
pub use erased::{Decoded, Handler};
pub use error::HandlerError;
pub use set::Handlers;
pub use state::{State, StateType, States};

use crate::{Incoming, Metadata, UnitOfWork};

/// How a handler is run: the options of `#[event_handler]`, which checks them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The most events in one call, if it takes a batch.
    pub batch: Option<usize>,
    /// Its transaction begins at its first statement, or at the commit.
    pub is_late: bool,
    /// The most calls at once, if it has a number of its own.
    pub concurrency: Option<usize>,
}

/// Applies an event to this service's database. Usually implemented by `#[event_handler]`.
///
/// ```
/// use outbox_core::{EventHandler, HandlerError, Handlers, Metadata, States, UnitOfWork};
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent)]
/// # struct OrderCreated { total_cents: i64 }
///
/// struct Audit;
///
/// impl EventHandler for Audit {
///     type Event = OrderCreated;
///
///     fn name(&self) -> &str {
///         "audit"
///     }
///
///     async fn handle(
///         &self,
///         event: OrderCreated,
///         _uow: &mut UnitOfWork,
///         meta: &Metadata,
///         _states: &States,
///     ) -> Result<(), HandlerError> {
///         println!("order {} costs {}", meta.aggregate_id(), event.total_cents);
///         Ok(())
///     }
/// }
///
/// let handlers = Handlers::new().with(Audit);
/// ```
pub trait EventHandler: Send + Sync + 'static {
    /// The event, or set of events, that it takes.
    type Event: Incoming;

    /// Its identity in the inbox. A handler that takes the place of another under a new name skips
    /// what that one has applied.
    fn name(&self) -> &str;

    /// The state that it reads, so that a missing one stops the consumer from starting.
    fn needs(&self) -> Vec<StateType> {
        Vec::new()
    }

    #[doc(hidden)]
    fn settings(&self) -> Settings {
        Settings::default()
    }

    /// Applies one event. The unit of work already holds the inbox row, and commits on `Ok`.
    fn handle(
        &self,
        event: Self::Event,
        uow: &mut UnitOfWork,
        meta: &Metadata,
        states: &States,
    ) -> impl Future<Output = Result<(), HandlerError>> + Send;
}
