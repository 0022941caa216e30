//! Bounding in bytes what a consumer's connection takes in.
//!
//! RabbitMQ limits deliveries only by their number, and lapin reads whatever comes. So a message
//! that does not fit is left in the socket until earlier ones are done.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_rs::Tokio;
use async_rs::traits::Reactor;
use futures_util::{TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Notify;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::frames::{self, Frame};
use super::socket::Socket;
use crate::broker::seam::PREFETCH_BYTES;

const READ: usize = 64 << 10;

/// While the broker's heartbeats wait in the socket, lapin gets one from here this often.
const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Gate {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    bytes: usize,
    /// A message waits, and with it all answers behind it.
    is_holding: bool,
    is_leaving: bool,
}

/// A payload's part of the budget, until this is dropped.
pub(super) struct Room(Arc<Gate>, usize);

impl Drop for Room {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.bytes = state.bytes.saturating_sub(self.1);
        if state.is_holding {
            self.0.changed.notify_one();
        }
    }
}

impl Gate {
    /// Puts the gate between a socket and its reader.
    pub fn guard(self: &Arc<Self>, socket: Socket) -> Socket {
        let (source, sink) = tokio::io::split(socket.compat());
        let reader = Reader {
            source,
            unread: Vec::new(),
            gate: self.clone(),
            timers: Tokio::current(),
        };
        let passed = stream::try_unfold(reader, async |mut reader| {
            Ok::<_, io::Error>(reader.next().await?.map(|bytes| (bytes, reader)))
        });
        Box::new(tokio::io::join(Box::pin(passed).into_async_read().compat(), sink).compat())
    }

    /// Call it once for each delivery.
    pub fn room_of(self: &Arc<Self>, payload: &[u8]) -> Room {
        Room(self.clone(), payload.len())
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().is_holding
    }

    /// From now on the connection ends where it would wait.
    pub fn leave(&self) {
        self.state.lock().is_leaving = true;
    }

    fn admit(&self, bytes: usize) -> bool {
        let mut state = self.state.lock();
        state.is_holding = state.bytes > 0 && state.bytes.saturating_add(bytes) > PREFETCH_BYTES;
        if !state.is_holding {
            state.bytes += bytes;
        }
        !state.is_holding
    }
}

struct Reader<S> {
    source: S,
    unread: Vec<u8>,
    gate: Arc<Gate>,
    /// lapin reads on a thread of its own, outside the runtime.
    timers: Tokio,
}

impl<S: AsyncRead + Unpin> Reader<S> {
    /// The next whole frames, or `None` at the end.
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let (mut passed, mut used, mut is_held) = (Vec::new(), 0, false);
            while let Some(frame) = Frame::at_start(&self.unread[used..]) {
                is_held = frame
                    .body_size()
                    .is_some_and(|bytes| !self.gate.admit(bytes));
                if is_held {
                    break;
                }
                used += frame.size();
                frame.mend_into(&mut passed);
            }
            self.unread.drain(..used);
            if !passed.is_empty() {
                return Ok(Some(passed));
            }
            if !is_held {
                self.unread.reserve(READ);
                if self.source.read_buf(&mut self.unread).await? == 0 {
                    return Ok(None);
                }
            } else if self.gate.state.lock().is_leaving {
                return Ok(None);
            } else {
                tokio::select! {
                    () = self.gate.changed.notified() => {}
                    _ = self.timers.sleep(HEARTBEAT) => return Ok(Some(frames::HEARTBEAT.into())),
                }
            }
        }
    }
}
