//! A relay's settings.

use std::time::Duration;

use outbox_core::Outbox;

use super::Mode;
use super::plan::Pattern;
use crate::cleanup::NamedRetention;
use crate::history::PAYLOAD_LIMIT;
use crate::task::{Backoff, check_duration};
use crate::{Broker, Error, Keep, Retention};

const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// No broker takes more by default.
const LARGEST_PAYLOAD: usize = 128 << 20;

/// The settings of a [`Relay`](super::Relay).
#[derive(Clone, Debug)]
#[must_use]
pub struct RelayBuilder {
    pub(super) outbox: Outbox,
    pub(super) broker: Broker,
    pub(super) mode: Mode,
    beside_debezium: bool,
    allow_unrouted: Vec<String>,
    pub(super) poll_interval: Duration,
    pub(super) backoff: Backoff,
    pub(super) lease: Duration,
    pub(super) payload_limit: usize,
    pub(super) shutdown_grace: Duration,
    pub(super) retention: Option<NamedRetention>,
}

impl RelayBuilder {
    pub(super) fn new(outbox: &Outbox, broker: &Broker, mode: Mode) -> Self {
        Self {
            outbox: outbox.clone(),
            broker: broker.clone(),
            mode,
            beside_debezium: mode == Mode::Debezium,
            allow_unrouted: Vec::new(),
            poll_interval: Duration::from_secs(1),
            backoff: Backoff::RECONNECT,
            lease: Duration::from_secs(7),
            payload_limit: outbox.payload_limit().clamp(PAYLOAD_LIMIT, LARGEST_PAYLOAD),
            shutdown_grace: Duration::from_secs(5),
            retention: None,
        }
    }

    /// Learns of new events from PostgreSQL's log, whoever wrote them, and polls only while the
    /// log is out of reach or a key is held. It needs `wal_level = logical` and a role with
    /// `REPLICATION`. Its slot is temporary, so a relay that is down keeps no WAL.
    #[cfg(feature = "cdc")]
    pub fn cdc(mut self) -> Self {
        self.mode = Mode::Cdc;
        self
    }

    /// Counts events of matching topics as published even if no queue takes them, so that nobody
    /// may ever get them. By default they stay pending and hold their keys until a queue is bound.
    ///
    /// In the pattern, `*` stands for one word and `#` for any number. Call it once per pattern.
    pub fn allow_unrouted(mut self, pattern: impl Into<String>) -> Self {
        self.allow_unrouted.push(pattern.into());
        self
    }

    /// Sets how often it looks for events that no commit told it of. The default is 1 s.
    ///
    /// A unit of work wakes relays in its own process at once, and on PostgreSQL those in others
    /// too. The timer is for other writers, other databases, and wake-ups that were lost.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// Sets the waits between reconnects, retries of a refused event and probes of an unrouted
    /// topic. They double from `first` to `longest`, by default from 100 ms to 5 s. Where each
    /// retry may give other groups a copy, they go on to 12 times `longest`.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff { first, longest };
        self
    }

    /// Sets how long other relays wait before they take over from this one, if it dies or is
    /// paused. The default is 7 s, and the least 1 s. It is renewed three times as often.
    pub fn lease(mut self, lasts: Duration) -> Self {
        self.lease = lasts;
        self
    }

    /// Sets the largest payload that it loads, up to 128 MiB. A larger event holds its key unread. The
    /// default is 16 MiB, or the outbox's own limit if that is higher.
    ///
    /// ```no_run
    /// # fn large(relay: outbox_runtime::RelayBuilder) {
    /// let relay = relay.payload_limit(64 << 20);
    /// # }
    /// ```
    pub fn payload_limit(mut self, bytes: usize) -> Self {
        self.payload_limit = bytes;
        self
    }

    /// Sets how long a shutdown waits for events that are on their way. The default is 5 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Sets what becomes of published events, and stores that in the database for every relay.
    /// Without it the relay follows what is stored: at first, archive after 7 days and delete after 90.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention = Some(NamedRetention::whole(retention));
        self
    }

    /// For the program's flags: a time that is missing stays as the database has it.
    #[doc(hidden)]
    pub fn retention_flags(
        mut self,
        published: Option<Keep>,
        archived: Option<Keep>,
        archive: bool,
    ) -> Self {
        self.retention = Some(NamedRetention {
            published,
            archived,
            archive,
        });
        self
    }

    pub(super) fn check(&self) -> Result<Vec<Pattern>, Error> {
        if self.mode == Mode::Cdc && self.beside_debezium {
            return Err(Error::setting(
                "the mode",
                "a relay beside Debezium reads no log",
            ));
        }
        check_duration("the poll interval", self.poll_interval)?;
        check_duration(
            "the shutdown grace",
            self.shutdown_grace.max(Duration::from_millis(1)),
        )?;
        check_duration("the lease", self.lease)?;
        if self.lease < SHORTEST_LEASE {
            return Err(Error::setting("the lease", "it is shorter than 1 s"));
        }
        if !(1..=LARGEST_PAYLOAD).contains(&self.payload_limit) {
            let reason = format!("{} bytes is not between 1 and 128 MiB", self.payload_limit);
            return Err(Error::setting("the payload limit", reason));
        }
        self.backoff.check("the relay's back-off")?;
        self.allow_unrouted
            .iter()
            .map(|text| Pattern::parse(text))
            .collect()
    }
}
