//! Carrying out one read, within a budget of bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::__private::store::{
    EventRef, Glance, Key, KeyScan, Partitions, PendingEvent, RowId, Scan, Store,
};
use outbox_core::Error;
use uuid::Uuid;

use super::window::Item;
use crate::broker::transport::Message;

/// The most held events in one read.
const RETRY_ROWS: usize = 512;

pub(super) struct Read {
    pub query: Query,
    /// The service's name.
    pub source: Arc<str>,
    /// The read stops after the row that uses this up.
    pub bytes: usize,
}

pub(super) enum Query {
    Glance {
        sweep: bool,
    },
    Scan(Scan),
    Refill(Vec<KeyScan>),
    Retry {
        partitions: Partitions,
        skip_rows: Vec<RowId>,
    },
}

/// The events that a read found, each with the one before it, and what else it learnt.
pub(super) struct Found {
    pub events: Vec<(Item<Outgoing>, Option<Uuid>)>,
    pub news: News,
}

pub(super) enum News {
    Glance { glance: Glance, sweep: bool },
    Scan { resume: Option<RowId> },
    Refill { caught_up: Vec<Key> },
    Retry { more: bool, released: bool },
}

#[derive(Debug)]
pub(super) struct Outgoing {
    pub message: Arc<Message>,
    /// Why it cannot be sent.
    pub flaw: Option<String>,
}

impl Read {
    pub async fn run(&self, store: &Store, deadline: Duration) -> Result<Found, Error> {
        let mut attempts = HashMap::new();
        let (mut rows, news) = match &self.query {
            &Query::Glance { sweep } => {
                let glance = store.glance(sweep, deadline).await?;
                (Vec::new(), News::Glance { glance, sweep })
            }
            Query::Scan(scan) => {
                let mut rows = store.scan(scan, &self.source, deadline).await?;
                let more = (rows.len() == scan.limit) | self.cut(&mut rows);
                let resume = rows.last().filter(|_| more).map(|row| row.event.at.row);
                (rows, News::Scan { resume })
            }
            Query::Refill(scans) => {
                let ids = store.scan_keys(scans).await?;
                let mut rows = store.pending_rows(&ids.concat(), &self.source).await?;
                let whole = !self.cut(&mut rows);
                let ended = scans
                    .iter()
                    .zip(&ids)
                    .filter(|(scan, ids)| whole && ids.len() < scan.limit);
                let caught_up = ended.map(|(scan, _)| scan.key.clone()).collect();
                (rows, News::Refill { caught_up })
            }
            Query::Retry {
                partitions,
                skip_rows,
            } => {
                let due = store
                    .due_holds(*partitions, skip_rows, RETRY_ROWS, deadline)
                    .await?;
                attempts.extend(due.iter().map(|hold| (hold.event, hold.attempts)));
                let (mut rows, released) = self.held_events(store, &attempts).await?;
                let more = (due.len() == RETRY_ROWS || released) | self.cut(&mut rows);
                (rows, News::Retry { more, released })
            }
        };
        store.load_payloads(&mut rows, deadline).await?;
        let events = rows
            .into_iter()
            .filter_map(|row| item(row, &attempts))
            .collect();
        Ok(Found { events, news })
    }

    /// Also releases holds whose events are no longer the oldest pending ones of their keys, as
    /// after a crash between a mark and its release, and says whether there were any.
    async fn held_events(
        &self,
        store: &Store,
        due: &HashMap<EventRef, u32>,
    ) -> Result<(Vec<PendingEvent>, bool), Error> {
        let ids: Vec<_> = due.keys().map(|event| event.row).collect();
        let mut rows = store.pending_rows(&ids, &self.source).await?;
        let mut stale = due.clone();
        rows.retain(|row| row.previous.is_none() && stale.remove(&row.event.at).is_some());
        let stale: Vec<_> = stale.into_keys().collect();
        store.release_holds(&stale).await?;
        Ok((rows, !stale.is_empty()))
    }

    /// Drops the rows past the budget, and says whether there were any.
    fn cut(&self, rows: &mut Vec<PendingEvent>) -> bool {
        let (all, mut used) = (rows.len(), 0);
        rows.retain(|row| {
            let fits = used < self.bytes.max(1);
            used += row.size;
            fits
        });
        rows.len() < all
    }
}

fn item(
    row: PendingEvent,
    attempts: &HashMap<EventRef, u32>,
) -> Option<(Item<Outgoing>, Option<Uuid>)> {
    let event = row.event;
    let message = Message {
        topic: event.topic,
        meta: event.meta,
        payload: row.payload?,
    };
    let item = Item {
        key: Arc::new(event.key),
        event: event.at,
        partition: row.partition,
        size: row.size,
        attempts: attempts.get(&event.at).copied(),
        body: Outgoing {
            message: Arc::new(message),
            flaw: event.flaw,
        },
    };
    Some((item, row.previous))
}
