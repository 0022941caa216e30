//! A transactional outbox for SeaORM.
