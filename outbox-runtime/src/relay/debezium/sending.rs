//! Sending what Debezium has passed over, and holding what can no longer go in order.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Marker, READING};
use crate::BrokerError;
use crate::broker::seam::{Message, PublishResult, Publisher};
use crate::db::{EventRef, Schema};
use crate::relay::plan::{Hold, HoldCause, Partitions};
use crate::relay::tables::{HeldKeys, HoldScan, OvertakenEvents, PendingEvent, PendingEvents};
use crate::text::{printable, reason};

/// The most events that one round sends or holds, and the most bytes in memory.
pub(super) const BATCH: usize = 512;
const BYTES: usize = 16 << 20;

/// Only an operator's retry makes such a hold due, for a relay in any mode.
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

const OVERTAKEN: &str = "Debezium passed it over, and a later event of its key is on Kafka: \
    retry it to send it out of order, or discard it";

impl Marker {
    /// Holds each key at its first such event. The next one's turn comes after that.
    pub(super) async fn hold_overtaken(&self, events: &[EventRef]) {
        let rows = self.still_pending(events).await;
        for row in rows.iter().filter(|row| row.previous.is_none()) {
            self.hold(row, HoldCause::Overtaken, 0, OVERTAKEN).await;
        }
    }

    pub(super) async fn retry_holds(&self) -> Result<(), BrokerError> {
        let (database, db) = (&self.database, &self.database.db);
        let scan = HoldScan {
            partitions: Partitions::ALL,
            skip_rows: Vec::new(),
            all: true,
            longest: database.longest_hold(),
        };
        let find = |deadline| HeldKeys(db).due(&scan, BATCH, deadline);
        let (due, _) = database.persist(READING, find).await;
        let mut stale = Vec::from_iter(due.iter().map(|hold| hold.event));
        let mut rows = self.still_pending(&stale).await;
        rows.retain(|row| row.previous.is_none());
        stale.retain(|event| rows.iter().all(|row| row.event.at != *event));
        if !stale.is_empty() {
            (database.persist("marking", |_| HeldKeys(db).release(&stale))).await;
        }
        let attempts = due.iter().map(|hold| (hold.event, hold.attempts));
        self.send(rows, &attempts.collect()).await.map(drop)
    }

    pub(super) async fn send_passed_over(&self, events: &[EventRef]) -> Result<(), BrokerError> {
        let rows = self.still_pending(events).await;
        let sent = self.send(rows, &HashMap::new()).await?;
        if sent > 0 {
            tracing::warn!("Debezium had not sent {sent} events, so the relay has sent them");
        }
        Ok(())
    }

    async fn still_pending(&self, events: &[EventRef]) -> Vec<PendingEvent> {
        if events.is_empty() {
            return Vec::new();
        }
        let db = &self.database.db;
        let ids = Vec::from_iter(events.iter().map(|event| event.row));
        let read = |_| async {
            PendingEvents(db)
                .rows(&ids, &Schema::of(db).service().await?)
                .await
        };
        let (mut rows, _) = self.database.persist(READING, read).await;
        rows.retain(|row| events.contains(&row.event.at));
        (rows.iter_mut()).for_each(|row| row.limit_payload(self.database.payload_limit));
        rows
    }

    /// Sends each row once the one before it in its key is confirmed. Returns how many went.
    async fn send(
        &self,
        mut rows: Vec<PendingEvent>,
        attempts: &HashMap<EventRef, u32>,
    ) -> Result<usize, BrokerError> {
        if rows.is_empty() {
            return Ok(0);
        }
        let (database, db) = (&self.database, &self.database.db);
        let events = Vec::from_iter(rows.iter().map(|row| row.event.at));
        let (blocked, _) =
            (database.persist(READING, |_| OvertakenEvents(db).blocked_among(&events))).await;
        rows.retain(|row| !blocked.contains(&row.event.at));

        let publisher = self.broker.transport().publisher(db).await?;
        let mut sent = HashSet::new();
        loop {
            let mut bytes = 0;
            let is_next = |row: &mut PendingEvent| {
                let goes = bytes < BYTES && row.previous.is_none_or(|id| sent.contains(&id));
                bytes += if goes { row.size } else { 0 };
                goes
            };
            let wave = Vec::from_iter(rows.extract_if(.., is_next));
            if wave.is_empty() {
                return Ok(sent.len());
            }
            let confirmed = self.send_wave(&*publisher, &wave, attempts).await?;
            self.mark(&confirmed).await;
            sent.extend(confirmed.iter().map(|event| event.event_id));
        }
    }

    /// Takes no two rows of one key. Returns those that Kafka confirmed, and holds the others.
    async fn send_wave(
        &self,
        publisher: &dyn Publisher,
        wave: &[PendingEvent],
        attempts: &HashMap<EventRef, u32>,
    ) -> Result<Vec<EventRef>, BrokerError> {
        let load = |deadline| async move {
            let mut rows = wave.to_vec();
            let loaded = PendingEvents(&self.database.db).load_payloads(&mut rows, deadline);
            loaded.await.map(|()| rows)
        };
        let (rows, _) = self.database.persist(READING, load).await;
        let refuse = async |row: &PendingEvent, why: &str| {
            let attempt = attempts
                .get(&row.event.at)
                .map_or(1, |n| n.saturating_add(1));
            self.hold(row, HoldCause::Refused, attempt, why).await;
        };

        let (mut going, mut messages) = (Vec::new(), Vec::new());
        for mut row in rows {
            if let Some(flaw) = &row.event.flaw {
                refuse(&row, flaw).await;
            } else if let Some(payload) = row.payload.take() {
                messages.push(Arc::new(Message {
                    topic: row.event.topic.clone(),
                    meta: row.event.meta.clone(),
                    payload,
                }));
                going.push(row);
            }
        }
        let mut confirmed = Vec::new();
        for (row, result) in going.iter().zip(publisher.publish(&messages).await?) {
            match result {
                PublishResult::Confirmed => confirmed.push(row.event.at),
                PublishResult::Refused(why) | PublishResult::PartlyRefused(why) => {
                    refuse(row, &why).await
                }
                PublishResult::Unrouted => {
                    let at = self.broker.transport().destination();
                    let why = format!(
                        "its topic is not among the {at}: give the relay the connector's cluster and namespace"
                    );
                    refuse(row, &why).await;
                }
            }
        }
        Ok(confirmed)
    }

    async fn hold(&self, row: &PendingEvent, cause: HoldCause, attempts: u32, why: &str) {
        let (database, event) = (&self.database, &row.event);
        let hold = Hold {
            topic: event.topic.clone(),
            cause,
            attempts,
            reason: reason(why),
            retry_in: match cause {
                HoldCause::Overtaken => NEVER,
                _ => database.backoff.after(attempts),
            },
        };
        let events = [event.at];
        (database.persist("marking", |_| HeldKeys(&database.db).hold(&events, &hold))).await;
        if attempts <= 1 {
            tracing::warn!(
                "event {} holds its key {} {:?}: {}",
                event.at.event_id,
                printable(&event.key.aggregate_type),
                event.key.aggregate_id,
                hold.reason,
            );
        }
    }
}
