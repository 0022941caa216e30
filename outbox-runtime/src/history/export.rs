//! Streaming events out as JSON lines.

use std::collections::BTreeSet;
use std::path::Path;

use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::filter::EventFilter;
use super::mark::{Mark, Start};
use super::record::EventRecord;
use super::walk::{EventKind, History};
use crate::Error;
use crate::db::{Db, RowId};

const PAGE: usize = 2000;

/// The events that matched a filter when the export began, oldest first, a few MiB at a time.
///
/// Writers and cleaners can go on meanwhile. No event comes without the earlier ones of its key
/// that match, unless their retention ended.
///
/// Each event's JSON says whether more follow, and the first says which filter made the export. They
/// also name what cleanup has deleted. A [`Replay`](crate::Replay) checks all that, so keep every line.
///
/// ```no_run
/// # use outbox_runtime::{Admin, EventFilter};
/// # async fn save(admin: Admin) -> Result<(), outbox_runtime::Error> {
/// let export = admin.export(&EventFilter::new().aggregate_type("Order")).await?;
/// export.write_to("orders.jsonl", |done| println!("{} events", done.events)).await?;
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("Export({:?})", self.progress())]
pub struct Export {
    history: History,
    id: Uuid,
    events: u64,
    /// Taken by the first event.
    start: Option<Box<Start>>,
    /// Read and not yet given. An event waits here until it is known whether another follows.
    ahead: Vec<EventRecord>,
    /// Every deletion that matters up to this id is in `deleted`.
    checked_through: Option<RowId>,
    deleted: BTreeSet<EventKind>,
}

/// How far an export is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ExportProgress {
    /// The events that it has given.
    pub events: u64,
    /// The share of the ids that it has searched, from 0 to 1.
    pub fraction: f64,
}

impl Export {
    pub(crate) async fn begin(db: &Db, filter: &EventFilter) -> Result<Self, Error> {
        filter.check()?;
        if filter.query.newest_first || filter.limit.is_some() {
            let reason = "an export has every match, oldest first; drop `newest_first` and `limit`";
            return Err(Error::setting("the filter", reason));
        }
        let history = History::open(db, filter.query.clone()).await?;
        let made_by = filter.query.clone();
        let start = Start {
            database: history.format().database_id,
            left_out: match made_by.needs_search() {
                true => history.left_out().await?,
                false => Vec::new(),
            },
            filter: made_by,
            preceding: history.preceding().await?,
            unrecorded_cleanup: history.may_have_unrecorded_deletions().await?,
        };
        Ok(Self {
            history,
            id: Uuid::new_v4(),
            events: 0,
            start: Some(Box::new(start)),
            ahead: Vec::new(),
            checked_through: filter.query.after.map(RowId),
            deleted: BTreeSet::new(),
        })
    }

    /// The next events, or `None` at the end. After an error it can be called again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<EventRecord>>, Error> {
        let mut more = true;
        while more && self.ahead.len() < 2 {
            let rows = self.history.read(PAGE).await?;
            more = self.history.has_more();
            self.ahead.extend(rows.into_iter().map(EventRecord::of));
        }
        let Some(last_read) = self.ahead.last().map(|event| event.id.into_row()) else {
            return Ok(None);
        };
        // Asked after the read, so that it has every deletion that the read met.
        let mut deleted = self.history.deleted_after(self.checked_through).await?;
        deleted.retain(|kind| self.deleted.insert(kind.clone()));
        self.checked_through = Some(last_read);

        let waiting = self.ahead.split_off(self.ahead.len() - usize::from(more));
        let mut page = std::mem::replace(&mut self.ahead, waiting);
        let page_end = self.events + page.len() as u64;
        for event in &mut page {
            if let Some(size) = event.payload_omitted {
                tracing::warn!(
                    "the export lacks the payload of event {}: {size} bytes are too large",
                    event.event_id
                );
            }
            if let Some(flaw) = &event.flaw {
                tracing::warn!(
                    "event {} is not exported whole: {}",
                    event.event_id,
                    crate::text::reason(flaw)
                );
            }
            self.events += 1;
            event.export = Some(Mark {
                id: self.id,
                line: self.events,
                more: more || self.events < page_end,
                start: self.start.take(),
                deleted: std::mem::take(&mut deleted),
            });
        }
        Ok(Some(page))
    }

    /// How far it is.
    pub fn progress(&self) -> ExportProgress {
        ExportProgress {
            events: self.events,
            fraction: self.history.fraction(),
        }
    }

    /// Writes the rest to a file as JSON lines, calls `progress` after each page, and gives the number of events.
    pub async fn write_to(
        mut self,
        file: impl AsRef<Path>,
        mut progress: impl FnMut(ExportProgress),
    ) -> Result<u64, Error> {
        let failed = Error::io(file.as_ref());
        let mut output = File::create(&file).await.map_err(&failed)?;
        while let Some(page) = self.next_page().await? {
            let mut lines = Vec::new();
            for event in page {
                serde_json::to_writer(&mut lines, &event).map_err(|e| failed(e.into()))?;
                lines.push(b'\n');
            }
            output.write_all(&lines).await.map_err(&failed)?;
            progress(self.progress());
        }
        output.flush().await.map_err(&failed)?;
        Ok(self.events)
    }
}
