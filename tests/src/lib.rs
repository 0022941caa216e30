//! The harness of the test suite: fresh databases and virtual hosts, and ways to make things fail.
//!
//! A test is an `async fn`, and a macro says where it runs. Helpers panic with the cause instead of
//! returning errors, and clean up when they are dropped.
//!
//! ```no_run
//! use outbox_tests::{Engine, TestDb, engine_tests};
//!
//! engine_tests!(a_row_is_stored);
//!
//! async fn a_row_is_stored(engine: Engine) {
//!     let db = TestDb::new(engine).await;
//!     db.execute("CREATE TABLE notes (body TEXT)").await;
//!     db.execute("INSERT INTO notes VALUES ('hello')").await;
//!     assert_eq!(db.column::<String>("SELECT body FROM notes").await, ["hello"]);
//! }
//! # fn main() {}
//! ```

mod address;
mod backlog;
mod certificates;
mod cluster;
mod connect;
mod database;
mod kafka;
mod logs;
mod nats;
mod process;
mod proxy;
mod rabbit;
mod runner;
mod scalar;
mod server;
mod wait;

pub use address::{password_of, with_host, with_password};
pub use backlog::{Backlog, EXCHANGE, assert_each_key_in_order};
pub use certificates::Certificates;
pub use cluster::Cluster;
pub use connect::Connect;
pub use database::{Engine, TestDb, connect};
pub use kafka::{Record, TestKafka};
pub use logs::Logs;
pub use nats::TestNats;
pub use process::{Process, program};
pub use proxy::Proxy;
pub use rabbit::{Received, TestRabbit};
pub use runner::{DEADLINE, run};
pub use scalar::Scalar;
pub use server::{ClientCertificate, Server, ServerKind};
pub use wait::{PATIENCE, eventually, eventually_equals, soon};
