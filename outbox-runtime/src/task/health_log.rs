//! Recording problems as they come and go. The log gets one line when one starts and one when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::db::{Db, ErrorClass};
use crate::{Health, Part, Problem, text};

/// A deadlock or a busy SQLite file is no outage until it has come this often in a row.
const QUIET_CONTENTION: u32 = 3;

/// The writing side of [`Health`], shared by the tasks of one relay or consumer.
#[derive(Clone, Debug)]
pub(crate) struct HealthLog {
    /// Whose health it is, for the log: `relay` or `group inventory`.
    who: Arc<str>,
    open: Arc<Mutex<BTreeMap<Part, Open>>>,
    /// When the database's last problem ended.
    database_back: Arc<Mutex<Option<Instant>>>,
}

/// A part has its problem until every activity that failed on it has worked again. Otherwise a
/// database that reads but cannot write would start and end its problem with each attempt.
#[derive(Debug)]
struct Open {
    problem: Problem,
    failing: Vec<&'static str>,
}

impl HealthLog {
    pub fn new(who: impl Into<Arc<str>>) -> Self {
        Self {
            who: who.into(),
            open: Arc::default(),
            database_back: Arc::default(),
        }
    }

    /// An activity, such as `"marking"`, has failed. Only the first failure of a part is logged.
    pub fn begin(&self, part: Part, activity: &'static str, error: &dyn std::error::Error) {
        let reason = text::reason_of(error);
        let mut open = self.open.lock();
        let open = open.entry(part).or_insert_with(|| {
            tracing::warn!("{} is waiting for the {part}: {reason}", self.who);
            Open {
                problem: Problem {
                    part,
                    reason: String::new(),
                    since: Utc::now(),
                },
                failing: Vec::new(),
            }
        });
        open.problem.reason = reason;
        if !open.failing.contains(&activity) {
            open.failing.push(activity);
        }
    }

    /// Runs one attempt at database work, and records how it went. A statement that was sent during
    /// an outage may time out after its end, and is then not recorded.
    pub async fn observe<T>(
        &self,
        db: &Db,
        (activity, attempt): (&'static str, u32),
        work: impl Future<Output = Result<T, outbox_core::Error>>,
    ) -> Result<T, outbox_core::Error> {
        let (sent, result) = (Instant::now(), work.await);
        match &result {
            Ok(_) => self.end(Part::Database, activity),
            Err(error) => {
                let matters =
                    db.classify(error) != ErrorClass::Contention || attempt > QUIET_CONTENTION;
                if matters && self.database_back.lock().is_none_or(|back| back <= sent) {
                    self.begin(Part::Database, activity, error);
                }
            }
        }
        result
    }

    /// For periodic work beside a task's main job, which reports outages and contention itself.
    pub fn note_lasting<T>(
        &self,
        db: &Db,
        activity: &'static str,
        result: &Result<T, outbox_core::Error>,
    ) {
        if !result
            .as_ref()
            .is_err_and(|error| db.classify(error).is_transient())
        {
            self.note(Part::Database, activity, result);
        }
    }

    /// An activity has worked.
    pub fn end(&self, part: Part, activity: &'static str) {
        let mut all = self.open.lock();
        let Some(open) = all.get_mut(&part) else {
            return;
        };
        open.failing.retain(|failing| *failing != activity);
        if open.failing.is_empty() {
            let seconds = (Utc::now() - open.problem.since).as_seconds_f64();
            tracing::info!("{} has the {part} back after {seconds:.1} s", self.who);
            all.remove(&part);
            if part == Part::Database {
                *self.database_back.lock() = Some(Instant::now());
            }
        }
    }

    /// [`begin`](Self::begin) or [`end`](Self::end), as the result says.
    pub fn note<T, E: std::error::Error>(
        &self,
        part: Part,
        activity: &'static str,
        result: &Result<T, E>,
    ) {
        match result {
            Ok(_) => self.end(part, activity),
            Err(error) => self.begin(part, activity, error),
        }
    }

    /// Sets or clears a problem that is no outage. The caller does the logging.
    pub fn show(&self, part: Part, reason: Option<String>) {
        let mut all = self.open.lock();
        let since = all
            .remove(&part)
            .map_or_else(Utc::now, |open| open.problem.since);
        if let Some(reason) = reason {
            let (reason, failing) = (text::reason(&reason), Vec::new());
            let problem = Problem {
                part,
                reason,
                since,
            };
            all.insert(part, Open { problem, failing });
        }
    }

    /// Held by the background task. However that ends, its health then says so.
    pub fn alive(&self) -> impl Drop + use<> {
        struct Alive(HealthLog);
        impl Drop for Alive {
            fn drop(&mut self) {
                self.0
                    .show(Part::Task, Some(format!("{} has stopped", self.0.who)));
            }
        }
        Alive(self.clone())
    }

    pub fn current(&self) -> Health {
        Health {
            problems: self
                .open
                .lock()
                .values()
                .map(|open| open.problem.clone())
                .collect(),
        }
    }
}
