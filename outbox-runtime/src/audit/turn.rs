//! A group's turn to be audited, which lasts while it is renewed.

use std::time::Duration;

use outbox_core::__private::store::Store;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use crate::Error;

/// How long an audit that dies keeps others waiting, and keys held.
const LASTS: Duration = Duration::from_secs(20);

pub(super) struct Turn {
    store: Store,
    group: String,
    id: Uuid,
    taken: Instant,
    /// Whether keys with missing events are held. The lock orders the statements.
    delivering: Mutex<bool>,
}

impl Turn {
    pub async fn take(store: &Store, group: &str) -> Result<Option<Self>, Error> {
        let turn = Self {
            store: store.clone(),
            group: group.to_owned(),
            id: Uuid::new_v4(),
            taken: Instant::now(),
            delivering: Mutex::new(false),
        };
        let is_taken = store.take_audit_turn(group, turn.id, LASTS, false).await?;
        Ok(is_taken.then_some(turn))
    }

    pub async fn wait(store: &Store, group: &str) -> Result<Self, Error> {
        let mut tries = 0;
        loop {
            if let Some(turn) = Self::take(store, group).await? {
                return Ok(turn);
            }
            tries += 1;
            if tries == 20 {
                tracing::info!("waiting for another audit of group {group} to end");
            }
            sleep(LASTS / 100).await;
        }
    }

    /// From its return on, no handler begins for a key that has a missing event.
    pub async fn hold_keys(&self, hold: bool) -> Result<(), Error> {
        *self.delivering.lock().await = hold;
        self.renew(LASTS).await
    }

    /// Stops the work before the turn could run out, and ends the turn.
    pub async fn around<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let renewing = async {
            let mut renewed = self.taken;
            loop {
                sleep(LASTS / 8).await;
                let began = Instant::now();
                match timeout_at(renewed + LASTS * 3 / 4, self.renew(LASTS)).await {
                    Ok(Ok(())) => renewed = began,
                    Ok(Err(Error::Outbox(_))) if renewed.elapsed() < LASTS / 2 => {}
                    Ok(Err(error)) => return error,
                    Err(_) => return lost(),
                }
            }
        };
        let ended = tokio::select! {
            biased;
            error = renewing => Err(error),
            ended = work => ended,
        };
        // Otherwise it runs out.
        let _ = self.renew(Duration::ZERO).await;
        ended
    }

    async fn renew(&self, lasts: Duration) -> Result<(), Error> {
        let delivering = self.delivering.lock().await;
        let renewing = self
            .store
            .take_audit_turn(&self.group, self.id, lasts, *delivering);
        renewing.await?.then_some(()).ok_or_else(lost)
    }
}

fn lost() -> Error {
    Error::audit("it was held up for so long that it lost its turn: run it again")
}
