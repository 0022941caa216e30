//! Carrying out one read, within a budget of bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::Error;
use uuid::Uuid;

use super::plan::{Body, Item, KeyScan, Peek};
use super::tables::{HeldKeys, HoldScan, PendingEvent, PendingEvents, Scan};
use crate::broker::seam::Message;
use crate::db::{Db, EventRef, RowId};
use crate::message::Key;

/// The most held events in one read.
const RETRY_ROWS: usize = 512;

pub(super) struct Read {
    pub query: Query,
    /// The service's name.
    pub source: Arc<str>,
    /// The read stops after the row that uses this up.
    pub bytes: usize,
    pub payload_limit: usize,
}

pub(super) enum Query {
    Peek { sweep: bool },
    Scan(Scan),
    Refill(Vec<KeyScan>),
    Retry(HoldScan),
    Tail,
}

/// The events that a read found, each with the one before it, and what else it learnt.
pub(super) struct Found {
    pub events: Vec<(Item<Outgoing>, Option<Uuid>)>,
    pub result: ReadResult,
}

pub(super) enum ReadResult {
    Peek {
        peek: Peek,
        sweep: bool,
    },
    Scan {
        resume: Option<RowId>,
    },
    Refill {
        caught_up: Vec<Key>,
    },
    Retry {
        all: bool,
        more: bool,
        released: bool,
    },
    Tail(Option<RowId>),
}

#[derive(Debug)]
pub(super) struct Outgoing {
    pub message: Arc<Message>,
    /// Why it cannot be sent.
    pub flaw: Option<String>,
}

impl Body for Outgoing {
    fn topic(&self) -> &str {
        &self.message.topic
    }

    fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }
}

impl Read {
    pub async fn run(&self, db: &Db, deadline: Duration) -> Result<Found, Error> {
        let mut attempts = HashMap::new();
        let (mut rows, result) = match &self.query {
            &Query::Peek { sweep } => {
                let peek = PendingEvents(db).peek(sweep, deadline).await?;
                (Vec::new(), ReadResult::Peek { peek, sweep })
            }
            Query::Scan(scan) => {
                let mut rows = PendingEvents(db).scan(scan, &self.source, deadline).await?;
                let more = (rows.len() == scan.limit) | self.cut(&mut rows);
                let resume = rows.last().filter(|_| more).map(|row| row.event.at.row);
                (rows, ReadResult::Scan { resume })
            }
            Query::Refill(scans) => {
                let ids = PendingEvents(db).scan_keys(scans).await?;
                let mut rows = PendingEvents(db).rows(&ids.concat(), &self.source).await?;
                let whole = !self.cut(&mut rows);
                let ended = scans
                    .iter()
                    .zip(&ids)
                    .filter(|(scan, ids)| whole && ids.len() < scan.limit);
                let caught_up = ended.map(|(scan, _)| scan.key.clone()).collect();
                (rows, ReadResult::Refill { caught_up })
            }
            Query::Tail => (
                Vec::new(),
                ReadResult::Tail(PendingEvents(db).tail(deadline).await?),
            ),
            Query::Retry(scan @ HoldScan { all, .. }) => {
                let due = HeldKeys(db).due(scan, RETRY_ROWS, deadline).await?;
                attempts.extend(due.iter().map(|hold| (hold.event, hold.attempts)));
                let (mut rows, released) = self.held_events(db, &attempts).await?;
                let more = (due.len() == RETRY_ROWS || released) | self.cut(&mut rows);
                (
                    rows,
                    ReadResult::Retry {
                        all: *all,
                        more,
                        released,
                    },
                )
            }
        };
        PendingEvents(db).load_payloads(&mut rows, deadline).await?;
        let events = rows
            .into_iter()
            .filter_map(|row| item(row, &attempts))
            .collect();
        Ok(Found { events, result })
    }

    /// Also releases holds whose events are no longer the oldest pending ones of their keys, as
    /// after a crash between a mark and its release, and says whether there were any.
    async fn held_events(
        &self,
        db: &Db,
        due: &HashMap<EventRef, u32>,
    ) -> Result<(Vec<PendingEvent>, bool), Error> {
        let ids: Vec<_> = due.keys().map(|event| event.row).collect();
        let mut rows = PendingEvents(db).rows(&ids, &self.source).await?;
        let mut stale = due.clone();
        rows.retain(|row| row.previous.is_none() && stale.remove(&row.event.at).is_some());
        let stale: Vec<_> = stale.into_keys().collect();
        HeldKeys(db).release(&stale).await?;
        Ok((rows, !stale.is_empty()))
    }

    /// Drops the rows past the budget, and says whether there were any.
    fn cut(&self, rows: &mut Vec<PendingEvent>) -> bool {
        let (all, mut used) = (rows.len(), 0);
        rows.retain_mut(|row| {
            row.limit_payload(self.payload_limit);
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
