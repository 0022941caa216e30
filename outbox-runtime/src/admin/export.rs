//! Streaming events out as JSON lines.

use std::fmt;
use std::path::Path;

use outbox_core::__private::store::History;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::{Admin, EventFilter, EventRecord};
use crate::Error;

const PAGE: usize = 2000;

/// The events that matched a filter when the export began, oldest first, a few MiB at a time.
///
/// Writers and cleaners can go on meanwhile. No event comes without the earlier ones of its key
/// that match, unless their retention ended.
///
/// ```no_run
/// # use outbox_runtime::{Admin, EventFilter};
/// # async fn save(admin: Admin) -> Result<(), outbox_runtime::Error> {
/// let export = admin.export(&EventFilter::new().aggregate_type("Order")).await?;
/// export.write_to("orders.jsonl", |done| println!("{} events", done.events)).await?;
/// # Ok(()) }
/// ```
pub struct Export {
    history: History,
    events: u64,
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

impl Admin {
    /// Begins an export of the outbox and its archive, pending events included.
    pub async fn export(&self, filter: &EventFilter) -> Result<Export, Error> {
        filter.check()?;
        if filter.query.newest_first || filter.limit.is_some() {
            let reason = "an export has every match, oldest first; drop `newest_first` and `limit`";
            return Err(Error::setting("the filter", reason));
        }
        let history = History::open(self.outbox.store(), filter.query.clone()).await?;
        Ok(Export { history, events: 0 })
    }
}

impl Export {
    /// The next events, or `None` at the end. After an error it can be called again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<EventRecord>>, Error> {
        let rows = self.history.read(PAGE).await?;
        self.events += rows.len() as u64;
        Ok((!rows.is_empty()).then(|| rows.into_iter().map(EventRecord::of).collect()))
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

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Export").field(&self.progress()).finish()
    }
}
