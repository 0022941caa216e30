//! Every macro, under the strictest lints, in a crate that knows `outbox-core` by another name.

#![deny(warnings, missing_docs, clippy::pedantic)]
#![deny(unused_qualifications, unused_results, rust_2018_idioms)]

use renamed::{DomainEvent, HandlerError, Metadata, State, UnitOfWork, aggregate, event_handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The first version of [`ParcelSent`].
#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(crate = renamed, name = "ParcelSent")]
pub struct ParcelSentV1(i64);

/// A parcel left the depot.
#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(crate = "renamed", version = 2, upgrades = ParcelSentV1, topic = "parcel.left")]
pub struct ParcelSent {
    #[event(key)]
    id: i64,
}

impl From<ParcelSentV1> for ParcelSent {
    fn from(old: ParcelSentV1) -> Self {
        Self { id: old.0 }
    }
}

/// Anything that happens to a parcel.
#[derive(DomainEvent)]
#[event(crate = renamed)]
pub enum ParcelChange {
    /// It left the depot.
    Sent(ParcelSent),
}

#[allow(missing_docs)]
mod parcels {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
    #[sea_orm(table_name = "parcels")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub version: i32,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

/// A public aggregate.
pub type Parcel = parcels::Model;

#[aggregate(crate = renamed)]
impl Parcel {
    /// Sends a new parcel.
    #[command]
    #[must_use]
    pub fn send(id: i64) -> (Self, ParcelSent) {
        (Self { id, version: 0 }, ParcelSent { id })
    }

    /// Sends it again, as [`Self::send`] did.
    ///
    /// # Errors
    /// If the id does not fit.
    #[command]
    pub fn resend<Id: TryInto<i64>>(&mut self, id: Id) -> Result<ParcelChange, Id::Error> {
        self.id = id.try_into()?;
        Ok(ParcelChange::Sent(ParcelSent { id: self.id }))
    }
}

#[derive(Clone)]
struct Private(Parcel);

impl From<Parcel> for Private {
    fn from(parcel: Parcel) -> Self {
        Self(parcel)
    }
}

impl From<Private> for Parcel {
    fn from(private: Private) -> Self {
        private.0
    }
}

#[aggregate(crate = renamed, model = Parcel)]
impl Private {
    #[command]
    #[expect(clippy::unused_self)]
    pub fn touch(&self) {}
}

#[event_handler(crate = renamed)]
async fn notify(_: ParcelSent) -> Result<(), HandlerError> {
    Ok(())
}

mod billing {
    use super::{HandlerError, Metadata, ParcelChange, State, UnitOfWork, event_handler};

    #[event_handler(crate = renamed, name = "charge_postage")]
    async fn charge(
        _: ParcelChange,
        _: &mut UnitOfWork,
        _: &Metadata,
        _: State<u32>,
    ) -> Result<(), HandlerError> {
        Ok(())
    }
}
