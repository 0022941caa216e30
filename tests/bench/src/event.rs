//! The event that every contender sends, and the shape of a backlog.

use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use outbox_core::DomainEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A key's events come this many in a row, so that reordering shows.
const BURST: u32 = 5;

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct OrderChanged {
    #[event(key)]
    pub key: u32,
    /// From 1 within the key.
    pub n: u32,
    /// When its transaction began, in microseconds since 1970.
    pub at: u64,
    pub pad: String,
}

impl OrderChanged {
    pub fn new(key: u32, n: u32, bytes: usize) -> Self {
        let mut event = Self {
            key,
            n,
            at: now(),
            pad: String::new(),
        };
        event.pad = "x".repeat(bytes - event.json().len());
        event
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("numbers and text")
    }
}

pub fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.expect("the clock is past 1970").as_micros() as u64
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Shape {
    pub events: u32,
    pub keys: u32,
    #[arg(default_value_t = 300)]
    pub bytes: usize,
}

impl Shape {
    pub const fn new(events: u32, keys: u32) -> Self {
        Self {
            events,
            keys,
            bytes: 300,
        }
    }

    /// The key and the number of each event, in the order of the backlog.
    pub fn order(self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.events).map(move |i| {
            let (burst, within) = (i / BURST, i % BURST);
            (burst % self.keys, burst / self.keys * BURST + within + 1)
        })
    }

    pub fn events(self) -> impl Iterator<Item = OrderChanged> {
        self.order()
            .map(move |(key, n)| OrderChanged::new(key, n, self.bytes))
    }

    pub fn arguments(self) -> [String; 3] {
        [
            self.events.to_string(),
            self.keys.to_string(),
            self.bytes.to_string(),
        ]
    }
}
