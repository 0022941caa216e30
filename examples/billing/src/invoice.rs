//! A customer's invoice, and the reminders for one that is not paid.

pub mod line;

use outbox_core::{
    DomainEvent, HandlerError, Metadata, Schedule, State, UnitOfWork, Unschedule, aggregate,
    event_handler,
};
use schemars::JsonSchema;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Day;
use crate::subscription::SubscriptionActivated;

const DUNNING: &str = "dunning";
const REMINDERS: i32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, DeriveEntityModel)]
#[sea_orm(table_name = "invoices")]
pub struct Model {
    /// The customer's, since this example bills only once.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub status: Status,
    pub reminders: i32,
    pub version: i64,
    #[sea_orm(ignore)]
    pub lines: Vec<line::Model>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Open,
    Paid,
    WrittenOff,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct InvoiceIssued {
    pub cents: i64,
    pub card: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct InvoiceOverdue {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct InvoiceReminded {
    pub fee_cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct InvoicePaid {
    pub cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Invoice")]
pub struct InvoiceWrittenOff {
    pub cents: i64,
}

/// What changes the amount that is due.
#[derive(DomainEvent)]
pub enum InvoiceChange {
    Issued(InvoiceIssued),
    Reminded(InvoiceReminded),
    Paid(InvoicePaid),
    WrittenOff(InvoiceWrittenOff),
}

pub type Invoice = Model;

#[aggregate(children = lines)]
impl Invoice {
    #[command]
    fn issue(customer: &str, seats: i32, card: String) -> (Self, InvoiceIssued) {
        let lines = vec![
            line::Model::new("Base fee", 1000),
            line::Model::new(format!("{seats} seats"), 500 * i64::from(seats)),
        ];
        let invoice = Self {
            id: customer.into(),
            status: Status::Open,
            reminders: 0,
            version: 0,
            lines,
        };
        let cents = invoice.cents();
        (invoice, InvoiceIssued { cents, card })
    }

    #[command]
    pub fn pay(&mut self) -> Option<(InvoicePaid, Unschedule<InvoiceOverdue>)> {
        (self.status == Status::Open).then(|| {
            self.status = Status::Paid;
            (
                InvoicePaid {
                    cents: self.cents(),
                },
                Unschedule::new(DUNNING),
            )
        })
    }

    #[command]
    pub fn await_payment(&self, Day(day): Day) -> Option<Schedule<InvoiceOverdue>> {
        (self.status == Status::Open).then(|| Schedule::new(DUNNING, InvoiceOverdue {}, day * 3))
    }

    /// A payment may have come after the time-out went.
    #[command]
    fn time_out(&mut self) -> Option<InvoiceChange> {
        if self.status != Status::Open {
            return None;
        }
        if self.reminders == REMINDERS {
            self.status = Status::WrittenOff;
            return Some(InvoiceChange::WrittenOff(InvoiceWrittenOff {
                cents: self.cents(),
            }));
        }
        let fee_cents = 200;
        self.reminders += 1;
        self.lines.push(line::Model::new("Reminder", fee_cents));
        Some(InvoiceChange::Reminded(InvoiceReminded { fee_cents }))
    }

    fn cents(&self) -> i64 {
        self.lines.iter().map(|line| line.cents).sum()
    }
}

#[event_handler]
async fn issue(
    event: SubscriptionActivated,
    uow: &mut UnitOfWork,
    meta: &Metadata,
) -> Result<(), HandlerError> {
    uow.create(Invoice::issue(meta.aggregate_id(), event.seats, event.card))
        .await?;
    Ok(())
}

#[event_handler]
async fn dun(
    _: InvoiceOverdue,
    uow: &mut UnitOfWork,
    meta: &Metadata,
    State(day): State<Day>,
) -> Result<(), HandlerError> {
    let mut invoice = uow.load::<Invoice>(meta.aggregate_id()).await?;
    invoice.time_out();
    invoice.await_payment(day);
    Ok(uow.save(&mut invoice).await?)
}
