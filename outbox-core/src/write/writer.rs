//! What all units of work on one database share.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use super::wake::Waker;
use crate::Error;
use crate::db::{Db, Micros, Transaction};
use crate::event::PAYLOAD_LIMIT;
use crate::schema::{PayloadColumn, check_in_transaction};

#[derive(Clone)]
pub(crate) struct Writer {
    pub db: Db,
    pub waker: Waker,
    pub payload_limit: usize,
    /// How far the test kit has moved time on, in microseconds.
    clock_ahead: Arc<AtomicI64>,
    /// Set once the schema has been checked.
    payload_column: Arc<OnceLock<PayloadColumn>>,
}

impl Writer {
    pub fn new(db: Db) -> Self {
        Self {
            waker: Waker::new(&db),
            db,
            payload_limit: PAYLOAD_LIMIT,
            clock_ahead: Arc::default(),
            payload_column: Arc::default(),
        }
    }

    pub fn clock_ahead(&self) -> Micros {
        Micros(self.clock_ahead.load(Ordering::Relaxed))
    }

    pub fn set_clock_ahead(&self, ahead: Micros) {
        self.clock_ahead.store(ahead.0, Ordering::Relaxed);
    }

    pub async fn check_schema_once(
        &self,
        transaction: &Transaction,
    ) -> Result<PayloadColumn, Error> {
        if let Some(column) = self.payload_column.get() {
            return Ok(*column);
        }
        let column = check_in_transaction(&self.db, transaction).await?;
        Ok(*self.payload_column.get_or_init(|| column))
    }
}
