//! From the log's messages to the lowest new row. It takes the same memory for any transaction.

use std::time::Duration;

use pgwire_replication::Lsn;
use pgwire_replication::protocol::ReplicationCopyData;

use crate::capture::replication::Xid;
use crate::db::RowId;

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
    pub fn read(&mut self, message: ReplicationCopyData) {
        match message {
            ReplicationCopyData::XLogData {
                data,
                server_time_micros,
                ..
            } => self.read_change(&data, server_time_micros),
            // The first keep-alive after a transaction says nothing of how late that was.
            ReplicationCopyData::KeepAlive { wal_end, .. }
                if self.open.is_none() && wal_end > self.position =>
            {
                (self.position, self.lag) = (wal_end, Duration::ZERO);
            }
            ReplicationCopyData::KeepAlive { .. } => {}
        }
    }

    /// pgoutput's `B` is followed by a position, the time of the commit and its id. Its `C` is
    /// followed by a byte, that position, and the end of the transaction.
    fn read_change(&mut self, change: &[u8], sent_micros: i64) {
        let number = |at: usize, size: usize| {
            let bytes = change.iter().skip(at).take(size);
            bytes.fold(0_u64, |number, byte| number << 8 | u64::from(*byte))
        };
        match (change.first(), &mut self.open) {
            (Some(b'B'), open) => {
                *open = Some(Open {
                    committed_micros: number(9, 8).cast_signed(),
                    id: Xid(number(17, 4) as u32),
                    first: None,
                });
            }
            (Some(b'C'), open) => {
                self.position = Lsn(number(10, 8));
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
            (_, Some(open)) => {
                open.first = open.first.into_iter().chain(inserted_row(change)).min();
                let micros = sent_micros.saturating_sub(open.committed_micros);
                self.lag = Duration::from_micros(micros.try_into().unwrap_or(0));
            }
            (_, None) => {}
        }
    }

    /// The lowest row that was committed since the last call, and the transactions.
    pub fn take(&mut self) -> Option<(RowId, Vec<Xid>)> {
        Some((self.first.take()?, std::mem::take(&mut self.transactions)))
    }
}

/// Our publication has one column, so an insert is: `I`, the
/// table, `N`, the number 1, `t`, a length, and the id as text. Any other insert may be any row.
fn inserted_row(change: &[u8]) -> Option<RowId> {
    let id = match change {
        [b'I', _, _, _, _, b'N', 0, 1, b't', _, _, _, _, id @ ..] => str::from_utf8(id).ok(),
        [b'I', ..] => None,
        _ => return None,
    };
    Some(RowId(id.and_then(|id| id.parse().ok()).unwrap_or(1)))
}
