//! Telling the group's record that this instance runs, and how far the group has come.

use std::convert::Infallible;
use std::time::Duration;

use outbox_core::Error;
use tokio::time::{Instant, sleep};

use super::instance::{Instance, RECORDING};
use crate::broker::seam::Progress;
use crate::db::Micros;
use crate::group::{CaughtUp, Heartbeat};

const INTERVAL: Duration = Duration::from_secs(2);

/// How long an idle instance waits for the others to say that they were idle too.
const CORROBORATION: Duration = Duration::from_secs(7);

/// An instance that has had deliveries for this long beyond a handler's time-out shows that earlier
/// crashes are over.
const SURVIVAL: Duration = Duration::from_secs(15);

struct Sender<'a> {
    group: &'a Instance,
    /// The database's clock showed at least this at that instant.
    clock: Option<(Micros, Instant)>,
    /// When this idle instance found the queue empty, until the others have said that they were idle too.
    found_empty: Option<Instant>,
    /// When it last forgot the crashes of others.
    survived_at: Option<Instant>,
}

pub(super) async fn run(group: &Instance) -> Infallible {
    let mut sender = Sender {
        group,
        clock: None,
        found_empty: None,
        survived_at: None,
    };
    loop {
        let is_first = sender.clock.is_none();
        group
            .health
            .note_lasting(group.db(), RECORDING, &sender.beat().await);
        sleep(if is_first { INTERVAL / 4 } else { INTERVAL }).await;
    }
}

impl Sender<'_> {
    async fn beat(&mut self) -> Result<(), Error> {
        let (group, record) = (self.group, &self.group.record);
        let (beat, is_member) = self.next_beat();
        let Some((now, number)) = record.table().beat(record.instance, &beat).await? else {
            // It was taken for stopped, or the database's clock has stepped.
            record.register(true).await?;
            group.note_reached();
            return group.parked().wake(group.longest_wait()).await;
        };
        group.note_reached();
        self.clock = Some((now, Instant::now()));
        group.notes.lock().unwanted -= beat.unwanted;
        let first_delivery = group.notes.lock().first_delivery;
        let since = self.survived_at.or(first_delivery);
        if since.is_some_and(|at| at.elapsed() > group.inbox.handler_timeout + SURVIVAL) {
            record.table().forget_crashes().await?;
            self.survived_at = Some(Instant::now());
        }

        let (mut routes, own) = (record.routes(), record.own());
        // An instance that dies changes no number, so those with other handlers are looked at each time.
        let mut recorded = routes.roster.iter().flat_map(|roster| roster.current());
        if recorded.any(|row| !own.contains(&&row.entry)) || routes.number() != Some(number) {
            drop(recorded);
            routes = record.read().await?;
        }
        if routes
            .roster
            .as_ref()
            .is_none_or(|roster| record.is_unrecorded(roster))
        {
            return record.register(true).await;
        }
        if is_member {
            record.note_bound().await?;
        }
        record.retire_absent().await
    }

    /// Also says whether the instance is subscribed to all that is recorded.
    fn next_beat(&mut self) -> (Heartbeat, bool) {
        let (notes, routes) = (self.group.notes.lock(), self.group.record.routes());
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
        let claim = |moment, if_others_idle| CaughtUp {
            at: time(moment),
            if_others_idle,
            roster,
        };
        let found_empty = self
            .found_empty
            .take()
            .filter(|at| at.elapsed() < CORROBORATION);
        beat.caught_up = match *progress.borrow() {
            Progress::Unknown => (notes.shards_caught_up)
                .filter(|(shards, _)| *shards == routes.subscription.shards)
                .map(|(_, at)| CaughtUp {
                    at,
                    if_others_idle: false,
                    roster,
                }),
            Progress::Always => Some(claim(Instant::now(), false)),
            Progress::CaughtUp(moment) => Some(claim(moment, false)),
            Progress::Idle {
                since,
                at,
                is_caught_up,
            } => {
                // The clock is known only from below, and the start must not be too early.
                beat.idle = Some((time(since + INTERVAL / 4), time(at)));
                let has_others = routes
                    .roster
                    .as_ref()
                    .is_some_and(|it| it.group.instances > 1);
                self.found_empty = found_empty
                    .filter(|_| has_others)
                    .or(is_caught_up.then_some(at));
                self.found_empty.map(|at| claim(at, true))
            }
        };
        (beat, true)
    }
}
