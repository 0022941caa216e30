//! Times by a database's clock, as the integer columns hold them.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::{Row, Store};
use crate::Error;

/// Microseconds: a time since 1970, or the difference of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub i64);

impl Micros {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn of(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }

    pub fn at(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_micros())
    }

    /// Zero if it is negative.
    pub fn duration(self) -> Duration {
        Duration::from_micros(self.0.max(0).unsigned_abs())
    }

    pub fn time(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default()
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.0)
    }
}

impl Store {
    pub async fn clock(&self) -> Result<Micros, Error> {
        let now = self.query(|sql| format!("SELECT {}", sql.clock()), Row::micros);
        Ok(now.await?.pop().unwrap_or_default())
    }
}
