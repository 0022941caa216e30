//! Handing events to the kit's handlers.

use super::{Recorded, TestOutbox};
use crate::db::RowId;
use crate::event::Encoded;
use crate::inbox::{Handler, HandlerRules, NotApplied, Offer, Source};
use crate::message::{Key, Route};
use crate::testing::{metadata, or_panic};
use crate::{DomainEvent, HandlerError, KeyedEvent, Metadata, text};

/// Handlers that record more events than this in one run are taken to feed each other.
const ENDLESS: usize = 1000;

/// A handler that failed, and on what.
struct Failure {
    place: String,
    error: NotApplied,
    /// The last of the stored events that it failed on.
    row: Option<RowId>,
}

impl Failure {
    fn panic(self) {
        panic!("{}: {}", self.place, text::with_causes(&self.error));
    }

    fn into_error(self) -> HandlerError {
        match self.error {
            NotApplied::Failed(error) | NotApplied::Contention(error, _) => error,
            NotApplied::Undecodable(error) => HandlerError::permanent(error),
            other => other.into(),
        }
    }
}

impl TestOutbox {
    /// Hands an event from another service to the handlers, and then [runs](Self::run).
    pub async fn deliver(&mut self, event: impl KeyedEvent) {
        self.deliver_for(key_of(&event), event).await;
    }

    /// Like [`deliver`](Self::deliver), for an event that does not hold its aggregate's id.
    pub async fn deliver_for(&mut self, aggregate_id: impl ToString, event: impl DomainEvent) {
        let offer = self.offer(aggregate_id, &event);
        self.run().await;
        let takers = self.takers(&offer.meta);
        let handlers = Vec::from_iter(self.handlers.iter());
        assert!(
            !takers.is_empty(),
            "no handler takes {}: there are {handlers:?}",
            offer.meta.event_type()
        );
        self.handle(&takers, &[offer])
            .await
            .unwrap_or_else(Failure::panic);
        self.run().await;
    }

    /// Hands an event to the handler of this name alone, and gives its result. The events that it records
    /// are committed, and wait for the next [`run`](Self::run).
    pub async fn deliver_to(
        &mut self,
        handler: &str,
        aggregate_id: impl ToString,
        event: impl DomainEvent,
    ) -> Result<(), HandlerError> {
        let offer = self.offer(aggregate_id, &event);
        let takers = self.takers(&offer.meta);
        let Some(only) = takers.iter().find(|taker| taker.name() == handler) else {
            panic!(
                "no handler {handler} takes {}: those that do are {takers:?}",
                offer.meta.event_type()
            );
        };
        self.handle(&[only], &[offer])
            .await
            .map_err(Failure::into_error)
    }

    /// Hands what was committed or is due to the handlers, and what they record, until all is quiet.
    /// A batch handler gets the events that follow each other and that it alone takes, in one call.
    /// A handler that fails is not retried: this panics with its name, its event and its error.
    pub async fn run(&mut self) {
        if let Err(failure) = self.run_until_failure().await {
            (self.handled, self.attempt) = (failure.row, 1);
            failure.panic();
        }
    }

    /// Like [`run`](Self::run), but it stops at a handler's error and gives that. The next run tries the event again.
    pub async fn try_run(&mut self) -> Result<(), HandlerError> {
        self.run_until_failure().await.map_err(Failure::into_error)
    }

    async fn run_until_failure(&mut self) -> Result<(), Failure> {
        // Events that were scheduled before can fall due meanwhile, and are no follow-ups.
        let most = ENDLESS + self.count_scheduled().await;
        let (mut rows, mut follow_ups) = (self.unhandled().await, 0);
        while !rows.is_empty() {
            let mut rest = &rows[..];
            while let Some((call, later)) = rest.split_at_checked(self.next_call(rest)) {
                let offer = |row: &Recorded| {
                    let mut meta = row.event.meta.clone().at_attempt(self.attempt);
                    meta.time += self.ahead().duration();
                    Offer::new(&meta, &row.payload)
                };
                let mut offers = Vec::from_iter(call.iter().map(offer));
                offers.sort_by_cached_key(|offer| Key::of(&offer.meta));
                if let Err(failure) = self.handle(&self.takers(&offers[0].meta), &offers).await {
                    let is_free = matches!(&failure.error, NotApplied::Failed(error) if error.retry_delay().is_some());
                    self.attempt += u32::from(!is_free);
                    return Err(Failure {
                        row: call.last().map(|row| row.event.at.row),
                        ..failure
                    });
                }
                (self.handled, self.attempt) = (call.last().map(|row| row.event.at.row), 1);
                rest = later;
            }
            rows = self.unhandled().await;
            follow_ups += rows.len();
            if let Some(last) = rows.last().filter(|_| follow_ups > most) {
                panic!(
                    "the handlers recorded over {ENDLESS} events and go on, with {}",
                    last.event.meta.event_type()
                );
            }
        }
        Ok(())
    }

    async fn unhandled(&self) -> Vec<Recorded> {
        self.release_due().await;
        self.rows_after(self.handled).await
    }

    fn offer(&self, aggregate_id: impl ToString, event: &impl DomainEvent) -> Offer {
        let meta = Metadata {
            context: self.context.clone(),
            time: self.now(),
            ..metadata(aggregate_id, event)
        };
        Offer::new(&meta, or_panic(Encoded::one(event)).payload.as_bytes())
    }

    fn takers(&self, meta: &Metadata) -> Vec<&Handler> {
        let route = Route::of_event(meta);
        let takes = |handler: &&Handler| handler.routes().any(|(taken, _)| taken == route);
        self.handlers.iter().filter(takes).collect()
    }

    /// How many of these events go to their handlers together. It is at least 1.
    fn next_call(&self, rows: &[Recorded]) -> usize {
        let batch = |row: &Recorded| match self.takers(&row.event.meta)[..] {
            [only] => Some((only.name(), only.settings().batch?)),
            _ => None,
        };
        let Some(first @ (_, most)) = rows.first().and_then(batch) else {
            return 1;
        };
        let same = rows.iter().take_while(|row| batch(row) == Some(first));
        same.take(most).count()
    }

    async fn handle(&self, handlers: &[&Handler], offers: &[Offer]) -> Result<(), Failure> {
        // A test of what is recorded or scheduled needs no handlers.
        if self.handlers.iter().next().is_some() || !self.handlers.empty_paths().is_empty() {
            or_panic(self.handlers.check(&self.inbox.states));
        }
        let rules = &HandlerRules::default();
        for handler in handlers {
            if self.twice {
                // A failure of the handler's own comes again below.
                let crash = |_: &mut _, _| Err("a crash".into());
                let _ = (self.inbox)
                    .apply_then(handler, offers, Source::Group(rules), crash)
                    .await;
            }
            for _ in 0..=u8::from(self.twice) {
                if let Err(error) = self.inbox.apply(handler, offers, rules).await {
                    let shown = |offer: &Offer| {
                        let payload = String::from_utf8_lossy(&offer.payload);
                        format!("{} {payload}", offer.meta.event_type())
                    };
                    let events = Vec::from_iter(offers.iter().map(shown)).join(", ");
                    let place = format!("handler {} failed on {events}", handler.name());
                    return Err(Failure {
                        place,
                        error,
                        row: None,
                    });
                }
            }
        }
        Ok(())
    }
}

fn key_of(event: &impl KeyedEvent) -> String {
    or_panic(Encoded::one(event).and_then(|event| event.own_key())).to_string()
}
