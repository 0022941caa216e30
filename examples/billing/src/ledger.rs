//! A customer's ledger. It has no table: its events are its state.

use outbox_core::{DomainEvent, HandlerError, Metadata, UnitOfWork, aggregate, event_handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::invoice::InvoiceChange;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct LedgerOpened {
    #[event(key)]
    pub customer: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct LedgerPosted {
    pub cents: i64,
    pub text: String,
}

#[derive(DomainEvent)]
pub enum LedgerEvent {
    Opened(LedgerOpened),
    Posted(LedgerPosted),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    due_cents: i64,
    postings: u64,
}

#[aggregate(events = LedgerEvent)]
impl Ledger {
    #[command]
    pub fn open(customer: &str) -> (Self, LedgerOpened) {
        (
            Self::default(),
            LedgerOpened {
                customer: customer.into(),
            },
        )
    }

    #[command]
    fn post(&self, cents: i64, text: &str) -> LedgerPosted {
        LedgerPosted {
            cents,
            text: text.into(),
        }
    }

    #[apply]
    fn apply(&mut self, event: &LedgerEvent) {
        if let LedgerEvent::Posted(posted) = event {
            self.due_cents += posted.cents;
            self.postings += 1;
        }
    }
}

#[event_handler]
async fn book(
    change: InvoiceChange,
    uow: &mut UnitOfWork,
    meta: &Metadata,
) -> Result<(), HandlerError> {
    let mut ledger = uow.load::<Ledger>(meta.aggregate_id()).await?;
    match change {
        InvoiceChange::Issued(issued) => ledger.post(issued.cents, "Invoice"),
        InvoiceChange::Reminded(reminded) => ledger.post(reminded.fee_cents, "Reminder"),
        InvoiceChange::Paid(paid) => ledger.post(-paid.cents, "Payment"),
        InvoiceChange::WrittenOff(off) => ledger.post(-off.cents, "Write-off"),
    };
    Ok(uow.save(&mut ledger).await?)
}
