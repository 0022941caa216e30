//! Writing: the outbox, its units of work, and the aggregates inside them.

pub(crate) mod aggregate;
pub(crate) mod insert;
mod journal;
mod link;
mod migrations;
mod outbox;
pub(crate) mod scheduled;
mod settle;
mod ticket;
mod unit_of_work;
pub(crate) mod wake;
mod writer;

pub use migrations::Migrations;
pub use outbox::Outbox;
pub use unit_of_work::UnitOfWork;
