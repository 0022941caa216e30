//! The macros that turn an `async fn` into tests, and the runtime that each test gets.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::Logs;

/// How long a whole test may take.
pub const DEADLINE: Duration = Duration::from_secs(480);

/// How much longer a test that blocks its thread gets, as the timer cannot interrupt it.
const BLOCKED_GRACE: Duration = Duration::from_secs(30);

/// Unoptimized futures are large.
const STACK_SIZE: usize = 16 << 20;

/// Runs a test on its own multi-threaded runtime, with its own [`Logs`], and fails it at `deadline`.
///
/// The macros call this with [`DEADLINE`]. Call it from a `#[test]` that needs another.
pub fn run(deadline: Duration, test: impl AsyncFnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").to_owned();
    let thread = thread::Builder::new()
        .name(name)
        .stack_size(STACK_SIZE)
        .spawn(move || {
            let _running = running;
            let logs = Logs::capture();
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .thread_stack_size(STACK_SIZE)
                .on_thread_start(move || logs.attach())
                .enable_all()
                .build()
                .expect("a runtime starts");
            runtime
                .block_on(async { tokio::time::timeout(deadline, test()).await })
                .unwrap_or_else(|_| panic!("the test did not end within {deadline:?}"));
        })
        .expect("a thread starts");
    if ended.recv_timeout(deadline + BLOCKED_GRACE) == Err(RecvTimeoutError::Timeout) {
        panic!("the test did not end within {deadline:?}, and blocks a thread");
    }
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}

/// Makes the tests `name::postgres`, `name::mysql` and `name::sqlite` of each
/// `async fn name(engine: Engine)`. Plain `cargo test` runs only the last.
///
/// ```no_run
/// # use outbox_tests::{Engine, engine_tests};
/// engine_tests!(first, second);
/// engine_tests!([Postgres, Mysql]: third);
/// # async fn first(_: Engine) {}
/// # async fn second(_: Engine) {}
/// # async fn third(_: Engine) {}
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! engine_tests {
    ($engines:tt: $($name:ident),+ $(,)?) => {
        $($crate::__per_engine!($name, $engines, []);)+
    };
    ($($name:ident),+ $(,)?) => {
        $crate::engine_tests!([Postgres, Mysql, Sqlite]: $($name),+);
    };
}

/// Makes tests that need a server, and that plain `cargo test` therefore ignores.
///
/// Each `async fn name()` becomes the test `name::servers`. After a list of engines, each
/// `async fn name(engine: Engine)` becomes a test per engine, for which SQLite needs a server too.
///
/// ```no_run
/// # use outbox_tests::{Engine, server_tests};
/// server_tests!(first, second);
/// server_tests!([Postgres, Mysql, Sqlite]: with_rabbitmq);
/// # async fn first() {}
/// # async fn second() {}
/// # async fn with_rabbitmq(_: Engine) {}
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! server_tests {
    ($engines:tt: $($name:ident),+ $(,)?) => {
        $($crate::__per_engine!($name, $engines, [server]);)+
    };
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            $crate::__test!([server] servers, super::$name());
        })+
    };
}

/// Makes the test `name::local` of each `async fn name()` that needs no server.
#[macro_export]
macro_rules! local_tests {
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            $crate::__test!([] local, super::$name());
        })+
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __per_engine {
    ($name:ident, [$($engine:ident),+ $(,)?], $sqlite_needs:tt) => {
        mod $name {
            $($crate::__per_engine!($engine $name $sqlite_needs);)+
        }
    };
    (Postgres $name:ident $sqlite_needs:tt) => {
        $crate::__test!([server] postgres, super::$name($crate::Engine::Postgres));
    };
    (Mysql $name:ident $sqlite_needs:tt) => {
        $crate::__test!([server] mysql, super::$name($crate::Engine::Mysql));
    };
    (Sqlite $name:ident $sqlite_needs:tt) => {
        $crate::__test!($sqlite_needs sqlite, super::$name($crate::Engine::Sqlite));
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __test {
    ([server] $test:ident, $call:expr) => {
        #[test]
        #[ignore = "needs a server: use tests/run"]
        fn $test() {
            $crate::run($crate::DEADLINE, async || $call.await);
        }
    };
    ([] $test:ident, $call:expr) => {
        #[test]
        fn $test() {
            $crate::run($crate::DEADLINE, async || $call.await);
        }
    };
}
