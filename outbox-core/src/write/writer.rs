//! What all units of work on one database share.

use std::sync::{Arc, OnceLock};

use super::wake::Waker;
use crate::Error;
use crate::db::{Db, Transaction};
use crate::schema::{PayloadColumn, check_in_transaction};

#[derive(Clone)]
pub(crate) struct Writer {
    pub db: Db,
    pub waker: Waker,
    pub payload_limit: usize,
    /// Set once the schema has been checked.
    payload_column: Arc<OnceLock<PayloadColumn>>,
}

impl Writer {
    pub fn new(db: Db) -> Self {
        Self {
            waker: Waker::new(&db),
            db,
            payload_limit: 512 * 1024,
            payload_column: Arc::default(),
        }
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
