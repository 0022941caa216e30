//! The tables of a group: its record, its inbox, and its parked and kept messages.
//!
//! Consumers write them, and so do `local:`, the audit and operators. Each type here is one table of
//! one group, and takes the database and the group's name.

mod inbox;
mod kept;
pub(crate) mod parked;
mod record;
mod roster;
mod shards;

pub(crate) use inbox::InboxRows;
pub(crate) use kept::KeptMessages;
pub(crate) use parked::{Disposition, NewParked, ParkedMessages, State};
#[cfg(feature = "dashboard")]
pub(crate) use record::INSTANCE_LEASE;
pub(crate) use record::{CaughtUp, GroupRecord, Groups, Heartbeat, Registration, Renewal};
pub(crate) use roster::{GroupRow, HandlerRoute, HandlerRow, Roster};
pub(crate) use shards::{Resharding, Shard, Shards, Share};
