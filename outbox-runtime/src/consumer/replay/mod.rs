//! Applying an export through a group's handlers, while the group is stopped.

mod check;
mod gaps;
mod line;
mod parts;
mod table;
mod wanted;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream};
use line::Event;
use outbox_core::{Handlers, UnitOfWork};
pub(super) use table::Replays;
use wanted::Wanted;

use crate::group::{InboxRows, ParkedMessages};
use crate::inbox::{Applied, EVERY_HANDLER, Handler, Inbox, NotApplied, Offer, Source};
use crate::message::Key;
use crate::{Broker, Error, Keep, text};

/// A replay of an export through one handler or all of a group's, to rebuild a read model or to
/// feed a new service.
///
/// Each key's events are applied in the order of their lines, **even if the handler has had them
/// before**. No other handler runs, and copies that wait in the group's queue are later skipped.
/// The group cannot start until the replay has ended.
///
/// The whole file is checked first. One that is cut short or has lost lines is refused, and so is a
/// [partial history](Self::accept_partial_history).
///
/// ```no_run
/// # async fn rebuild(reports: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
/// let replay = reports.replay("count_demand");
/// let done = replay.run("orders.jsonl", |so_far| println!("{} events", so_far.applied)).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `.run(..)`"]
pub struct Replay {
    pub(crate) inbox: Inbox,
    pub(crate) broker: Broker,
    pub(crate) handlers: Handlers,
    /// Missing for all of them.
    pub(crate) handler: Option<String>,
    pub(crate) concurrency: usize,
    pub(crate) keep_inbox: Option<Keep>,
    pub(crate) choices: Choices,
}

#[derive(Debug, Default)]
pub(crate) struct Choices {
    resume: Option<bool>,
    follow_ups: Option<bool>,
    partial_history: bool,
    discarded: Option<bool>,
}

/// How far a replay is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayProgress {
    /// The events that this run has applied, through one handler or several.
    pub applied: u64,
    /// Those that no handler takes, that were discarded or marked `skip`, or that this replay had applied already.
    pub skipped: u64,
    /// How much of the input is done, to compare with a file's size.
    pub bytes: u64,
}

impl Replay {
    /// Says what to do about the handler's last replay, which is required if that was interrupted.
    ///
    /// With `true`, pass the same export again: what was applied is skipped. With `false`, all of
    /// it is applied again, so empty the handler's tables first.
    pub fn resume(mut self, resume: bool) -> Self {
        self.choices.resume = Some(resume);
        self
    }

    /// Says whether events that the handler records are published or dropped. Those of a rebuild
    /// went out the first time, and those of a new service did not. Until this is chosen, a
    /// handler that records one stops the replay.
    ///
    /// Even with `false` they are published for an event that is younger than the inbox's retention
    /// and that the handler has never had, such as one that waits in the queue.
    pub fn publish_follow_ups(mut self, publish: bool) -> Self {
        self.choices.follow_ups = Some(publish);
        self
    }

    /// Goes on although the export lacks events that the handlers take, because of its filter, its
    /// age or the producer's cleanup. By default that is an [`Error::PartialHistory`].
    ///
    /// A file that is cut short or has lost lines is refused either way.
    ///
    /// ```no_run
    /// # async fn rebuild(reports: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
    /// let replay = reports.replay("count_demand").accept_partial_history(true);
    /// replay.run("last-month.jsonl", drop).await?;
    /// # Ok(()) }
    /// ```
    pub fn accept_partial_history(mut self, accept: bool) -> Self {
        self.choices.partial_history = accept;
        self
    }

    /// Says whether to apply an event that its producer [discarded](crate::EventRecord::discarded),
    /// where it is too old for the inbox to show whether it reached this group. Until this is
    /// chosen, a file with such an event is refused.
    ///
    /// Where the inbox does show it, the event goes to exactly the handlers that had it.
    ///
    /// ```no_run
    /// # async fn feed(new_service: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
    /// new_service.replay_all().apply_discarded(false).run("orders.jsonl", drop).await?;
    /// # Ok(()) }
    /// ```
    pub fn apply_discarded(mut self, apply: bool) -> Self {
        self.choices.discarded = Some(apply);
        self
    }

    /// Makes the checks that [`run`](Self::run) begins with, and changes nothing. Call it before
    /// you empty the handlers' tables.
    ///
    /// ```no_run
    /// # async fn empty_the_tables() {}
    /// # async fn rebuild(reports: outbox_runtime::ConsumerBuilder) -> Result<(), outbox_runtime::Error> {
    /// let replay = reports.replay_all();
    /// replay.check("orders.jsonl").await?;
    /// empty_the_tables().await;
    /// replay.run("orders.jsonl", drop).await?;
    /// # Ok(()) }
    /// ```
    pub async fn check(&self, export: impl AsRef<Path>) -> Result<(), Error> {
        self.prepare(export.as_ref()).await.map(drop)
    }

    /// Checks and then applies the JSON lines of a file, and calls `progress` at least once for
    /// every 1,000 that it has applied or skipped.
    ///
    /// It stops at a line that it cannot apply, and names it. Mend that, or add `"skip":true` to
    /// the line, and resume.
    pub async fn run(
        self,
        export: impl AsRef<Path>,
        mut progress: impl FnMut(ReplayProgress),
    ) -> Result<ReplayProgress, Error> {
        let (wanted, mut lines) = self.prepare(export.as_ref()).await?;
        let (db, group) = (self.inbox.outbox.database(), &self.inbox.group);
        if self.choices.resume != Some(true) {
            Replays(db, group).begin(&wanted.names).await?;
        }
        let starts = Replays(db, group).unfinished().await?;
        let started = wanted.names.iter().find_map(|name| starts.get(*name));
        let started = *started.ok_or_else(|| Error::replay("another replay has ended it"))?;
        let mut done = ReplayProgress::default();
        let mut batch = lines.batch().await?;
        while !batch.is_empty() {
            let applied = self.apply_batch(&wanted, &batch, started).await?;
            done.applied += applied;
            done.skipped += batch.len() as u64 - applied;
            done.bytes = lines.bytes;
            progress(done);
            batch = lines.batch().await?;
        }
        let finished = match self.handler {
            Some(_) => wanted.names,
            // With any that the group no longer has, which would keep it from starting.
            None => starts.keys().map(String::as_str).collect(),
        };
        Replays(db, group).finish(&finished).await?;
        Ok(done)
    }

    /// Gives the number applied. After a failure, running handlers end and no other starts.
    async fn apply_batch(
        &self,
        wanted: &Wanted<'_>,
        batch: &[Event],
        started: i64,
    ) -> Result<u64, Error> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for event in batch {
            let key = (event.meta.aggregate_type(), event.meta.aggregate_id());
            keys.entry(key).or_default().push(event);
        }
        let failed = AtomicBool::new(false);
        let lanes = keys
            .values()
            .map(|events| self.apply_key(wanted, events, started, &failed));
        let lanes = stream::iter(Vec::from_iter(lanes)).buffer_unordered(self.concurrency);
        lanes.collect::<Vec<_>>().await.into_iter().sum()
    }

    async fn apply_key(
        &self,
        wanted: &Wanted<'_>,
        events: &[&Event],
        started: i64,
        failed: &AtomicBool,
    ) -> Result<u64, Error> {
        let mut applied = 0;
        for event in events {
            if failed.load(Ordering::Relaxed) {
                break;
            }
            let ended = self.apply_event(wanted, event, started).await;
            applied += u64::from(ended.inspect_err(|_| failed.store(true, Ordering::Relaxed))?);
        }
        Ok(applied)
    }

    /// Returns true if any handler ran.
    async fn apply_event(
        &self,
        wanted: &Wanted<'_>,
        event: &Event,
        started: i64,
    ) -> Result<bool, Error> {
        if event.skip {
            return Ok(false);
        }
        if event.discarded && self.stays_discarded(event, wanted).await? {
            // This also stops a copy in the queue, which would follow later events of its key.
            let (db, group) = (self.inbox.outbox.database(), &self.inbox.group);
            (ParkedMessages(db, group)
                .discard_unparked(&Key::of(&event.meta), event.meta.event_id()))
            .await?;
        }
        let mut forgotten = wanted.may_have_forgotten(&event.meta);
        if self.choices.follow_ups == Some(false) && !forgotten && !wanted.former_names.is_empty() {
            // Its follow-up events went out under the handler's former name.
            let (db, id) = (self.inbox.outbox.database(), event.meta.event_id());
            let applied_by = InboxRows(db, &self.inbox.group).handlers(id).await?;
            forgotten = applied_by
                .iter()
                .any(|name| wanted.former_names.contains(name));
        }
        let mut ran = false;
        for handler in wanted.recipients(&event.meta) {
            ran |= self
                .apply(handler, event, started, forgotten)
                .await
                .map_err(|cause| {
                    Error::replay_at(event.line, &format!("handler {}: {cause}", handler.name()))
                })?;
        }
        Ok(ran)
    }

    async fn apply(
        &self,
        handler: &Handler,
        event: &Event,
        started: i64,
        forgotten: bool,
    ) -> Result<bool, String> {
        let offers = [Offer::new(&event.meta, &event.payload)];
        let apply = || async {
            let follow_ups = |uow: &mut _, again| self.follow_ups(uow, again || forgotten);
            let applying =
                (self.inbox).apply_then(handler, &offers, Source::Replay { started }, follow_ups);
            match applying.await?[..] {
                [ended] if ended != Applied::KeyBusy => Ok(ended),
                _ => Err(NotApplied::KeyBusy),
            }
        };
        let passes =
            |error: &NotApplied| matches!(error, NotApplied::KeyBusy | NotApplied::Contention(..));
        let pauses = ExponentialBuilder::new().with_min_delay(std::time::Duration::from_millis(5));
        match apply
            .retry(pauses.with_max_times(12).with_jitter())
            .when(passes)
            .await
        {
            Ok(Applied::BehindParked) => {
                Err("a parked message holds its key, so the group is running".into())
            }
            Ok(ended) => Ok(ended == Applied::Now),
            Err(error) => Err(text::with_causes(&error)),
        }
    }

    /// Whether an event that its producer discarded must be kept from the handlers that have not had it.
    async fn stays_discarded(&self, event: &Event, wanted: &Wanted<'_>) -> Result<bool, Error> {
        let recipients = wanted.recipients(&event.meta);
        if recipients.is_empty() || !wanted.may_have_forgotten(&event.meta) {
            return Ok(!recipients.is_empty());
        }
        let (db, id) = (self.inbox.outbox.database(), event.meta.event_id());
        let applied_by = InboxRows(db, &self.inbox.group).handlers(id).await?;
        let had_it = |handler: &&Handler| applied_by.iter().any(|n| n == handler.name());
        if applied_by.iter().any(|name| name == EVERY_HANDLER) || recipients.iter().all(had_it) {
            return Ok(true);
        }
        self.choices.discarded.map(|apply| !apply).ok_or_else(|| {
            let reason = format!(
                "its producer discarded event {id}, and the inbox no longer shows whether this group had applied it: \
                 choose `.apply_discarded(true)` or `(false)`"
            );
            Error::replay_at(event.line, &reason)
        })
    }

    fn follow_ups(
        &self,
        uow: &mut UnitOfWork,
        had_it: bool,
    ) -> Result<(), outbox_core::HandlerError> {
        match self.choices.follow_ups {
            None if uow.has_follow_ups() => {
                return Err(
                    "the handler records events: choose `.publish_follow_ups(true)` or `(false)`"
                        .into(),
                );
            }
            Some(false) if had_it => uow.drop_events()?,
            _ => {}
        }
        Ok(())
    }
}
