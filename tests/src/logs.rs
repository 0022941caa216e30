//! The log lines of one test, kept apart from those of the tests that run beside it.
//!
//! One subscriber serves the process, and writes to the test that owns the current thread.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex, Once};

use tracing_subscriber::EnvFilter;

use crate::eventually;

const DEFAULT_FILTER: &str = "warn,outbox=info,suite=info";

thread_local! {
    static CURRENT: RefCell<Option<Logs>> = const { RefCell::new(None) };
}

/// What this test and its tasks have logged through `tracing`. A failed test prints it too.
///
/// A line looks like ` WARN outbox_runtime::relay: message field=value`. The workspace's crates are
/// recorded from INFO and others from WARN, unless `OUTBOX_TEST_LOG` holds another filter.
#[derive(Clone, Debug, Default)]
pub struct Logs(Arc<Mutex<Vec<String>>>);

impl Logs {
    /// The log of the current test. Under the harness's macros it reaches back to the test's start.
    pub fn capture() -> Self {
        static SUBSCRIBER: Once = Once::new();
        SUBSCRIBER.call_once(|| {
            let filter = EnvFilter::try_from_env("OUTBOX_TEST_LOG");
            tracing_subscriber::fmt()
                .with_env_filter(filter.unwrap_or_else(|_| DEFAULT_FILTER.into()))
                .with_ansi(false)
                .without_time()
                .with_writer(|| CurrentTest)
                .init();
        });
        CURRENT.with_borrow_mut(|logs| logs.get_or_insert_default().clone())
    }

    pub(crate) fn attach(&self) {
        CURRENT.set(Some(self.clone()));
    }

    /// Every line so far.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// The lines so far that contain `text`.
    pub fn containing(&self, text: &str) -> Vec<String> {
        let mut lines = self.lines();
        lines.retain(|line| line.contains(text));
        lines
    }

    /// Waits until a line contains `text`, and returns the first that does.
    pub async fn wait_for_line(&self, text: &str) -> String {
        let description = format!("a log line contains {text:?}");
        eventually(&description, async || !self.containing(text).is_empty()).await;
        self.containing(text).swap_remove(0)
    }
}

struct CurrentTest;

impl io::Write for CurrentTest {
    // The subscriber writes each line whole.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        eprint!("{line}");
        // A thread that is ending may log after its locals are gone.
        if let Ok(Some(logs)) = CURRENT.try_with(|logs| logs.borrow().clone()) {
            logs.0.lock().unwrap().push(line.trim_end().to_owned());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
