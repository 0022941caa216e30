//! Writing: the outbox, its units of work, and the aggregates inside them.

pub(crate) mod aggregate;
mod insert;
mod journal;
mod migrations;
mod outbox;
mod settle;
mod ticket;
mod unit_of_work;
pub(crate) mod wake;
mod writer;

pub use migrations::Migrations;
pub use outbox::Outbox;
pub use unit_of_work::UnitOfWork;
