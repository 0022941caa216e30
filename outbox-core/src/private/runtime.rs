//! What outbox-runtime builds on. It imports these modules once, at its root.

#[cfg(feature = "orm")]
pub mod db {
    pub use crate::db::*;
    pub use crate::history::{
        StoredEvent, columns as event_columns, columns_cut_at as event_columns_cut_at,
        read as read_event,
    };
    pub use crate::schema::{Format, Schema, check_version};
    pub use crate::write::insert::EVENT_COLUMNS;
    pub use crate::write::scheduled::{DueEvent, ScheduledEvents};
    pub use crate::write::wake::{SoleRelay, Waker};
}

#[cfg(feature = "orm")]
pub mod inbox {
    pub use crate::inbox::*;
}

#[cfg(feature = "orm")]
pub mod message {
    pub use crate::event::context::is_reserved_header;
    pub use crate::event::topic::DEFAULT_EXCHANGE;
    pub use crate::message::{Envelope, Key, Route, continue_trace};
}

pub mod text {
    pub use crate::text::*;
}
