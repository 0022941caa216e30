//! A TCP proxy that gives one test a bad network.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::address::parse;
use crate::eventually;

/// Stands between a client and a server, and fails on demand. Dropping it cuts its connections.
///
/// ```no_run
/// # async fn example(db: outbox_tests::TestDb) {
/// let proxy = outbox_tests::Proxy::to(db.url()).await;
/// let connection = outbox_tests::connect(proxy.url(), 1).await;
/// proxy.cut_after("COMMIT"); // The next commit succeeds, and its client sees an error.
/// # }
/// ```
#[derive(Debug)]
pub struct Proxy {
    url: String,
    link: Arc<Link>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
struct Link {
    faults: watch::Sender<Faults>,
    trap: Mutex<Option<Trap>>,
    /// What the client hears in place of a reply that was cut off.
    answer: Mutex<Vec<u8>>,
    /// Also the number of the next connection.
    accepted: AtomicUsize,
    sprung: AtomicUsize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    delay: Duration,
    silent: bool,
    refusing: bool,
    /// Connections with a lower number are closed.
    cut_below: usize,
    /// Connections with a lower number are silent for good.
    stranded_below: usize,
}

#[derive(Debug)]
struct Trap {
    bytes: Vec<u8>,
    effect: Effect,
}

#[derive(Clone, Copy, Debug)]
enum Effect {
    CutBefore,
    CutAfter,
    Swallow,
    Spoil,
}

const CHUNK: usize = 64 << 10;
const LONGEST_TRAP: usize = 1024;

impl Proxy {
    /// Starts a proxy on loopback for the host and port of `url`.
    pub async fn to(url: &str) -> Self {
        let mut url = parse(url);
        let port = url.port().expect("the URL has a port");
        let server = format!("{}:{port}", url.host_str().expect("the URL has a host"));
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let port = listener.local_addr().expect("a bound port").port();
        url.set_port(Some(port)).expect("the URL has a host");
        let link = Arc::<Link>::default();
        let listener = tokio::spawn(link.clone().listen(listener, server));
        Self {
            url: url.into(),
            link,
            _listener: AbortOnDropHandle::new(listener),
        }
    }

    /// The URL given to [`to`](Self::to), with the proxy's port.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// How many connections clients have opened, including refused ones.
    pub fn connections(&self) -> usize {
        self.link.accepted.load(Ordering::SeqCst)
    }

    /// Delays whatever passes, in each direction.
    pub fn slow(&self, delay: Duration) {
        self.link.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Holds back all traffic and closes nothing, on new connections too, until [`restore`](Self::restore).
    pub fn go_silent(&self) {
        self.link.faults.send_modify(|faults| faults.silent = true);
    }

    /// Silences the open connections for good, like a firewall that forgot them. New ones work.
    pub fn strand(&self) {
        self.link
            .faults
            .send_modify(|faults| faults.stranded_below = self.connections());
    }

    /// Cuts the open connections and closes new ones at once, until [`restore`](Self::restore).
    pub fn refuse(&self) {
        self.link
            .faults
            .send_modify(|faults| faults.refusing = true);
        self.cut();
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.link
            .faults
            .send_modify(|faults| faults.cut_below = self.connections());
    }

    /// Closes the next connection on which `bytes` pass, in either direction, without forwarding them.
    ///
    /// TLS hides the bytes, and a prepared statement's text passes only once on each connection.
    pub fn cut_before(&self, bytes: impl AsRef<[u8]>) {
        self.set_trap(bytes.as_ref(), Effect::CutBefore);
    }

    /// Like [`cut_before`](Self::cut_before), but the receiver gets the bytes and whatever was read
    /// with them. The sender gets no reply, and is cut once the receiver has closed its end.
    pub fn cut_after(&self, bytes: impl AsRef<[u8]>) {
        self.set_trap(bytes.as_ref(), Effect::CutAfter);
    }

    /// Like [`cut_after`](Self::cut_after), but the client gets `answer` first, as from a pooler
    /// whose own link broke.
    pub fn answer_after(&self, bytes: impl AsRef<[u8]>, answer: Vec<u8>) {
        *self.link.answer.lock().unwrap() = answer;
        self.cut_after(bytes);
    }

    /// Like [`cut_before`](Self::cut_before), but nothing closes: the sender is never heard again.
    pub fn silence_before(&self, bytes: impl AsRef<[u8]>) {
        self.set_trap(bytes.as_ref(), Effect::Swallow);
    }

    /// Turns these bytes into as many that are not UTF-8, in the next read that has them.
    pub fn spoil(&self, bytes: impl AsRef<[u8]>) {
        self.set_trap(bytes.as_ref(), Effect::Spoil);
    }

    fn set_trap(&self, bytes: &[u8], effect: Effect) {
        assert!(
            (1..=LONGEST_TRAP).contains(&bytes.len()),
            "give 1 to {LONGEST_TRAP} bytes"
        );
        let bytes = bytes.to_vec();
        *self.link.trap.lock().unwrap() = Some(Trap { bytes, effect });
    }

    /// How often [`cut_before`](Self::cut_before) or [`cut_after`](Self::cut_after) has met its bytes.
    pub fn matches(&self) -> usize {
        self.link.sprung.load(Ordering::SeqCst)
    }

    /// Waits until the latest [`cut_before`](Self::cut_before) or [`cut_after`](Self::cut_after) has met its bytes.
    pub async fn wait_for_match(&self) {
        eventually("the proxy sees the bytes to cut at", async || {
            self.link.trap.lock().unwrap().is_none()
        })
        .await;
    }

    /// Ends [`slow`](Self::slow), [`go_silent`](Self::go_silent) and [`refuse`](Self::refuse).
    /// Traffic that was held back flows on.
    pub fn restore(&self) {
        self.link.faults.send_modify(|faults| {
            faults.delay = Duration::ZERO;
            faults.silent = false;
            faults.refusing = false;
        });
    }
}

impl Link {
    async fn listen(self: Arc<Self>, listener: TcpListener, server: String) {
        let mut connections = JoinSet::new();
        loop {
            let (client, _) = listener
                .accept()
                .await
                .expect("the proxy accepts a connection");
            let number = self.accepted.fetch_add(1, Ordering::SeqCst);
            if self.faults.borrow().refusing {
                continue;
            }
            let (link, server) = (self.clone(), server.clone());
            connections.spawn(async move {
                tokio::select! {
                    biased;
                    _ = link.until(|faults| number < faults.cut_below) => {}
                    _ = link.serve(number, client, &server) => {}
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(&self, number: usize, mut client: TcpStream, server: &str) -> io::Result<()> {
        self.until_audible(number).await;
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let (receiver, last_bytes) = tokio::select! {
            last = self.forward(number, from_client, to_server) => (&mut server, last?),
            last = self.forward(number, from_server, to_client) => (&mut client, last?),
        };
        if let Some(bytes) = last_bytes {
            // Closing with unread replies would reset the connection, and could discard these bytes.
            receiver.write_all(&bytes).await?;
            receiver.shutdown().await?;
            io::copy(receiver, &mut io::sink()).await?;
            if !bytes.is_empty() {
                let answer = std::mem::take(&mut *self.answer.lock().unwrap());
                client.write_all(&answer).await?;
            }
        }
        Ok(())
    }

    /// Forwards one direction until it ends. Returns what the receiver is still to get, or `None`
    /// to close both ends at once.
    async fn forward(
        &self,
        number: usize,
        mut source: ReadHalf<'_>,
        mut receiver: WriteHalf<'_>,
    ) -> io::Result<Option<Vec<u8>>> {
        let mut buffer = vec![0; CHUNK];
        // Starts with the last bytes forwarded, so that a trap matches across two reads.
        let mut recent = Vec::new();
        loop {
            // A reset ends the stream too, and has to wait out a silence like anything else.
            let length = source.read(&mut buffer).await.unwrap_or(0);
            let delay = self.faults.borrow().delay;
            if !delay.is_zero() {
                sleep(delay).await;
            }
            self.until_audible(number).await;
            let chunk = &buffer[..length];
            if chunk.is_empty() {
                return Ok(Some(Vec::new()));
            }
            recent.drain(..recent.len().saturating_sub(LONGEST_TRAP));
            recent.extend_from_slice(chunk);
            if let Some(trap) = self.spring(&recent, length) {
                match trap.effect {
                    Effect::CutBefore => return Ok(None),
                    Effect::CutAfter => return Ok(Some(chunk.to_vec())),
                    Effect::Swallow => std::future::pending().await,
                    Effect::Spoil => {
                        for start in 0..length {
                            if buffer[start..length].starts_with(&trap.bytes) {
                                buffer[start..][..trap.bytes.len()].fill(0xff);
                            }
                        }
                    }
                }
            }
            receiver.write_all(&buffer[..length]).await?;
        }
    }

    /// Takes the trap if its bytes end within the last `fresh` bytes of `recent`.
    fn spring(&self, recent: &[u8], fresh: usize) -> Option<Trap> {
        let mut armed = self.trap.lock().unwrap();
        let trap = armed.take_if(|trap| {
            let start = recent.len().saturating_sub(fresh + trap.bytes.len() - 1);
            recent[start..]
                .windows(trap.bytes.len())
                .any(|window| window == trap.bytes)
        })?;
        self.sprung.fetch_add(1, Ordering::SeqCst);
        Some(trap)
    }

    async fn until_audible(&self, number: usize) {
        self.until(|faults| {
            !faults.silent && number >= faults.stranded_below.max(faults.cut_below)
        })
        .await;
    }

    async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        let mut faults = self.faults.subscribe();
        faults
            .wait_for(condition)
            .await
            .expect("the link owns the sender");
    }
}
