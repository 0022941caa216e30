//! Requests from many jobs, for a task that serves them together.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::group::parked::KEYS_AT_ONCE;

/// While requests come in company, rounds that are not full begin this far apart. Each costs the
/// database far more than a request in it does.
const SPACING: Duration = Duration::from_millis(20);

/// The shutdown began while something waited.
pub(super) struct Stopping;

pub(super) type Request<T, R> = (T, oneshot::Sender<R>);

/// Each job waits for its answer, so the number of slots bounds it.
pub(super) struct Queue<T, R> {
    sender: mpsc::UnboundedSender<Request<T, R>>,
    receiver: Mutex<mpsc::UnboundedReceiver<Request<T, R>>>,
}

impl<T, R> Default for Queue<T, R> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self {
            sender,
            receiver: receiver.into(),
        }
    }
}

impl<T, R> Queue<T, R> {
    pub async fn ask(&self, request: T) -> Result<R, Stopping> {
        let (answer, answered) = oneshot::channel();
        self.sender.send((request, answer)).map_err(|_| Stopping)?;
        answered.await.map_err(|_| Stopping)
    }

    /// For the one task that serves it.
    pub async fn requests(&self) -> MutexGuard<'_, mpsc::UnboundedReceiver<Request<T, R>>> {
        self.receiver.lock().await
    }

    /// Answers the requests in rounds. One with `enough` of them waits for no more.
    pub async fn serve<F>(&self, enough: usize, round: impl Fn(Vec<T>) -> F)
    where
        F: Future<Output = Result<Vec<R>, Stopping>>,
    {
        let (mut requests, mut waiting) = (self.requests().await, Vec::new());
        let mut not_before = Instant::now();
        while requests.recv_many(&mut waiting, KEYS_AT_ONCE).await > 0 {
            while waiting.len() < enough && Instant::now() < not_before {
                let room = KEYS_AT_ONCE - waiting.len();
                let _ = timeout_at(not_before, requests.recv_many(&mut waiting, room)).await;
            }
            let (asked, answers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
            let (began, has_company) = (Instant::now(), asked.len() > 1);
            let results = round(asked).await.unwrap_or_default();
            if has_company || !requests.is_empty() {
                not_before = began + SPACING;
            }
            for (answer, result) in answers.into_iter().zip(results) {
                let _ = answer.send(result);
            }
        }
    }
}
