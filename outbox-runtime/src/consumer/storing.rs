//! Storing deliveries: parking them, and keeping copies for absent handlers.

use std::sync::atomic::{AtomicU32, Ordering};

use uuid::Uuid;

use super::instance::{APPLYING, Instance, PARKING, STORING, Stopping};
use super::message::Message;
use super::routes::Recipients;
use crate::group::{Disposition, KeptMessages, NewParked, State};
use crate::message::{Key, Route};
use crate::{Part, text};

/// A write that fails this often while the database answers is put off, so that it frees its slot.
const REFUSALS: u32 = 3;

/// Messages above this size are stored one at a time.
const LARGE: usize = 1 << 20;

/// Why a job did not get to its end.
pub(super) enum Halt {
    Stopping,
    /// The database works, and will not store the job's messages.
    Unstored,
}

impl From<Stopping> for Halt {
    fn from(_: Stopping) -> Self {
        Self::Stopping
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a message of {key} cannot be stored, so it stays with the broker and holds its key: {cause}"
)]
struct Unstored {
    key: String,
    cause: outbox_core::Error,
}

impl Instance {
    /// Keeps a copy for each absent handler.
    pub(super) async fn keep(
        &self,
        key: &Key,
        route: &Route,
        recipients: &Recipients,
        message: NewParked<'_>,
    ) -> Result<(), Halt> {
        let copy = NewParked {
            handlers: recipients.absent.iter().map(String::as_str).collect(),
            ..message
        };
        let keep = || KeptMessages(self.db(), self.name()).keep(key, route, &copy);
        self.store(key, copy.payload.len(), keep).await
    }

    pub(super) async fn park(
        &self,
        key: &Key,
        messages: &[(&Message, Option<&Disposition>)],
    ) -> Result<(), Halt> {
        let rows = Vec::from_iter(
            messages
                .iter()
                .map(|(message, disposition)| message.to_park(*disposition)),
        );
        let largest = rows.iter().map(|row| row.payload.len()).max();
        (self.store(key, largest.unwrap_or(0), || self.parked().park(key, &rows))).await?;
        for (message, disposition) in messages {
            if let Some(disposition) = disposition {
                self.log(key, message.event_id, disposition);
            }
        }
        Ok(())
    }

    async fn store<F: Future<Output = Result<(), outbox_core::Error>>>(
        &self,
        key: &Key,
        largest: usize,
        work: impl Fn() -> F,
    ) -> Result<(), Halt> {
        let refusals = AtomicU32::new(0);
        let attempt = || async {
            let turn = match largest > LARGE {
                true => Some(self.large_turn.lock().await),
                false => None,
            };
            let Err(cause) = work().await else {
                return Ok(Ok(()));
            };
            drop(turn);
            if self.db().ping().await.is_err()
                || refusals.fetch_add(1, Ordering::Relaxed) + 1 < REFUSALS
            {
                return Err(cause);
            }
            (self.health).begin(
                Part::Database,
                STORING,
                &Unstored {
                    key: name(key),
                    cause,
                },
            );
            Ok(Err(Halt::Unstored))
        };
        self.write(attempt).await?
    }

    /// Repeats a change of the parked messages until it succeeds.
    pub(super) async fn write<T, F: Future<Output = Result<T, outbox_core::Error>>>(
        &self,
        work: impl FnMut() -> F,
    ) -> Result<T, Stopping> {
        let _turn = self.turns.writes.acquire().await;
        let written = self.persist(PARKING, work).await?;
        // What still keeps a handler from the database is now its message's stored reason.
        self.health.end(Part::Database, APPLYING);
        Ok(written)
    }

    pub(super) fn log(&self, key: &Key, event_id: Uuid, disposition: &Disposition) {
        let (group, handler) = (self.name(), disposition.handler.as_deref());
        let (attempts, reason, key) = (disposition.attempts, &disposition.reason, name(key));
        match disposition.state {
            State::Dead => tracing::error!(
                group, handler, %event_id, key, attempts,
                "a message is dead until it is retried or discarded: {reason}"
            ),
            State::Waiting => {}
            State::Suspect => {
                tracing::info!(group, %event_id, key, "a message is parked: {reason}")
            }
            _ => tracing::warn!(
                group, handler, %event_id, key, attempts,
                "a message is parked, and is tried again in {:.1?}: {reason}", disposition.wait
            ),
        }
    }
}

fn name(key: &Key) -> String {
    text::printable(&format!("{} {}", key.aggregate_type, key.aggregate_id))
}
