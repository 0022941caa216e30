//! Applying an export through one handler, while its group is stopped.

mod line;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream};
use outbox_core::__private::store::ParkedQuery;
use outbox_core::__private::text;
use outbox_core::__private::{Applied, Handler, Inbox, NotApplied, Source};
use outbox_core::{Handlers, UnitOfWork};

use crate::backoff::check_duration;
use crate::{Broker, Error, Keep};
use line::{Event, Lines};

/// A replay of an export through one handler, to rebuild a read model or to feed a new service.
///
/// Each key's events are applied in the order of their lines, **even if the handler has had them
/// before**. No other handler runs, and copies that wait in the group's queue are later skipped.
/// The group cannot start until the replay has ended.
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
    pub(crate) handler: String,
    pub(crate) concurrency: usize,
    pub(crate) keep_inbox: Option<Keep>,
    pub(crate) choices: Choices,
}

#[derive(Debug, Default)]
pub(crate) struct Choices {
    resume: Option<bool>,
    follow_ups: Option<bool>,
}

/// How far a replay is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayProgress {
    /// The events that this run has applied.
    pub applied: u64,
    /// Those that the handler does not take, that were discarded, or that this replay had applied already.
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

    /// Applies the JSON lines of a file, and calls `progress` at least once for every 1,000.
    ///
    /// It stops at a line that it cannot read or apply, and names it. Mend that, and resume.
    pub async fn run(
        mut self,
        export: impl AsRef<Path>,
        mut progress: impl FnMut(ReplayProgress),
    ) -> Result<ReplayProgress, Error> {
        check_duration("the handler time-out", self.inbox.handler_timeout)?;
        if self.concurrency == 0 {
            return Err(Error::setting("the concurrency", "it must be at least 1"));
        }
        self.find_handler()?;
        self.check_group().await?;
        let recorded = self.inbox.outbox.store().group(&self.inbox.group).await?;
        self.keep_inbox = self
            .keep_inbox
            .or(recorded.and_then(|row| row.keep_inbox).map(Keep::from));
        let handler = self.find_handler()?;
        let (store, group, name) = (self.inbox.outbox.store(), &self.inbox.group, &self.handler);
        let mut lines = Lines::open(export.as_ref()).await?;
        // Read first, so that the wrong file does not leave a replay begun.
        let mut batch = lines.batch().await?;
        if batch.is_empty() {
            return Err(Error::replay("the export holds no events"));
        }
        let started = store
            .begin_replay(group, name, self.choices.resume != Some(true))
            .await?;
        let mut done = ReplayProgress::default();
        while !batch.is_empty() {
            let applied = self.apply_batch(handler, &batch, started).await?;
            done.applied += applied;
            done.skipped += batch.len() as u64 - applied;
            done.bytes = lines.bytes;
            progress(done);
            batch = lines.batch().await?;
        }
        store.finish_replay(group, name).await?;
        Ok(done)
    }

    fn find_handler(&self) -> Result<&Handler, Error> {
        self.handlers.check(&self.inbox.states)?;
        let found = self
            .handlers
            .iter()
            .find(|handler| handler.name() == self.handler);
        found.ok_or_else(|| {
            let known = Vec::from_iter(self.handlers.iter());
            Error::replay(format!(
                "the group has no handler {:?}, only {known:?}",
                self.handler
            ))
        })
    }

    async fn check_group(&self) -> Result<(), Error> {
        let (store, group) = (self.inbox.outbox.store(), &self.inbox.group);
        store.check_inbox().await?;
        let parked = ParkedQuery {
            group: Some(group.clone()),
            ..ParkedQuery::default()
        };
        let unfinished = store
            .unfinished_replays(group)
            .await?
            .contains(&self.handler);
        let obstacle = if self
            .broker
            .queue(group)
            .await?
            .is_some_and(|queue| queue.consumers > 0)
        {
            "has a running consumer: stop it first"
        } else if !store.parked(&parked, 1).await?.is_empty() {
            "has parked messages: retry or discard them first"
        } else if self.choices.resume == Some(true) && !unfinished {
            "has no unfinished replay of this handler: start one without `.resume(true)`"
        } else if self.choices.resume.is_none() && unfinished {
            "has an unfinished replay of this handler: choose `.resume(true)` or `.resume(false)`"
        } else {
            return Ok(());
        };
        Err(Error::replay(format!("group {group:?} {obstacle}")))
    }

    /// Gives the number applied. After a failure, running handlers end and no other starts.
    async fn apply_batch(
        &self,
        handler: &Handler,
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
            .map(|events| self.apply_key(handler, events, started, &failed));
        let lanes = stream::iter(Vec::from_iter(lanes)).buffer_unordered(self.concurrency);
        lanes.collect::<Vec<_>>().await.into_iter().sum()
    }

    async fn apply_key(
        &self,
        handler: &Handler,
        events: &[&Event],
        started: i64,
        failed: &AtomicBool,
    ) -> Result<u64, Error> {
        let mut applied = 0;
        for event in events {
            if failed.load(Ordering::Relaxed) {
                break;
            }
            let apply = || {
                self.inbox.apply_then(
                    handler,
                    &event.meta,
                    &event.payload,
                    Source::Replay { started },
                    |uow, again| self.follow_ups(uow, again || self.is_past_inbox(event)),
                )
            };
            let passes = |error: &NotApplied| {
                matches!(error, NotApplied::KeyBusy | NotApplied::Contention(_))
            };
            let pauses =
                ExponentialBuilder::new().with_min_delay(std::time::Duration::from_millis(5));
            let reason = match apply
                .retry(pauses.with_max_times(12).with_jitter())
                .when(passes)
                .await
            {
                Ok(Applied::Held) => {
                    "a parked message holds its key, so the group is running".into()
                }
                Ok(ended) => {
                    applied += u64::from(ended == Applied::Now);
                    continue;
                }
                Err(error) => text::with_causes(&error),
            };
            failed.store(true, Ordering::Relaxed);
            return Err(Error::replay_at(event.line, &reason));
        }
        Ok(applied)
    }

    /// Whether the event's inbox row may have been cleaned.
    fn is_past_inbox(&self, event: &Event) -> bool {
        let age = (chrono::Utc::now() - event.meta.time()).to_std();
        age.is_ok_and(|age| Keep::from(age) >= self.keep_inbox.unwrap_or(Keep::INBOX))
    }

    fn follow_ups(
        &self,
        uow: &mut UnitOfWork,
        had_it: bool,
    ) -> Result<(), outbox_core::HandlerError> {
        match self.choices.follow_ups {
            None if !uow.event_ids().is_empty() => {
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
