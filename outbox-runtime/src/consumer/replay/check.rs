//! All that a replay refuses before it applies anything.

use std::path::Path;

use super::line::Lines;
use super::parts::Parts;
use super::table::Replays;
use super::wanted::Wanted;
use super::{Replay, gaps};
use crate::db::Schema;
use crate::group::{GroupRecord, InboxRows, ParkedMessages};
use crate::task::check_duration;
use crate::{Error, Keep, text};

impl Replay {
    /// Gives the handlers to run, and the file at its start again.
    pub(super) async fn prepare<'a>(
        &self,
        export: &'a Path,
    ) -> Result<(Wanted<'_>, Lines<'a>), Error> {
        check_duration("the handler time-out", self.inbox.handler_timeout)?;
        if self.concurrency == 0 {
            return Err(Error::setting("the concurrency", "it must be at least 1"));
        }
        let mut wanted = self.find_handlers()?;
        let (db, group) = (self.inbox.outbox.database(), &self.inbox.group);
        Schema::of(db).check_inbox().await?;
        let roster = GroupRecord(db, group).roster().await?.unwrap_or_default();
        let recorded = roster.handlers.iter().map(|row| &row.entry.handler);
        let former = recorded.filter(|name| self.handlers.iter().all(|it| it.name() != *name));
        wanted.former_names = former.cloned().collect();
        let stored = roster.group.keep_inbox;
        let keep_inbox = self.keep_inbox.or(stored.map(Keep::from));
        wanted.keep_inbox = keep_inbox.unwrap_or(Keep::INBOX);
        let marks = InboxRows(db, group).cleaned_through().await?;
        wanted.cleaned_through = wanted
            .names
            .iter()
            .filter_map(|name| Some(marks.get(*name)?.0))
            .max();
        self.check_group(&wanted).await?;
        let mut lines = Lines::open(export).await?;
        self.check_file(&wanted, &mut lines).await?;
        // Reading a long file takes time, in which a consumer can have started.
        self.check_group(&wanted).await?;
        Ok((wanted, lines.again().await?))
    }

    fn find_handlers(&self) -> Result<Wanted<'_>, Error> {
        self.handlers.check(&self.inbox.states)?;
        let all = self.handlers.iter();
        let Some(name) = &self.handler else {
            return Ok(Wanted::new(all));
        };
        let wanted = Wanted::new(all.filter(|handler| handler.name() == name));
        if wanted.names.is_empty() {
            let known = Vec::from_iter(self.handlers.iter());
            let reason = format!("the group has no handler {name:?}, only {known:?}");
            return Err(Error::replay(reason));
        }
        Ok(wanted)
    }

    async fn check_group(&self, wanted: &Wanted<'_>) -> Result<(), Error> {
        let (db, group) = (self.inbox.outbox.database(), &self.inbox.group);
        let queue = self.broker.queue(group).await?;
        // `local:` knows only the consumers in this process.
        let runs_elsewhere = self.broker.transport().is_local()
            && GroupRecord(db, group)
                .row()
                .await?
                .is_some_and(|row| row.instances > 0);
        let obstacle = if runs_elsewhere || queue.as_ref().is_some_and(|queue| queue.consumers > 0)
        {
            "has a running consumer: stop it first"
        } else if ParkedMessages(db, group).any().await? {
            "has parked messages: retry or discard them first"
        } else if let Some(obstacle) = self.resume_obstacle(wanted).await? {
            obstacle
        } else if queue.is_none() && self.broker.transport().needs_queue_in_advance() {
            return self.partial(&format!(
                "group {group:?} has no queue, so it misses what is published after the export: declare it, and then export"
            ));
        } else {
            return Ok(());
        };
        Err(Error::replay(format!("group {group:?} {obstacle}")))
    }

    /// Handlers that began together must resume together, to keep each key's order.
    async fn resume_obstacle(&self, wanted: &Wanted<'_>) -> Result<Option<&'static str>, Error> {
        let db = self.inbox.outbox.database();
        let mut unfinished = Replays(db, &self.inbox.group).unfinished().await?;
        unfinished.retain(|name, _| self.handlers.iter().any(|h| h.name() == name));
        let start = wanted.names.iter().find_map(|name| unfinished.get(*name));
        let together = unfinished.iter().filter(|(_, time)| Some(*time) == start);
        let is_same = together.map(|(name, _)| name).eq(&wanted.names);
        Ok(match (self.choices.resume, start) {
            (Some(true), None) => {
                Some("has no unfinished replay of this handler: start one without `.resume(true)`")
            }
            (Some(true), Some(_)) if !is_same => Some(
                "began its unfinished replay with other handlers: resume it with the same ones, or start over with `.resume(false)`",
            ),
            (Some(true), Some(start)) if wanted.cleaned_through > Some(*start) => Some(
                "has lost the progress of its unfinished replay to cleanup: empty the tables, and start over with `.resume(false)`",
            ),
            (None, Some(_)) => Some(
                "has an unfinished replay of this handler: choose `.resume(true)` or `.resume(false)`",
            ),
            _ => None,
        })
    }

    async fn check_file(&self, wanted: &Wanted<'_>, lines: &mut Lines<'_>) -> Result<(), Error> {
        let (db, group) = (self.inbox.outbox.database(), &self.inbox.group);
        let inbox_rows = || InboxRows(db, group).count(&wanted.names, None);
        let compares = !self.choices.partial_history && inbox_rows().await? > 0;
        let (mut parts, mut rows_in_file) = (Parts::default(), 0);
        let mut batch = lines.batch().await?;
        if batch.is_empty() {
            return Err(Error::replay("the export holds no events"));
        }
        while !batch.is_empty() {
            let mut ids = Vec::new();
            for event in &batch {
                if parts.add(event, wanted)? {
                    ids.push(event.meta.event_id());
                }
                if let Some(flaw) = (event.flaw.as_ref())
                    .filter(|_| !event.skip && !wanted.recipients(&event.meta).is_empty())
                {
                    let reason = format!(
                        "{flaw}: mend or discard the event and export again, or add \"skip\":true to the line"
                    );
                    return Err(Error::replay_at(event.line, &reason));
                }
                if event.discarded && !event.skip {
                    self.stays_discarded(event, wanted).await?;
                }
            }
            if compares && !ids.is_empty() {
                let rows = InboxRows(db, group).count(&wanted.names, Some(&ids));
                rows_in_file += rows.await?;
            }
            batch = lines.batch().await?;
        }
        parts.end()?;
        if let Some(gap) = gaps::find(&parts, wanted) {
            return self.partial(&gap);
        }
        // Counted again, because cleanup may have taken rows meanwhile.
        let rows = if compares { inbox_rows().await? } else { 0 };
        match rows.saturating_sub(rows_in_file) {
            0 => Ok(()),
            lacking => self.partial(&format!(
                "it lacks {lacking} of the events that the inbox shows as applied, counted for each handler: \
                 export after the group has stopped, and put every producer's export in the file"
            )),
        }
    }

    fn partial(&self, reason: &str) -> Result<(), Error> {
        match self.choices.partial_history {
            true => Ok(()),
            false => Err(Error::PartialHistory {
                reason: text::reason(reason),
            }),
        }
    }
}
