//! A customer's subscription, and its trial.

use outbox_core::{
    DomainEvent, HandlerError, Metadata, Schedule, UnitOfWork, Unschedule, aggregate, event_handler,
};
use schemars::JsonSchema;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Day;

const TRIAL: &str = "trial";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, DeriveEntityModel)]
#[sea_orm(table_name = "subscriptions")]
pub struct Model {
    /// The customer's.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub seats: i32,
    #[serde(skip)]
    pub card: String,
    pub status: Status,
    pub version: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Trial,
    Active,
    Cancelled,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct SubscriptionStarted {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(aggregate = "Subscription")]
pub struct TrialEnded {}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct SubscriptionActivated {
    pub seats: i32,
    pub card: String,
}

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct SubscriptionCancelled {}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("a subscription has 1 to 1,000 seats")]
    Seats,
    #[error("a card's token has 1 to 50 letters and digits")]
    Card,
    #[error("the trial is over")]
    NoTrial,
    #[error("the invoice is not open")]
    NothingDue,
}

pub type Subscription = Model;

#[aggregate]
impl Subscription {
    #[command]
    pub fn start(
        customer: &str,
        seats: i32,
        card: String,
        Day(day): Day,
    ) -> Result<(Self, Start), Refusal> {
        if !(1..=1000).contains(&seats) {
            return Err(Refusal::Seats);
        }
        if !(1..=50).contains(&card.len()) || !card.chars().all(char::is_alphanumeric) {
            return Err(Refusal::Card);
        }
        let subscription = Self {
            id: customer.into(),
            seats,
            card,
            status: Status::Trial,
            version: 0,
        };
        Ok((
            subscription,
            (
                SubscriptionStarted {},
                Schedule::new(TRIAL, TrialEnded {}, day * 14),
            ),
        ))
    }

    #[command]
    pub fn cancel(&mut self) -> Result<(SubscriptionCancelled, Unschedule<TrialEnded>), Refusal> {
        if self.status != Status::Trial {
            return Err(Refusal::NoTrial);
        }
        self.status = Status::Cancelled;
        Ok((SubscriptionCancelled {}, Unschedule::new(TRIAL)))
    }

    /// The end of the trial may have been on its way when it was cancelled.
    #[command]
    fn activate(&mut self) -> Option<SubscriptionActivated> {
        (self.status == Status::Trial).then(|| {
            self.status = Status::Active;
            SubscriptionActivated {
                seats: self.seats,
                card: self.card.clone(),
            }
        })
    }
}

type Start = (SubscriptionStarted, Schedule<TrialEnded>);

#[event_handler]
async fn end_trial(
    _: TrialEnded,
    uow: &mut UnitOfWork,
    meta: &Metadata,
) -> Result<(), HandlerError> {
    let mut subscription = uow.load::<Subscription>(meta.aggregate_id()).await?;
    subscription.activate();
    Ok(uow.save(&mut subscription).await?)
}
