//! Trying again, and how long to wait before that.
//!
//! The wait is a function of the attempt's number, because that number is often kept in the database.

use std::convert::Infallible;
use std::time::Duration;

use backon::Retryable;

use crate::Error;

/// The longest wait or time-out that a setting may ask for. It keeps time arithmetic from overflowing.
const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// Waits that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// For reconnects, refusals and probes.
    pub const RECONNECT: Self = Self {
        first: Duration::from_millis(100),
        longest: Duration::from_secs(5),
    };

    /// The wait after this many failures in a row, from 1.
    pub fn after(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(factor).min(self.longest)
    }

    /// Tries work until it succeeds. It is told the attempt's number, and reports its own failures.
    pub async fn retry<T, E, F>(self, mut work: impl FnMut(u32) -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let numbers = || std::iter::successors(Some(1_u32), |n| Some(n.saturating_add(1)));
        let mut attempts = numbers();
        let attempt = || work(attempts.next().unwrap_or(u32::MAX));
        let pauses = numbers().map(move |failures| self.after(failures));
        match attempt.retry(pauses).await.ok() {
            Some(done) => done,
            // The pauses never run out.
            None => std::future::pending().await,
        }
    }

    /// Repeats work for ever: after the pause that it gives, or after the back-off if it fails.
    pub async fn repeat<E, F>(self, mut work: impl FnMut(u32) -> F) -> Infallible
    where
        F: Future<Output = Result<Duration, E>>,
    {
        loop {
            tokio::time::sleep(self.retry(&mut work).await).await;
        }
    }

    pub fn check(self, setting: &'static str) -> Result<(), Error> {
        check_duration(setting, self.first)?;
        check_duration(setting, self.longest)?;
        if self.first > self.longest {
            return Err(Error::setting(
                setting,
                "the first wait is longer than the longest",
            ));
        }
        Ok(())
    }
}

pub(crate) fn check_duration(setting: &'static str, duration: Duration) -> Result<(), Error> {
    if duration < Duration::from_millis(1) || duration > LONGEST {
        return Err(Error::setting(
            setting,
            format!("{duration:?} is not between 1 ms and 30 days"),
        ));
    }
    Ok(())
}
