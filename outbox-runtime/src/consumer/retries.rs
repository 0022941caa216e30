//! One attempt at a parked message, which is recorded before it begins.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::calls::{Company, Obstacle};
use super::instance::{Instance, READING, Stopping};
use super::message::has_key;
use super::policy::{Failure, FailureKind};
use super::routes::Recipients;
use super::storing::Halt;
use super::turns::Seat;
use crate::db::RowId;
use crate::group::parked::{Claimed, Due};
use crate::group::{Disposition, InboxRows, NewParked, State};
use crate::inbox::{EVERY_HANDLER, Offer, ParkedAt};
use crate::message::Route;

impl Instance {
    /// Says whether the message failed again, and so holds its key.
    pub async fn retry(&self, due: &Due, seat: &mut Seat) -> Result<bool, Halt> {
        let (parked, key, attempt) = (self.parked(), &due.key, Uuid::new_v4());
        let route = Route::of(&key.aggregate_type, &due.event_type);
        let pause = self.policy.lease(due.attempts);
        let lease = self.lease(&self.record.routes().recipients(&route), pause);
        self.attempts.lock().insert(due.row, attempt);
        let until = Instant::now() + lease;
        let Some(mut claimed) = self
            .write(|| parked.claim(due, attempt, (lease, pause)))
            .await?
        else {
            return Ok(false);
        };
        let recipients = self
            .persist(READING, || self.record.fresh_routes())
            .await?
            .recipients(&route);
        let payload = Arc::new(std::mem::take(&mut claimed.payload));
        let obstacle = match self.offer(&claimed, &recipients, (payload.clone(), RowId(0), until)) {
            Ok(offer) => self.run_claimed(offer, &recipients, seat).await?,
            Err(failure) => Some(Obstacle::Failed(failure)),
        };
        let Some(obstacle) = obstacle else {
            let message = NewParked {
                event_id: claimed.event_id,
                event_type: &due.event_type,
                envelope: &claimed.envelope,
                payload: &payload,
                handlers: Vec::new(),
                disposition: None,
            };
            if !recipients.absent.is_empty() {
                self.keep(key, &route, &recipients, message).await?;
            }
            self.write(|| parked.unpark(key, claimed.event_id, &recipients.absent))
                .await?;
            return Ok(false);
        };
        let disposition = self.decide(&claimed, obstacle);
        self.write(|| parked.end_attempt(key, claimed.event_id, attempt, &disposition))
            .await?;
        self.log(key, claimed.event_id, &disposition);
        Ok(!disposition.set_aside)
    }

    /// How long a claim must last. While a late handler runs, no lock keeps other instances away.
    pub fn lease(&self, recipients: &Recipients, least: Duration) -> Duration {
        match recipients.any_late() {
            true => least.max(self.late_lease(recipients.calls())),
            false => least,
        }
    }

    /// What becomes of a claimed message that was not applied.
    pub fn decide(&self, claimed: &Claimed, obstacle: Obstacle) -> Disposition {
        let failure = match obstacle {
            Obstacle::BehindParked => Failure::new(
                FailureKind::Transient,
                "an older event of its key goes first",
            ),
            Obstacle::Failed(failure) => failure,
        };
        let earlier = claimed.attempts.saturating_sub(1);
        let mut disposition = self.policy.decide(failure, earlier, claimed.age);
        disposition.set_aside |= disposition.state == State::Dead && !has_key(&claimed.envelope);
        disposition
    }

    /// A claimed message as its handlers get it, or why they cannot. Its key's rows up to `after`
    /// are applied, and its claim lasts `until` then.
    pub fn offer(
        &self,
        claimed: &Claimed,
        recipients: &Recipients,
        (payload, after, until): (Arc<Vec<u8>>, RowId, Instant),
    ) -> Result<Offer, Failure> {
        if claimed.suspect && claimed.attempts > self.policy.max_attempts {
            let reason = "the process ended during its last attempt, in which it ran alone";
            return Err(Failure::new(FailureKind::Unprocessable, reason));
        }
        // Its row has the id that it goes by, whatever the message called itself.
        let mut envelope = claimed.envelope.clone();
        (envelope.attributes.entry("id".into()))
            .and_modify(|id| *id = claimed.event_id.to_string());
        let meta = envelope.read();
        let meta =
            meta.map_err(|error| Failure::new(FailureKind::Unprocessable, &error.to_string()))?;
        // An instance that records no handlers may have parked it, for one that this instance lacks.
        let is_known = |name: &&String| recipients.recorded.contains(*name);
        if let Some(missing) = claimed.handler.as_ref().filter(|name| !is_known(name)) {
            let reason = "this program lacks the handler that failed: deploy it, or retry the message to go on without it";
            return Err(Failure {
                handler: Some(missing.clone()),
                ..Failure::new(FailureKind::Unsupported, reason)
            });
        }
        if recipients.recorded.is_empty() {
            let reason = "this program has no handler for it: deploy one, or discard the message";
            return Err(Failure::new(FailureKind::Unsupported, reason));
        }
        Ok(Offer {
            meta: Arc::new(meta.at_attempt(claimed.attempts.max(1))),
            payload,
            parked: Some(ParkedAt {
                row: claimed.row,
                after,
            }),
            claimed_until: Some(until),
            is_cleared: false,
        })
    }

    async fn run_claimed(
        &self,
        offer: Offer,
        recipients: &Recipients,
        seat: &mut Seat,
    ) -> Result<Option<Obstacle>, Stopping> {
        let event_id = offer.meta.event_id();
        let (_, obstacle) = self.run(recipients, &[offer], Company::None, seat).await?;
        if obstacle.is_some() || recipients.elsewhere.is_empty() {
            return Ok(obstacle);
        }
        let entries = || InboxRows(self.db(), self.name()).handlers(event_id);
        let applied = self.persist(READING, entries).await?;
        let is_done = |names: &Vec<String>| {
            applied
                .iter()
                .any(|name| name == EVERY_HANDLER || names.contains(name))
        };
        let all_done = recipients.elsewhere.iter().all(is_done);
        Ok((!all_done).then(|| Obstacle::Failed(Failure::elsewhere())))
    }
}
