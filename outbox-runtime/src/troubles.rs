//! Noting trouble as it comes and goes. The log gets one line when it starts and one when it ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::Utc;
use outbox_core::__private::store::Trouble;
use outbox_core::__private::text;
use tokio::time::Instant;

use crate::{Health, Part, Problem};

/// A deadlock or a busy SQLite file is no outage until it has come this often in a row.
const QUIET_CONTENTION: u32 = 3;

/// The writing side of [`Health`], shared by the tasks of one relay or consumer.
#[derive(Clone, Debug)]
pub(crate) struct Troubles {
    /// Who is in trouble, for the log: `relay` or `group inventory`.
    who: Arc<str>,
    open: Arc<Mutex<BTreeMap<Part, Open>>>,
    /// When the database's last trouble ended.
    database_back: Arc<Mutex<Option<Instant>>>,
}

/// A part stays in trouble until every activity that failed on it has worked again. Otherwise a
/// database that reads but cannot write would start and end its trouble with each attempt.
#[derive(Debug)]
struct Open {
    problem: Problem,
    failing: Vec<&'static str>,
}

impl Troubles {
    pub fn new(who: impl Into<Arc<str>>) -> Self {
        Self {
            who: who.into(),
            open: Arc::default(),
            database_back: Arc::default(),
        }
    }

    /// An activity, such as `"marking"`, has failed. Only the first failure of a part is logged.
    pub fn begin(&self, part: Part, activity: &'static str, error: &dyn std::error::Error) {
        let reason = text::reason(&text::with_causes(error));
        let mut open = self.lock();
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

    /// [`begin`](Self::begin) for a database statement. One that was sent during an outage may time
    /// out after its end, and is then no news.
    pub fn statement_failed(
        &self,
        activity: &'static str,
        error: &dyn std::error::Error,
        (trouble, in_a_row): (Trouble, u32),
        sent: Instant,
    ) {
        let matters = trouble != Trouble::Contention || in_a_row > QUIET_CONTENTION;
        if matters && self.database_back().is_none_or(|back| back <= sent) {
            self.begin(Part::Database, activity, error);
        }
    }

    fn database_back(&self) -> MutexGuard<'_, Option<Instant>> {
        self.database_back
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// An activity has worked.
    pub fn end(&self, part: Part, activity: &'static str) {
        let mut all = self.lock();
        let Some(open) = all.get_mut(&part) else {
            return;
        };
        open.failing.retain(|failing| *failing != activity);
        if open.failing.is_empty() {
            let seconds = (Utc::now() - open.problem.since).as_seconds_f64();
            tracing::info!("{} has the {part} back after {seconds:.1} s", self.who);
            all.remove(&part);
            if part == Part::Database {
                *self.database_back() = Some(Instant::now());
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
        let mut all = self.lock();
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
        struct Alive(Troubles);
        impl Drop for Alive {
            fn drop(&mut self) {
                let (part, reason) = (Part::Task, format!("{} has stopped", self.0.who));
                let problem = Problem {
                    part,
                    reason,
                    since: Utc::now(),
                };
                self.0.lock().insert(
                    part,
                    Open {
                        problem,
                        failing: Vec::new(),
                    },
                );
            }
        }
        Alive(self.clone())
    }

    pub fn health(&self) -> Health {
        Health {
            problems: self
                .lock()
                .values()
                .map(|open| open.problem.clone())
                .collect(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Part, Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
