//! What every background task needs: a way to try again, and a health that says why it must.

mod backoff;
mod health;
mod health_log;

pub(crate) use backoff::{Backoff, check_duration};
pub use health::{Health, Part, Problem};
pub(crate) use health_log::HealthLog;
