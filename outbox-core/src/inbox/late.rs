//! A late transaction: a look at the inbox before the handler, and the real entry at its first statement.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sea_orm::DbErr;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::entry::{self, Entry, Place};
use super::{Applied, Handler, HandlerRules, Inbox, NotApplied, Offer};
use crate::UnitOfWork;
use crate::db::entering::{InboxEvent, InboxRequest};
use crate::db::{DEADLINE, Transaction, within};

/// The pauses before it tries again for a key that is locked. Giving up would repeat the handler's call.
const PAUSES: [u64; 5] = [5, 25, 100, 250, 500];

/// How the beginning of the transaction went.
#[derive(Clone, Default)]
pub(super) struct Late(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// When it asked for a connection.
    asked: Option<Instant>,
    /// When it got its turn at one, which it keeps to the end.
    turn: Option<(Instant, Option<OwnedSemaphorePermit>)>,
    refusal: Option<Result<Vec<Entry>, NotApplied>>,
}

impl Inbox {
    /// What [`apply`](Self::apply) would make of each event now, if no key were locked. It changes nothing.
    ///
    /// It takes no turn among the late connections. Behind their commits, all calls would start and end in waves.
    pub async fn look(
        &self,
        handler: &Handler,
        offers: &[Offer],
        rules: &HandlerRules,
    ) -> Result<Vec<Applied>, NotApplied> {
        let events = Vec::from_iter(offers.iter().map(Offer::event));
        let entries = self
            .entries(&self.request(handler, &events, Some(rules)))
            .await?;
        Ok(entries.into_iter().map(Applied::from).collect())
    }

    async fn entries(&self, request: &InboxRequest<'_>) -> Result<Vec<Entry>, NotApplied> {
        let db = self.outbox.database();
        let entries = entry::look(db, request).await;
        entries.map_err(|error| NotApplied::kept_out(db, error))
    }

    /// Finds the events that the handler may have, so that a duplicate makes no call.
    pub(super) async fn look_first(
        &self,
        request: &InboxRequest<'_>,
        offers: &[Offer],
    ) -> Result<(Vec<Entry>, Late), NotApplied> {
        let entries = match offers.iter().all(|offer| offer.is_cleared) {
            true => vec![Entry::Granted; offers.len()],
            false => {
                let _turn = self.late_connections.acquire().await;
                self.entries(request).await?
            }
        };
        let end = Instant::now() + self.handler_timeout;
        let mut claims = offers.iter().filter_map(|offer| offer.claimed_until);
        match entries.contains(&Entry::Granted) && claims.any(|until| until < end) {
            true => Err(NotApplied::Overdue),
            false => Ok((entries, Late::default())),
        }
    }
}

impl Late {
    pub fn unit_of_work(
        &self,
        inbox: &Inbox,
        handler: &Handler,
        events: Vec<InboxEvent>,
        rules: &HandlerRules,
    ) -> UnitOfWork {
        let writer = inbox.outbox.writer.clone();
        let (late, inbox, handler, rules) =
            (self.clone(), inbox.clone(), handler.clone(), rules.clone());
        let beginning = async move {
            late.0.lock().asked = Some(Instant::now());
            let turn = inbox.late_connections.clone().acquire_owned().await;
            late.0.lock().turn = Some((Instant::now(), turn.ok()));
            let begun = begin(&inbox, &inbox.request(&handler, &events, Some(&rules))).await;
            begun.map_err(|refusal| {
                late.0.lock().refusal = Some(refusal);
                DbErr::Custom("the handler's late transaction could not begin".into())
            })
        };
        UnitOfWork::late(writer, Box::pin(beginning))
    }

    /// Begins the transaction if the handler has not. Where that was refused, the refusal counts, and
    /// not what the handler made of it.
    pub async fn conclude(
        &self,
        ran: Result<(), NotApplied>,
        uow: &UnitOfWork,
        entries: &mut [Entry],
    ) -> Result<(), NotApplied> {
        if ran.is_ok() {
            // Any other failure comes again at the commit.
            drop(uow.ready().await);
        }
        let state = &mut *self.0.lock();
        let got = state.turn.as_ref().map_or_else(Instant::now, |(at, _)| *at);
        let waited = state.asked.map_or(Duration::ZERO, |asked| got - asked);
        match (state.refusal.take().transpose()?.as_deref(), ran) {
            (Some(&[refused]), _) => {
                let granted = entries.iter_mut().filter(|entry| **entry == Entry::Granted);
                granted.for_each(|entry| *entry = refused);
                Ok(())
            }
            (Some(_), _) => Err(NotApplied::KeyBusy),
            (None, Err(NotApplied::TimedOut(limit))) if waited > limit / 2 => {
                Err(NotApplied::Overdue)
            }
            (None, ran) => ran,
        }
    }
}

/// Fails unless the transaction gets every event.
async fn begin(
    inbox: &Inbox,
    request: &InboxRequest<'_>,
) -> Result<Transaction, Result<Vec<Entry>, NotApplied>> {
    let (db, mut pauses) = (inbox.outbox.database(), PAUSES.into_iter());
    loop {
        let entered = within(DEADLINE, entry::enter(db, request, Place::First)).await;
        let (transaction, entries) =
            entered.map_err(|error| Err(NotApplied::kept_out(db, error)))?;
        if entries.iter().all(|entry| *entry == Entry::Granted) {
            return Ok(transaction);
        }
        drop(transaction);
        match pauses.next().filter(|_| entries.contains(&Entry::Busy)) {
            Some(millis) => sleep(Duration::from_millis(millis)).await,
            None => return Err(Ok(entries)),
        }
    }
}
