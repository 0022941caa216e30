//! The relay's tables, each with its SQL.

mod conditions;
pub(crate) mod held_keys;
mod leases;
mod overtaken;
mod pending;

pub(crate) use held_keys::{HeldKeys, HoldScan};
pub(crate) use leases::{LeaseTable, Leases, RelayId, RelayRoute, RelayRow};
pub(super) use overtaken::OvertakenEvents;
pub(super) use pending::{PendingEvent, PendingEvents, Scan};
