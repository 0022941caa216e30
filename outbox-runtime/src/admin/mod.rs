//! What an operator can look up and repair.

mod parked;

use outbox_core::Outbox;

pub use parked::{ParkedContent, ParkedFilter, ParkedId, ParkedMessage, ParkedState};

/// An operator's view of one service's database. It needs no broker, and works beside running
/// relays and consumers.
///
/// ```no_run
/// use outbox_runtime::{Admin, ParkedFilter, ParkedState};
///
/// # async fn repair(outbox: outbox_core::Outbox) -> Result<(), outbox_runtime::Error> {
/// let admin = Admin::new(&outbox);
/// for message in admin.parked(&ParkedFilter::new().state(ParkedState::Dead)).await? {
///     println!("{}: {:?}", message.event_id, message.last_error);
///     admin.retry_parked(message.id).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    outbox: Outbox,
}

impl Admin {
    /// Works on this outbox's database.
    pub fn new(outbox: &Outbox) -> Self {
        Self {
            outbox: outbox.clone(),
        }
    }
}
