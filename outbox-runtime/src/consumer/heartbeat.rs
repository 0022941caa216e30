//! Telling the group's record that this instance runs, and how far the group has come.

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use outbox_core::__private::store::{CaughtUp, Heartbeat, Micros, Trouble};
use outbox_core::Error;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::group::{Group, RECORDING};
use crate::Part;
use crate::broker::transport::{Progress, Subscription};

const INTERVAL: Duration = Duration::from_secs(2);

/// How long an idle instance waits for the others to say that they were idle too.
const CORROBORATION: Duration = Duration::from_secs(7);

/// What the consumer's other tasks have for the next heartbeat.
#[derive(Default)]
pub(super) struct News(Mutex<Notes>);

#[derive(Default)]
pub(super) struct Notes {
    /// While the instance is subscribed: to what, and how far it has come.
    pub member: Option<(Subscription, watch::Receiver<Progress>)>,
    pub unwanted: u64,
    pub dead_letters: Option<u64>,
}

impl News {
    pub fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Heart<'a> {
    group: &'a Group,
    /// The database's clock showed at least this at that instant.
    clock: Option<(Micros, Instant)>,
    /// When this idle instance found the queue empty, and with how many members.
    found_empty: Option<(Instant, u64)>,
}

pub(super) async fn run(group: &Group) -> Infallible {
    let mut heart = Heart {
        group,
        clock: None,
        found_empty: None,
    };
    loop {
        let is_first = heart.clock.is_none();
        match heart.beat().await {
            // The consumer's other work reports these.
            Err(error)
                if matches!(
                    group.store().trouble_in(&error),
                    Trouble::Outage | Trouble::Contention
                ) => {}
            ended => group.troubles.note(Part::Database, RECORDING, &ended),
        }
        sleep(if is_first { INTERVAL / 4 } else { INTERVAL }).await;
    }
}

impl Heart<'_> {
    async fn beat(&mut self) -> Result<(), Error> {
        let (group, record) = (self.group, &self.group.record);
        let (beat, is_member) = self.news();
        let Some((now, number)) = group
            .store()
            .beat(group.name(), record.instance, &beat)
            .await?
        else {
            return record.enrol(true).await;
        };
        self.clock = Some((now, Instant::now()));
        group.news.lock().unwanted -= beat.unwanted;

        let (mut routes, own) = (record.routes(), record.own());
        // An instance that dies changes no number, so those with other handlers are looked at each time.
        let mut recorded = routes.roster.iter().flat_map(|roster| roster.current());
        if recorded.any(|row| !own.contains(&&row.take)) || routes.number() != Some(number) {
            drop(recorded);
            routes = record.read().await?;
        }
        if routes
            .roster
            .as_ref()
            .is_none_or(|roster| record.is_unrecorded(roster))
        {
            return record.enrol(true).await;
        }
        if is_member {
            record.note_bound().await?;
        }
        record.retire_absent().await
    }

    /// Also says whether the instance is subscribed to all that is recorded.
    fn news(&mut self) -> (Heartbeat, bool) {
        let (notes, routes) = (self.group.news.lock(), self.group.record.routes());
        let mut beat = Heartbeat {
            unwanted: notes.unwanted,
            dead_letters: notes.dead_letters,
            ..Heartbeat::default()
        };
        let member = (notes.member.as_ref())
            .filter(|(subscription, _)| *subscription == routes.subscription);
        let (Some((_, progress)), Some((then, at)), Some(roster)) =
            (member, self.clock, routes.number())
        else {
            self.found_empty = None;
            return (beat, member.is_some());
        };
        let time = |moment: Instant| {
            then + Micros::of(moment.duration_since(at)) - Micros::of(at.duration_since(moment))
        };
        let claim = |moment, idle_instances| CaughtUp {
            at: time(moment),
            idle_instances,
            roster,
        };
        let found_empty = self
            .found_empty
            .take()
            .filter(|(at, _)| at.elapsed() < CORROBORATION);
        beat.caught_up = match *progress.borrow() {
            Progress::Unknown => None,
            Progress::Always => Some(claim(Instant::now(), 0)),
            Progress::CaughtUp(moment) => Some(claim(moment, 0)),
            Progress::Idle {
                since,
                at,
                members_of_empty_queue,
            } => {
                // The clock is known only from below, and the start must not be too early.
                beat.idle = Some((time(since + INTERVAL / 4), time(at)));
                let usable = members_of_empty_queue.filter(|_| at > since + INTERVAL);
                self.found_empty = found_empty.or(usable.map(|members| (at, members)));
                self.found_empty.map(|(at, members)| claim(at, members))
            }
        };
        (beat, true)
    }
}
