//! The work that the lanes ask for, and that of deliveries: applying them, or else parking them.

use std::sync::Arc;
use std::time::Duration;

use super::calls::{Company, Obstacle};
use super::instance::{Instance, READING, Stopping};
use super::lanes::{Delivered, Job, Pool};
use super::message::{LateCall, Message};
use super::storing::Halt;
use super::turns::Seat;
use crate::group::parked::Due;
use crate::group::{Disposition, State};
use crate::message::Key;

/// How a job ended.
pub(super) struct Report {
    pub key: Key,
    pub kind: Kind,
    pub deliveries: Vec<Arc<Message>>,
    /// Whether they are applied or parked, and so can be acknowledged.
    pub is_settled: bool,
    /// The key's oldest parked message, if the job saw one that will be tried.
    pub next: Option<Due>,
}

pub(super) enum Kind {
    Ran { held: bool },
    Parked,
}

impl Instance {
    pub async fn work(&self, job: Job<Arc<Message>>) -> Result<Report, Stopping> {
        let ran = |held: bool| Some(Kind::Ran { held });
        let (key, deliveries, plain, ended) = match job {
            Job::Apply(key, messages) => {
                let mut seat = self.seat_in(messages[0].recipients.pool()).await?;
                let ended = self.apply(&messages, &mut seat).await;
                (key, messages, Kind::Ran { held: false }, ended)
            }
            Job::Retry(due, _) if due.is_untried => {
                let (held, next) = self.run_untried(&due).await?;
                return Ok(Report {
                    key: due.key,
                    kind: Kind::Ran { held },
                    deliveries: Vec::new(),
                    is_settled: true,
                    next,
                });
            }
            Job::Retry(due, pool) => {
                let mut seat = self.seat_in(pool).await?;
                let ended = self.retry(&due, &mut seat).await.map(ran);
                if !matches!(ended, Err(Halt::Stopping)) {
                    self.attempts.lock().remove(&due.row);
                }
                (due.key, Vec::new(), Kind::Ran { held: false }, ended)
            }
            Job::Park {
                key,
                messages,
                first_runs,
            } => {
                if is_small_and_untried(&messages)
                    && !first_runs
                    && let Some(next) = self.turns.parks.ask(messages.clone()).await?
                {
                    return Ok(Report {
                        key,
                        kind: Kind::Parked,
                        deliveries: messages,
                        is_settled: true,
                        next,
                    });
                }
                let ended = self.park_waiting(&key, &messages, first_runs).await;
                (
                    key,
                    messages,
                    Kind::Parked,
                    ended.map(|()| Some(Kind::Parked)),
                )
            }
        };
        let (kind, is_settled, next) = match ended {
            Err(Halt::Stopping) => return Err(Stopping),
            Err(Halt::Unstored) => (plain, false, None),
            Ok(None) => (plain, true, None),
            // This only saves the wait for the next poll, which also reports an outage.
            Ok(Some(kind)) => {
                let _turn = self.turns.writes.acquire().await;
                (
                    kind,
                    true,
                    self.parked().next_due(&key).await.ok().flatten(),
                )
            }
        };
        Ok(Report {
            key,
            kind,
            deliveries,
            is_settled,
            next,
        })
    }

    /// A job of the shared pool has its seat from the start, so that no wait comes after a claim.
    async fn seat_in(&self, pool: Pool) -> Result<Seat, Stopping> {
        match pool {
            Pool::Shared => self.turn(&self.turns.shared).await.map(Some),
            _ => Ok(None),
        }
    }

    /// Gives `None` if the messages were applied, and never parked.
    async fn apply(
        &self,
        messages: &[Arc<Message>],
        seat: &mut Seat,
    ) -> Result<Option<Kind>, Halt> {
        let first = &*messages[0];
        let (key, recipients) = (&first.key, &first.recipients);
        let offers: Option<Vec<_>> = messages.iter().map(|message| message.offer()).collect();
        let (mut done, mut obstacle) = match offers {
            Some(offers) => self.run(recipients, &offers, Company::Any, seat).await?,
            None => (0, Some(Obstacle::BehindParked)),
        };
        if recipients.any_late()
            && std::mem::replace(&mut *first.late_call.lock().await, LateCall::Ended)
                == LateCall::PutOff
            && (done > 0 || matches!(obstacle, Some(Obstacle::BehindParked)))
        {
            self.park(key, &[(first, Some(&put_off(Duration::ZERO)))])
                .await?;
            if obstacle.is_none() {
                return Ok(Some(Kind::Ran { held: false }));
            }
        }
        if obstacle.is_none() && !recipients.absent.is_empty() {
            // Copies are kept in the order in which their messages are done.
            match self.persist(READING, || self.parked().holds(key)).await? {
                true => (done, obstacle) = (0, Some(Obstacle::BehindParked)),
                false => {
                    self.keep(key, &first.route, recipients, first.to_park(None))
                        .await?
                }
            }
        }
        let disposition = match obstacle {
            None => return Ok(None),
            Some(Obstacle::BehindParked) => messages[done].disposition.clone(),
            Some(Obstacle::Failed(failure)) => Some(self.policy.decide(failure, 0, Duration::ZERO)),
        };
        self.park(key, &with_first(&messages[done..], disposition.as_ref()))
            .await?;
        let held = done + 1 < messages.len() || !disposition.is_some_and(|it| it.set_aside);
        Ok(Some(Kind::Ran { held }))
    }

    async fn park_waiting(
        &self,
        key: &Key,
        messages: &[Arc<Message>],
        first_runs: bool,
    ) -> Result<(), Halt> {
        let (first, _turn) = (&*messages[0], self.turns.parking.acquire().await);
        let (mut call, mut disposition) = (first.late_call.lock().await, first.disposition.clone());
        if first_runs && first.recipients.any_late() && *call == LateCall::Running {
            *call = LateCall::PutOff;
            disposition = Some(put_off(self.late_lease(first.recipients.calls())));
        }
        self.park(key, &with_first(messages, disposition.as_ref()))
            .await
    }
}

/// Whether a key's deliveries can be parked together with other keys'.
fn is_small_and_untried(messages: &[Arc<Message>]) -> bool {
    let bytes: usize = messages.iter().map(Delivered::size).sum();
    messages.len() <= 32 && bytes <= 16 << 10 && messages.iter().all(|it| it.disposition.is_none())
}

/// Each message with what becomes of it.
fn with_first<'a>(
    messages: &'a [Arc<Message>],
    first: Option<&'a Disposition>,
) -> Vec<(&'a Message, Option<&'a Disposition>)> {
    let later = messages[1..]
        .iter()
        .map(|it| (&**it, it.disposition.as_ref()));
    [(&*messages[0], first)].into_iter().chain(later).collect()
}

fn put_off(wait: Duration) -> Disposition {
    Disposition {
        state: State::Waiting,
        set_aside: false,
        attempts: 0,
        handler: None,
        reason: "it was parked while a slow handler had it".into(),
        wait,
    }
}
