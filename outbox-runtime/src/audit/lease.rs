//! The right to audit a group, which one audit has at a time and for as long as it renews it.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use crate::Error;
use crate::db::{Db, sql};

/// How long an audit that dies keeps others waiting, and keys held.
const LASTS: Duration = Duration::from_secs(20);

pub(super) struct Lease {
    db: Db,
    group: String,
    id: Uuid,
    taken: Instant,
    /// Whether keys with missing events are held. The lock orders the statements.
    delivering: Mutex<bool>,
}

impl Lease {
    pub async fn take(db: &Db, group: &str) -> Result<Option<Self>, Error> {
        let lease = Self {
            db: db.clone(),
            group: group.to_owned(),
            id: Uuid::new_v4(),
            taken: Instant::now(),
            delivering: Mutex::new(false),
        };
        let is_taken = lease.write(LASTS, false).await?;
        Ok(is_taken.then_some(lease))
    }

    pub async fn wait(db: &Db, group: &str) -> Result<Self, Error> {
        let mut tries = 0;
        loop {
            if let Some(lease) = Self::take(db, group).await? {
                return Ok(lease);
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
        self.write(lasts, *delivering)
            .await?
            .then_some(())
            .ok_or_else(lost)
    }

    /// While it is `delivering`, keys with missing events are held.
    async fn write(&self, lasts: Duration, delivering: bool) -> Result<bool, Error> {
        let update = sql!(
            "UPDATE outbox_groups SET audit_id = {self.id}, audit_expires_at = @micros(@now) + {lasts}, delivering = {delivering}
             WHERE consumer_group = {self.group} AND (audit_id = {self.id} OR audit_expires_at NOT BETWEEN @micros(@now) + 1 AND @micros(@now) + {BEYOND_ANY})"
        );
        Ok(self.db.count(update).await? > 0)
    }
}

/// A lease that ends later than this is from before the database's clock stepped back.
const BEYOND_ANY: Duration = Duration::from_secs(600);

fn lost() -> Error {
    Error::audit("it was held up for so long that it lost its turn: run it again")
}
