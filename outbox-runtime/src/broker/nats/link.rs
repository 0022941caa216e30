//! One connection, and requests on it that end within a deadline.
//!
//! async-nats reconnects by itself, and drops what was on its way meanwhile. So a link is spent once it
//! has been lost, and callers start again from the database or the stream.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use async_nats::{Client, ConnectError, ConnectErrorKind, Event, Message, Request};
use async_nats::{RequestErrorKind, rustls};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use super::address::Address;
use super::names::Names;
use crate::{BrokerError, text};

/// How long the server may take to answer. It does not answer at all while it elects a leader.
pub(super) const DEADLINE: Duration = Duration::from_secs(8);

/// How long each host may take to accept a connection.
const CONNECTING: Duration = Duration::from_secs(4);

/// A silent link is noticed after three of these.
const PING: Duration = Duration::from_secs(5);

/// The subjects whose refusal is remembered. It is more than a relay sends at once.
const MOST_DENIED: usize = 4096;

pub(super) struct Link {
    pub client: Client,
    pub names: Names,
    pub state: watch::Sender<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub failure: Option<BrokerError>,
    /// The subjects of events that this user may not publish.
    pub denied: BTreeSet<String>,
}

impl State {
    fn hear(&mut self, event: Event, names: &Names) {
        let failure = match event {
            Event::Disconnected | Event::Closed => lost(()),
            Event::ServerError(error) => {
                let said = error.to_string();
                let is_denial = said.contains("Permissions Violation");
                match said.split('"').nth(1) {
                    Some(subject) if is_denial && names.is_event(subject) => {
                        if self.denied.len() >= MOST_DENIED {
                            self.denied.clear();
                        }
                        self.denied.insert(subject.into());
                        return;
                    }
                    Some(subject) if is_denial => BrokerError::refusal(format!(
                        "NATS does not let this user use the subject {subject:?}: add it to the user's permissions"
                    )),
                    _ => BrokerError::outage(format!("NATS says: {}", text::reason(&said))),
                }
            }
            _ => return,
        };
        self.failure.get_or_insert(failure);
    }
}

/// What became of a request.
pub(super) enum Answer {
    Reply(Message),
    /// Nothing is subscribed to its subject.
    Nobody,
    Silence,
    /// It is over the server's `max_payload`, and was not sent.
    TooLarge,
}

impl Link {
    pub async fn open(address: &Address, names: &Names, title: &str) -> Result<Self, BrokerError> {
        let state = watch::Sender::new(State::default());
        let heard = Arc::new((state.clone(), names.clone()));
        let options = (address.options()?.name(title))
            .no_echo()
            .ping_interval(PING)
            .connection_timeout(CONNECTING)
            .ignore_discovered_servers()
            .max_reconnects(address.hosts.len())
            .reconnect_delay_callback(|_| Duration::ZERO)
            .event_callback(move |event| {
                heard.0.send_modify(|state| state.hear(event, &heard.1));
                std::future::ready(())
            });
        let connected = options.connect(&*address.hosts).await;
        Ok(Self {
            client: connected.map_err(|error| unconnected(address, &error))?,
            names: names.clone(),
            state,
        })
    }

    /// Waits until the link is spent, and says why.
    pub async fn failure(&self) -> BrokerError {
        let mut state = self.state.subscribe();
        let failed = state.wait_for(|state| state.failure.is_some()).await;
        (failed.ok().and_then(|state| state.failure.clone())).unwrap_or_else(|| lost(()))
    }

    /// Ends early if the link fails.
    pub async fn guard<T>(
        &self,
        work: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        tokio::select! {
            biased;
            failure = self.failure() => Err(failure),
            done = work => done,
        }
    }

    /// The caller must `guard` it.
    pub async fn send(&self, subject: String, request: Request) -> Result<Answer, BrokerError> {
        match self.client.send_request(subject, request).await {
            Ok(reply) => Ok(Answer::Reply(reply)),
            Err(error) => match error.kind() {
                RequestErrorKind::NoResponders => Ok(Answer::Nobody),
                RequestErrorKind::TimedOut => Ok(Answer::Silence),
                RequestErrorKind::MaxPayloadExceeded => Ok(Answer::TooLarge),
                _ => Err(lost(error)),
            },
        }
    }

    pub async fn ask(
        &self,
        subject: String,
        body: String,
        deadline: Duration,
    ) -> Result<Answer, BrokerError> {
        let request = Request::new().payload(body.into()).timeout(None);
        let answer = tokio::time::timeout(deadline, self.guard(self.send(subject, request)));
        answer.await.unwrap_or(Ok(Answer::Silence))
    }

    /// Calls JetStream's API, such as `STREAM.INFO`, on our stream or on one of its consumers.
    pub async fn call<T: DeserializeOwned>(
        &self,
        (operation, consumer): (&str, Option<&str>),
        body: Value,
    ) -> Result<Result<T, ApiError>, BrokerError> {
        let words = [Some(operation), Some(&self.names.stream), consumer];
        let path = Vec::from_iter(words.into_iter().flatten()).join(".");
        self.call_at(&path, body).await
    }

    pub async fn call_at<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Value,
    ) -> Result<Result<T, ApiError>, BrokerError> {
        let body = body.as_object().map(|_| body.to_string());
        let subject = format!("$JS.API.{path}");
        match self
            .ask(subject, body.unwrap_or_default(), DEADLINE)
            .await?
        {
            Answer::Reply(reply) => read(&reply.payload),
            Answer::Nobody if !self.client.server_info().jetstream => Err(no_jetstream()),
            _ => Err(BrokerError::outage(format!(
                "JetStream did not answer {path}: it is starting, or most of its cluster is down"
            ))),
        }
    }
}

/// JetStream's answer, which has an error in place of the usual fields.
pub(super) fn read<T: DeserializeOwned>(json: &[u8]) -> Result<Result<T, ApiError>, BrokerError> {
    #[derive(Deserialize)]
    struct Failed {
        error: Option<ApiError>,
    }
    let parsed = serde_json::from_slice(json).and_then(|Failed { error }| match error {
        Some(error) => Ok(Err(error)),
        None => serde_json::from_slice(json).map(Ok),
    });
    parsed.map_err(|error| BrokerError::outage(format!("NATS's answer cannot be read: {error}")))
}

#[derive(Debug, Deserialize)]
pub(super) struct ApiError {
    #[serde(rename = "code")]
    status: u16,
    #[serde(rename = "err_code", default)]
    pub code: Code,
    #[serde(default)]
    pub description: String,
}

/// One of JetStream's numbers for its errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) struct Code(u32);

impl Code {
    const NO_PEERS: Self = Self(10005);
    pub const NO_CONSUMER: Self = Self(10014);
    pub const NO_MESSAGE: Self = Self(10037);
    const NOT_FOR_ACCOUNT: Self = Self(10039);
    const BAD_CONFIG: Self = Self(10052);
    pub const MESSAGE_TOO_LARGE: Self = Self(10054);
    pub const NAME_IN_USE: Self = Self(10058);
    pub const NO_STREAM: Self = Self(10059);
    pub const SUBJECT_IN_USE: Self = Self(10065);
    pub const NOT_CLUSTERED: Self = Self(10074);
    const NOT_ENABLED: Self = Self(10076);
    pub const NOT_STORED: Self = Self(10077);
    pub const HEADERS_TOO_LARGE: Self = Self(10097);
}

impl ApiError {
    pub fn during(self, what: &str) -> BrokerError {
        let message = format!("NATS could not {what}: {}", text::reason(&self.description));
        match (self.code, self.status) {
            (Code::NOT_ENABLED | Code::NOT_FOR_ACCOUNT, _) => no_jetstream(),
            (Code::BAD_CONFIG, _) => BrokerError::refusal(message),
            (Code::NO_PEERS, _) | (_, 404 | 408 | 500..) => BrokerError::outage(message),
            _ => BrokerError::refusal(message),
        }
    }
}

fn no_jetstream() -> BrokerError {
    BrokerError::refusal(
        "NATS has no JetStream here: start the server with `--jetstream`, and enable JetStream for this user's account",
    )
}

/// The library's errors say no more than this: its task has ended.
pub(super) fn lost<E>(_: E) -> BrokerError {
    BrokerError::outage("the connection to NATS was lost")
}

fn unconnected(address: &Address, error: &ConnectError) -> BrokerError {
    let hosts = address.hosts.iter();
    let hosts = Vec::from_iter(hosts.map(|it| format!("{}:{}", it.host(), it.port()))).join(", ");
    let mut causes = iter::successors(error.source(), |cause| (*cause).source());
    let is_tls = causes.any(|cause| {
        let inner = cause.downcast_ref().and_then(io::Error::get_ref);
        inner.is_some_and(|inner| inner.is::<rustls::Error>())
    });
    let said = text::reason(&error.to_string());
    match error.kind() {
        ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
            BrokerError::refusal(format!(
                "NATS at {hosts} refused the login: check the password, token or credentials file"
            ))
        }
        kind if is_tls || kind == ConnectErrorKind::Tls => {
            BrokerError::refusal(format!("TLS with NATS at {hosts} failed: {said}"))
        }
        _ => BrokerError::outage(format!("NATS at {hosts} cannot be reached: {said}")),
    }
}
