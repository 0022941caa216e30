//! What happens to a connection when SeaORM lets go of it.
//!
//! SeaORM never lends a transaction's connection. When that is dropped, sqlx spawns a task on the
//! current runtime, which pings it with no deadline and puts it back. Ending that task closes the
//! connection and frees its place in the pool. So we choose the runtime that the task goes to.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, sleep};

/// Two runtimes take the tasks in turns of this length. One whose tasks are not done shortly before
/// its next turn is replaced.
const TURN: Duration = Duration::from_secs(5);

/// Where a connection that is dropped goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    /// Back to the pool if it answers within 5 to 10 seconds. Otherwise it is closed.
    Return,
    Close,
}

impl Release {
    /// Applies to the connections that `work` drops.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let runtime = match self {
            Self::Return => ON_DUTY[turns(BEGAN.elapsed()) as usize % 2].lock().clone(),
            Self::Close => STOPPED.clone(),
        };
        let _entered = runtime.as_ref().map(Handle::enter);
        work()
    }
}

/// Closes the connection that its value holds, unless that is taken out first.
pub(super) struct CloseOnDrop<T>(pub Option<T>);

impl<T> Drop for CloseOnDrop<T> {
    fn drop(&mut self) {
        if let Some(holder) = self.0.take() {
            Release::Close.during(|| drop(holder));
        }
    }
}

static STOPPED: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().build().ok()?;
    let handle = runtime.handle().clone();
    runtime.shutdown_background();
    Some(handle)
});

static BEGAN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

/// A runtime that the system refuses is missing, and the caller's own then takes the tasks.
static ON_DUTY: LazyLock<[Mutex<Option<Handle>>; 2]> = LazyLock::new(|| {
    [0, 1].map(|number| {
        let (started, start) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("outbox-pool".into());
        let _ = thread.spawn(move || {
            let mut runtime = new_runtime();
            let _ = started.send(runtime.as_ref().map(|it| it.handle().clone()));
            while let Some(old) = runtime {
                old.block_on(until_stuck(number));
                runtime = new_runtime();
                *ON_DUTY[number as usize].lock() = runtime.as_ref().map(|it| it.handle().clone());
            }
        });
        Mutex::new(start.recv().ok().flatten())
    })
});

fn new_runtime() -> Option<Runtime> {
    Builder::new_current_thread().enable_all().build().ok()
}

fn turns(time: Duration) -> u32 {
    (time.as_secs() / TURN.as_secs()) as u32
}

async fn until_stuck(number: u32) {
    loop {
        let now = turns(BEGAN.elapsed());
        let next_own = now + 2 - (now + number) % 2;
        tokio::time::sleep_until(Instant::from_std(*BEGAN + TURN * next_own - TURN / 10)).await;
        if Handle::current().metrics().num_alive_tasks() > 0 {
            return;
        }
        sleep(TURN / 5).await;
    }
}
