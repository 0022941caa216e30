//! The kit's clock, and the scheduled events that it releases.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::TestOutbox;
use crate::db::{Micros, Row, sql};
use crate::testing::or_panic;
use crate::write::scheduled::ScheduledEvents;
use crate::{Incoming, RawEvent};

impl TestOutbox {
    /// Moves time on. Each scheduled event goes at its own time, and its handlers [run](Self::run) then,
    /// so what they schedule goes too if it falls within the span.
    pub async fn advance(&mut self, span: Duration) {
        let end = self.ahead() + Micros::of(span);
        self.run().await;
        while let Some(next) = or_panic(self.schedules().due(end, 1).await).pop() {
            self.outbox()
                .writer
                .set_clock_ahead(next.wait.clamp(self.ahead(), end));
            self.run().await;
        }
        self.outbox().writer.set_clock_ahead(end);
    }

    /// The real time, plus all that [`advance`](Self::advance) has added. Handlers see it in `Metadata::time`.
    pub fn now(&self) -> DateTime<Utc> {
        Utc::now() + self.ahead().duration()
    }

    /// The events of this type or set that wait for their time, the earliest first.
    pub async fn scheduled<E: Incoming>(&self) -> Vec<E> {
        let select = sql!(
            "SELECT aggregate_type, event_type, event_version, @payload(e) FROM outbox_scheduled_events e ORDER BY due_at, event_id"
        );
        let read = |row: &mut Row| {
            Ok(E::decode(&RawEvent {
                aggregate_type: &row.text()?,
                event_type: &row.text()?,
                version: row.attempts()?,
                payload: &row.opt_text_bytes()?.unwrap_or_default(),
            }))
        };
        let events = or_panic(self.outbox().database().query(select, read).await);
        or_panic(events.into_iter().flatten().collect())
    }

    pub(super) fn ahead(&self) -> Micros {
        self.outbox().writer.clock_ahead()
    }

    pub(super) async fn count_scheduled(&self) -> usize {
        let count = sql!("SELECT COUNT(*) FROM outbox_scheduled_events");
        or_panic(self.outbox().database().query_one(count, Row::count).await).unwrap_or(0) as usize
    }

    pub(super) async fn release_due(&self) {
        loop {
            let due = or_panic(self.schedules().due(self.ahead(), 500).await);
            if due.is_empty() {
                return;
            }
            or_panic(self.schedules().release(&due).await);
        }
    }

    fn schedules(&self) -> ScheduledEvents<'_> {
        ScheduledEvents(self.outbox().database())
    }
}
