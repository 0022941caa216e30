//! Stands in for a carrier's HTTP API.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use uuid::Uuid;

/// A client of the carrier. Clones share its bookings.
#[derive(Clone, Debug, Default)]
pub struct Carrier {
    bookings: Arc<Mutex<HashMap<Uuid, String>>>,
}

impl Carrier {
    /// Books a parcel and gives its tracking number. A key that it has seen books nothing new.
    pub async fn book(&self, idempotency_key: Uuid) -> String {
        let mut bookings = self.bookings.lock().unwrap_or_else(PoisonError::into_inner);
        let number = || format!("PKG-{:08X}", Uuid::new_v4().as_fields().0);
        bookings
            .entry(idempotency_key)
            .or_insert_with(number)
            .clone()
    }

    /// How many parcels are booked.
    pub fn parcels(&self) -> usize {
        self.bookings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .len()
    }
}
