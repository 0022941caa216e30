//! The macros that turn an `async fn` into tests, and the runtime that each test gets.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::Logs;

/// How long a whole test may take. One of the tier `faults` gets three times that, and one of
/// `release` five times, for a cold build.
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

/// Makes tests of each `async fn name(engine: Engine)`: `name::sqlite`, which plain `cargo test`
/// runs, and `name::databases::postgres` and `name::databases::mysql`.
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
        $($crate::engine_tests!(@one $name $engines);)+
    };
    ($($name:ident),+ $(,)?) => {
        $crate::engine_tests!([Postgres, Mysql, Sqlite]: $($name),+);
    };
    (@one $name:ident [$($engine:ident),+]) => {
        mod $name {
            $($crate::engine_tests!(@quick $engine $name);)+
            mod databases {
                $($crate::engine_tests!(@server $engine $name);)+
            }
        }
    };
    (@quick Sqlite $name:ident) => { $crate::__test!(quick sqlite, super::$name($crate::Engine::Sqlite)); };
    (@quick $engine:ident $name:ident) => {};
    (@server Sqlite $name:ident) => {};
    (@server $engine:ident $name:ident) => { $crate::__on_engine!(databases $engine $name); };
}

/// Makes tests that only `tests/run` runs, in the tier `databases`, `brokers`, `faults` or `release`.
///
/// Each `async fn name()` becomes the test `name::TIER::run`. After a list of engines, each
/// `async fn name(engine: Engine)` becomes a test for each, such as `name::TIER::postgres`.
///
/// ```no_run
/// # use outbox_tests::{Engine, tier_tests};
/// tier_tests!(faults: first, second);
/// tier_tests!(brokers [Postgres, Mysql, Sqlite]: with_rabbitmq);
/// # async fn first() {}
/// # async fn second() {}
/// # async fn with_rabbitmq(_: Engine) {}
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! tier_tests {
    ($tier:ident: $($name:ident),+ $(,)?) => {
        $(mod $name {
            mod $tier {
                $crate::__test!($tier run, super::super::$name());
            }
        })+
    };
    ($tier:ident $engines:tt: $($name:ident),+ $(,)?) => {
        $($crate::tier_tests!(@one $tier $name $engines);)+
    };
    (@one $tier:ident $name:ident [$($engine:ident),+]) => {
        mod $name {
            mod $tier {
                $($crate::__on_engine!($tier $engine $name);)+
            }
        }
    };
}

/// Makes the test `name::local` of each `async fn name()` that needs no server.
#[macro_export]
macro_rules! local_tests {
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            $crate::__test!(quick local, super::$name());
        })+
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __on_engine {
    ($tier:ident Postgres $name:ident) => { $crate::__test!($tier postgres, super::super::$name($crate::Engine::Postgres)); };
    ($tier:ident Mysql $name:ident) => { $crate::__test!($tier mysql, super::super::$name($crate::Engine::Mysql)); };
    ($tier:ident Sqlite $name:ident) => { $crate::__test!($tier sqlite, super::super::$name($crate::Engine::Sqlite)); };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __test {
    (quick $($test:tt)+) => { $crate::__test!([] 1, $($test)+); };
    (databases $($test:tt)+) => { $crate::__test!([ignore = "tests/run databases"] 1, $($test)+); };
    (brokers $($test:tt)+) => { $crate::__test!([ignore = "tests/run brokers"] 1, $($test)+); };
    (faults $($test:tt)+) => { $crate::__test!([ignore = "tests/run faults"] 3, $($test)+); };
    (release $($test:tt)+) => { $crate::__test!([ignore = "tests/run release"] 5, $($test)+); };
    ([$($ignore:meta)?] $deadlines:literal, $test:ident, $call:expr) => {
        #[test]
        $(#[$ignore])?
        fn $test() {
            $crate::run($crate::DEADLINE * $deadlines, async || $call.await);
        }
    };
}
