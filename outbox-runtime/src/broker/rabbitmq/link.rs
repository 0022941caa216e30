//! One connection: its deadlines, and what its errors mean.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::{Channel, Connection, ErrorKind, Event};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::address::{Address, Host};
use super::gate::Gate;
use super::socket;
use crate::broker::BrokerError;
use crate::text::{printable, reason, with_causes};

/// How long the broker may take over one request.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// How long an address may take to give a connection, where there are others to try.
const ONE_OF_MANY: Duration = Duration::from_secs(5);

/// How long a polite goodbye may take. After it, the heartbeat ends the connection.
pub(super) const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

pub(super) struct Link {
    connection: Connection,
    host: Host,
    /// It has no effect unless the link was opened gated.
    pub gate: Arc<Gate>,
    /// Who is at the other end, for errors.
    peer: String,
    /// What the connection last said about being blocked or broken.
    news: Arc<Mutex<String>>,
    _listening: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn open(address: &Address, name: &str) -> Result<Self, BrokerError> {
        Self::open_any(address, name, false).await
    }

    /// For deliveries.
    pub async fn open_gated(address: &Address, name: &str) -> Result<Self, BrokerError> {
        Self::open_any(address, name, true).await
    }

    /// Tries each address of each host in turn. A refusal would be the same everywhere.
    async fn open_any(address: &Address, name: &str, is_gated: bool) -> Result<Self, BrokerError> {
        let (hosts, tls, mut outages) = (address.hosts(), address.tls()?, Vec::new());
        for host in &hosts {
            let (at, chosen) = (&host.uri.authority, host.uri.query.connection_timeout());
            let peer = format!("RabbitMQ at {}:{}", printable(&at.host), at.port);
            let resolving = tokio::net::lookup_host((at.host.trim_matches(['[', ']']), at.port));
            let resolved = timeout(chosen.unwrap_or(ONE_OF_MANY), resolving).await;
            let addresses = match resolved.unwrap_or_else(|late| Err(late.into())) {
                Ok(found) => Vec::from_iter(found),
                Err(error) => {
                    outages.push(format!("cannot connect: {peer}: {error}"));
                    continue;
                }
            };
            let deadline = chosen.unwrap_or(if hosts.len() * addresses.len() > 1 {
                ONE_OF_MANY
            } else {
                DEADLINE
            });
            for address in addresses {
                let connecting = Self::connect((host, address, &tls), &peer, name, is_gated);
                let error = match timeout(deadline, connecting).await {
                    Ok(Ok(link)) => return Ok(link),
                    Ok(Err(error)) => explain(&peer, "connect", &error),
                    Err(_) => silent(&peer, "connect", deadline),
                };
                if !error.is_outage() {
                    return Err(error);
                }
                outages.push(error.to_string());
            }
        }
        outages.dedup();
        Err(BrokerError::outage(outages.join("; ")))
    }

    async fn connect(
        (host, address, tls): (&Host, SocketAddr, &OwnedTLSConfig),
        peer: &str,
        name: &str,
        is_gated: bool,
    ) -> lapin::Result<Self> {
        let (mut socket, gate) = (
            socket::connect(&host.uri, address, tls).await?,
            Arc::<Gate>::default(),
        );
        if is_gated {
            socket = gate.guard(socket);
        }
        let connection = socket::log_in(&host.uri, socket, name).await?;
        host.prefer();

        let news = Arc::<Mutex<String>>::default();
        let (events, latest) = (connection.events_listener(), news.clone());
        let listening = tokio::spawn(async move {
            let mut events = pin!(events);
            while let Some(event) = events.next().await {
                *latest.lock() = match event {
                    Event::ConnectionBlocked(why) => why,
                    Event::Error(error) => error.to_string(),
                    _ => continue,
                };
            }
        });
        Ok(Self {
            connection,
            host: host.clone(),
            gate,
            peer: peer.into(),
            news,
            _listening: AbortOnDropHandle::new(listening),
        })
    }

    pub async fn channel(&self) -> Result<Channel, BrokerError> {
        self.ask("open a channel", self.connection.create_channel())
            .await
    }

    /// Makes a request within the usual deadline.
    pub async fn ask<T>(
        &self,
        what: &str,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, BrokerError> {
        let answer = self.within(DEADLINE, what, request).await?;
        answer.map_err(|error| self.explain(what, &error))
    }

    /// The deadline does not run out during a resource alarm. A new connection would be blocked
    /// too, and the broker's heartbeats still show that this one is alive. Nor does it while
    /// the answer waits behind a delivery that we have no room for.
    pub async fn within<T>(
        &self,
        deadline: Duration,
        what: &str,
        work: impl Future<Output = T>,
    ) -> Result<T, BrokerError> {
        let mut work = pin!(work);
        let mut was_blocked = false;
        loop {
            if let Ok(done) = timeout(deadline, &mut work).await {
                return Ok(done);
            }
            let blocked = match self.obstacle() {
                Some(broken) if !broken.is_busy() => return Err(broken),
                obstacle => obstacle.is_some() || self.gate.is_holding(),
            };
            if !blocked && !was_blocked {
                self.host.avoid();
                return Err(silent(&self.peer, what, deadline));
            }
            was_blocked = blocked;
        }
    }

    pub fn explain(&self, what: &str, error: &lapin::Error) -> BrokerError {
        self.host.avoid();
        explain(&self.peer, what, error)
    }

    pub fn obstacle(&self) -> Option<BrokerError> {
        let (status, peer) = (self.connection.status(), &self.peer);
        let news = || reason(&self.news.lock());
        if !status.connected() {
            self.host.avoid();
            let broken = format!("the connection to {peer} broke: {}", news());
            return Some(BrokerError::outage(broken));
        }
        let alarm = || format!("{peer} blocks publishers until its alarm ends: {}", news());
        status.blocked().then(|| BrokerError::busy(alarm()))
    }

    /// Keep the channels until this returns. A dropped one closes itself in the background, and
    /// lapin logs an error if the connection has closed first.
    pub async fn close(&self) {
        // If this fails, the connection is as good as closed.
        let _ = timeout(CLOSE_DEADLINE, self.connection.close(200, "OK".into())).await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.gate.leave();
    }
}

fn silent(peer: &str, what: &str, deadline: Duration) -> BrokerError {
    BrokerError::outage(format!(
        "cannot {what}: {peer} did not answer within {deadline:?}"
    ))
}

/// The broker's own words, if it closed the channel for this reason.
pub(super) fn closed_for(error: &lapin::Error, why: AMQPSoftError) -> Option<&str> {
    match error.kind() {
        ErrorKind::ProtocolError(said) if *said.kind() == AMQPErrorKind::Soft(why) => {
            Some(said.get_message().as_str())
        }
        _ => None,
    }
}

fn explain(peer: &str, what: &str, error: &lapin::Error) -> BrokerError {
    let (refused, cause) = match error.kind() {
        ErrorKind::ProtocolError(said) => (
            matches!(
                said.kind(),
                AMQPErrorKind::Soft(
                    AMQPSoftError::ACCESSREFUSED | AMQPSoftError::PRECONDITIONFAILED
                ) | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)
            ) && !is_at_limit(said.get_message().as_str()),
            said.get_message().to_string(),
        ),
        // How rustls reports a certificate that either side does not trust.
        ErrorKind::IOError(io) => (io.kind() == io::ErrorKind::InvalidData, with_causes(&**io)),
        ErrorKind::AuthProviderError(_) | ErrorKind::InvalidProtocolVersion(_) => {
            (true, error.to_string())
        }
        ErrorKind::ParsingError(_) if what == "connect" => (
            true,
            "its answer is not AMQP; check the port, and amqp:// against amqps://".into(),
        ),
        _ => (false, error.to_string()),
    };
    let message = format!("cannot {what}: {peer}: {}", reason(&cause));
    if refused {
        BrokerError::refusal(message)
    } else {
        BrokerError::outage(message)
    }
}

/// As in "connection limit (10) is reached". Its code is that of a virtual host that does not exist.
fn is_at_limit(said: &str) -> bool {
    said.contains("limit") && said.ends_with("is reached")
}
