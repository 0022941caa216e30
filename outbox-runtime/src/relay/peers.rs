//! Judging by our own clock whether other relays still renew their leases.
//!
//! The database's clock can step back, and a dead relay's lease would then last as much longer.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::tables::{RelayId, RelayRow};
use crate::db::Micros;

/// A relay looks at the others at least this often, and renews its leases when it sees a new one.
const NOTICE: Duration = Duration::from_secs(3);

struct Peer {
    expires_at: Micros,
    silent_at: Instant,
    /// The length of its lease, once it has been seen to renew that.
    lease: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Peers(BTreeMap<RelayId, Peer>);

impl Peers {
    /// Takes those for dead that have been silent for their lease, or for ours if theirs is unknown.
    /// Says whether one is new.
    pub fn judge(
        &mut self,
        relays: &mut [RelayRow],
        (me, ours): (RelayId, Duration),
        now: Instant,
    ) -> bool {
        self.0
            .retain(|id, _| relays.iter().any(|relay| relay.id == *id));
        let known = self.0.len();
        for relay in relays.iter_mut().filter(|relay| relay.id != me) {
            let peer = self.0.entry(relay.id).or_insert(Peer {
                expires_at: relay.expires_at,
                silent_at: now + ours.max(NOTICE * 2),
                lease: None,
            });
            if peer.expires_at != relay.expires_at {
                peer.expires_at = relay.expires_at;
                peer.silent_at = now + *peer.lease.get_or_insert(relay.remaining + NOTICE);
            }
            relay.live &= now < peer.silent_at;
        }
        self.0.len() > known
    }
}
