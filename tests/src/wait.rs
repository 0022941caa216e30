//! Waiting on a condition instead of sleeping.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long any single wait of the harness lasts. It is sized for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls `condition` until it holds, and panics with `description` after [`PATIENCE`].
///
/// ```no_run
/// # async fn example(db: outbox_tests::TestDb) {
/// outbox_tests::eventually("an order is stored", async || db.count("orders").await > 0).await;
/// # }
/// ```
pub async fn eventually(description: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_equals(description, true, condition).await;
}

/// Polls `read` until it returns `expected`. On failure it also shows the last value read.
pub async fn eventually_equals<T, E>(
    description: &str,
    expected: E,
    mut read: impl AsyncFnMut() -> T,
) where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    let mut last = None;
    let poll = async {
        let mut pause = Duration::from_millis(5);
        while *last.insert(read().await) != expected {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    };
    if timeout(PATIENCE, poll).await.is_err() {
        let last = last.map_or("nothing".to_owned(), |value| format!("{value:?}"));
        panic!("waited {PATIENCE:?} until {description}: expected {expected:?}, last saw {last}");
    }
}

/// Awaits `future`, and panics with `description` after [`PATIENCE`].
pub async fn soon<T>(description: &str, future: impl IntoFuture<Output = T>) -> T {
    timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("waited {PATIENCE:?} until {description}"))
}
