//! Charging cards through a stand-in for a payment gateway, which is slow and has a rate limit.

use std::sync::Arc;
use std::time::Duration;

use outbox_core::{HandlerError, Metadata, State, UnitOfWork, event_handler};
use sea_orm::prelude::Uuid;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::Day;
use crate::invoice::{Invoice, InvoiceIssued};

/// It takes one charge in this time.
const RATE_LIMIT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Gateway {
    busy_until: Arc<Mutex<Option<Instant>>>,
}

enum Answer {
    Charged,
    Declined,
    TooManyRequests { retry_after: Duration },
}

impl Gateway {
    /// A real gateway gives its first answer again for a key that it knows.
    async fn charge(&self, card: &str, cents: i64, idempotency_key: Uuid) -> Answer {
        sleep(Duration::from_millis(200)).await;
        let (mut busy_until, now) = (self.busy_until.lock().await, Instant::now());
        if let Some(until) = busy_until.filter(|until| *until > now) {
            return Answer::TooManyRequests {
                retry_after: until - now,
            };
        }
        *busy_until = Some(now + RATE_LIMIT);
        tracing::info!("the gateway is asked for {cents} cents under the key {idempotency_key}");
        match card {
            "declined" => Answer::Declined,
            _ => Answer::Charged,
        }
    }
}

#[event_handler(transaction = "late", concurrency = 50)]
async fn charge(
    event: InvoiceIssued,
    uow: &mut UnitOfWork,
    meta: &Metadata,
    State(gateway): State<Gateway>,
    State(day): State<Day>,
) -> Result<(), HandlerError> {
    let answer = gateway
        .charge(&event.card, event.cents, meta.event_id())
        .await;
    if let Answer::TooManyRequests { retry_after } = answer {
        return Err(HandlerError::retry_after(
            retry_after,
            "429 Too Many Requests",
        ));
    }
    let mut invoice = uow.load::<Invoice>(meta.aggregate_id()).await?;
    match answer {
        Answer::Charged => drop(invoice.pay()),
        _ => drop(invoice.await_payment(day)),
    }
    Ok(uow.save(&mut invoice).await?)
}
