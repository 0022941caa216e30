//! From the log's messages to the lowest new row. It takes the same memory for any transaction.

use std::time::Duration;

use outbox_core::__private::store::{RowId, Xid};
use pgwire_replication::{Lsn, ReplicationEvent};

#[derive(Default)]
pub(super) struct Commits {
    /// The end of the last whole transaction, or a later place with nothing for us.
    pub position: Lsn,
    /// How long after its commit the server sent the last transaction.
    pub lag: Duration,
    open: Option<Open>,
    first: Option<RowId>,
    transactions: Vec<Xid>,
}

struct Open {
    id: Xid,
    committed_micros: i64,
    first: Option<RowId>,
}

impl Commits {
    pub fn read(&mut self, message: ReplicationEvent) {
        match (message, &mut self.open) {
            (
                ReplicationEvent::Begin {
                    xid,
                    commit_time_micros,
                    ..
                },
                open,
            ) => {
                *open = Some(Open {
                    id: Xid(xid),
                    committed_micros: commit_time_micros,
                    first: None,
                });
            }
            (
                ReplicationEvent::XLogData {
                    data,
                    server_time_micros,
                    ..
                },
                Some(open),
            ) => {
                open.first = open.first.into_iter().chain(inserted_row(&data)).min();
                let micros = server_time_micros.saturating_sub(open.committed_micros);
                self.lag = Duration::from_micros(micros.try_into().unwrap_or(0));
            }
            (ReplicationEvent::Commit { end_lsn, .. }, open) => {
                self.position = end_lsn;
                if let Some(Open {
                    id,
                    first: Some(first),
                    ..
                }) = open.take()
                {
                    self.first = Some(self.first.map_or(first, |known| known.min(first)));
                    self.transactions.push(id);
                }
            }
            // The first keep-alive after a transaction says nothing of how late that was.
            (ReplicationEvent::KeepAlive { wal_end, .. }, None) if wal_end > self.position => {
                (self.position, self.lag) = (wal_end, Duration::ZERO);
            }
            _ => {}
        }
    }

    /// The lowest row that was committed since the last call, and the transactions.
    pub fn take(&mut self) -> Option<(RowId, Vec<Xid>)> {
        Some((self.first.take()?, std::mem::take(&mut self.transactions)))
    }
}

/// The library leaves a row as bytes. Our publication has one column, so an insert is: `I`, the
/// table, `N`, the number 1, `t`, a length, and the id as text. Any other insert may be any row.
fn inserted_row(change: &[u8]) -> Option<RowId> {
    let id = match change {
        [b'I', _, _, _, _, b'N', 0, 1, b't', _, _, _, _, id @ ..] => str::from_utf8(id).ok(),
        [b'I', ..] => None,
        _ => return None,
    };
    Some(RowId(id.and_then(|id| id.parse().ok()).unwrap_or(1)))
}
