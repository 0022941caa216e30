//! What an operator can look up and repair.

#[cfg(feature = "postgres")]
mod connector;
#[cfg(feature = "postgres")]
mod debezium;
mod events;
mod export;
mod groups;
mod held;
pub(crate) mod mark;
mod parked;
mod record;
mod slots;
mod status;

use outbox_core::__private::text;
use outbox_core::Outbox;

use crate::Error;
pub use events::{EventFilter, EventPage};
pub use export::{Export, ExportProgress};
pub use groups::RecordedHandler;
pub use held::{HeldFilter, HeldKey, HeldPage, HoldCause};
pub use parked::{ParkedContent, ParkedFilter, ParkedId, ParkedMessage, ParkedPage, ParkedState};
pub use record::{Discard, EventRecord, Position};
pub use slots::{ConnectorState, Slots};
pub use status::{GroupStatus, LiveRelay, Status};

/// An operator's view of one service's database. It needs no broker, and works beside running
/// relays and consumers.
///
/// ```no_run
/// use outbox_runtime::{Admin, ParkedFilter, ParkedState};
///
/// # async fn repair(outbox: outbox_core::Outbox) -> Result<(), outbox_runtime::Error> {
/// let admin = Admin::new(&outbox);
/// for message in admin.parked(&ParkedFilter::new().state(ParkedState::Dead)).await?.messages {
///     println!("{}: {:?}", message.event_id, message.last_error);
///     admin.retry_parked(message.id).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    pub(crate) outbox: Outbox,
}

impl Admin {
    /// Works on this outbox's database.
    pub fn new(outbox: &Outbox) -> Self {
        Self {
            outbox: outbox.clone(),
        }
    }

    pub(crate) fn store(&self) -> &outbox_core::__private::store::Store {
        self.outbox.store()
    }
}

fn page_size(wanted: Option<u32>) -> Result<u32, Error> {
    match wanted.unwrap_or(100) {
        size @ 1..=1000 => Ok(size),
        size => Err(Error::setting(
            "the size of a page",
            format!("{size} is not between 1 and 1000"),
        )),
    }
}

/// Cuts what was read to the size of its page, and gives the page's last item if more follow.
fn cut_page<T>(items: &mut Vec<T>, size: u32) -> Option<&T> {
    let more = items.len() > size as usize;
    items.truncate(size as usize);
    items.last().filter(|_| more)
}

fn discard_reason(reason: &str) -> Result<String, Error> {
    match reason.trim() {
        "" => Err(Error::setting("the reason for a discard", "it is empty")),
        reason => Ok(text::reason(reason)),
    }
}
