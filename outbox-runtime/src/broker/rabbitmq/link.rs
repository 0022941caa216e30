//! One connection: its deadlines, and what its errors mean.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::{
    Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind, Event,
};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Address;
use crate::broker::BrokerError;
use crate::text::{reason, with_causes};

/// How long the broker may take over one request.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// How long a polite goodbye may take. After it, the heartbeat ends the connection.
pub(super) const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

pub(super) struct Link {
    connection: Connection,
    /// Who is at the other end, for errors.
    peer: String,
    /// What the connection last said about being blocked or broken.
    news: Arc<Mutex<String>>,
    _listening: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn open(address: &Address, name: &str) -> Result<Self, BrokerError> {
        let (peer, tls) = (address.to_string(), address.tls()?);
        let connecting = async {
            DefaultConnectionBuilder::new()?
                .with_uri(address.uri.clone())
                .with_properties(ConnectionProperties::default().with_connection_name(name.into()))
                .with_tls_config(tls)
                .connect()
                .await
        };
        let deadline = address.uri.query.connection_timeout().unwrap_or(DEADLINE);
        let connection = timeout(deadline, connecting)
            .await
            .map_err(|_| silent(&peer, "connect", deadline))?
            .map_err(|error| explain(&peer, "connect", &error))?;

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
            peer,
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
    /// too, and the broker's heartbeats still show that this one is alive.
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
                obstacle => obstacle.is_some(),
            };
            if !blocked && !was_blocked {
                return Err(silent(&self.peer, what, deadline));
            }
            was_blocked = blocked;
        }
    }

    pub fn explain(&self, what: &str, error: &lapin::Error) -> BrokerError {
        explain(&self.peer, what, error)
    }

    pub fn obstacle(&self) -> Option<BrokerError> {
        let (status, peer) = (self.connection.status(), &self.peer);
        let news = || reason(&self.news.lock());
        if !status.connected() {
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
            ),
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
