//! What all of our librdkafka clients share: blocking calls, and the errors that come by callback.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use tokio::runtime::Handle;

use super::address::{Address, Side};
use crate::broker::BrokerError;
use crate::text;

pub(super) const DEADLINE: Duration = Duration::from_secs(10);

pub(super) type Admin = Blocking<AdminClient<Watch>>;

pub(super) fn deadlines() -> AdminOptions {
    let options = AdminOptions::new().request_timeout(Some(DEADLINE));
    options.operation_timeout(Some(DEADLINE / 2))
}

/// Keeps what librdkafka reports about its connections.
#[derive(Clone)]
pub(super) struct Watch {
    pub address: Arc<Address>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    /// Why a connection last failed.
    cause: String,
    /// The last error that was about something else.
    other: String,
    /// Set once the client is of no more use.
    broken: Option<BrokerError>,
}

impl Watch {
    pub fn new(address: &Arc<Address>) -> Self {
        Self {
            address: address.clone(),
            seen: Arc::default(),
        }
    }

    pub fn broken(&self) -> Option<BrokerError> {
        self.seen.lock().broken.clone()
    }

    /// Whether the last error named this topic. Only its text does.
    pub fn is_about(&self, topic: &str) -> bool {
        self.seen.lock().other.contains(&format!(" {topic}:"))
    }

    /// This may read certificates, so it blocks.
    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        side: Side<'_>,
        context: C,
    ) -> Result<T, BrokerError> {
        let created = self.address.config(side).create_with_context(context);
        created.map_err(|error| {
            let said = text::reason(&error.to_string());
            BrokerError::refusal(format!(
                "the settings for {} cannot be used: {said}",
                self.address
            ))
        })
    }

    pub async fn admin(&self) -> Result<Admin, BrokerError> {
        let watch = self.clone();
        Blocking::open(move || watch.create(Side::Producer, watch.clone())).await
    }

    /// A consumer that has had an answer from the cluster, and has joined nothing.
    pub async fn consumer(
        &self,
        side: fn(&str) -> Side<'_>,
        group: &str,
    ) -> Result<Blocking<BaseConsumer<Self>>, BrokerError> {
        let (watch, group) = (self.clone(), group.to_owned());
        let open = move || {
            let client: BaseConsumer<Self> = watch.create(side(&group), watch.clone())?;
            watch.await_answer(client.client(), || run_callbacks(&client))?;
            Ok(client)
        };
        Blocking::open(open).await
    }

    /// Blocks until the cluster has answered, and returns its id. `poll` lets the client run its callbacks.
    pub fn await_answer<C: ClientContext>(
        &self,
        client: &Client<C>,
        poll: impl Fn(),
    ) -> Result<String, BrokerError> {
        let began = Instant::now();
        loop {
            if let Some(id) = client.fetch_cluster_id(Duration::from_millis(50)) {
                return Ok(id);
            }
            poll();
            self.broken().map_or(Ok(()), Err)?;
            if began.elapsed() > DEADLINE {
                return Err(BrokerError::outage(format!(
                    "{} did not answer within {DEADLINE:?}",
                    self.address
                )));
            }
        }
    }

    pub fn explain(&self, action: &str, error: &KafkaError) -> BrokerError {
        let message = format!("cannot {action} on {}: {error}", self.address);
        match error.rdkafka_error_code() {
            Some(
                Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::InvalidSessionTimeout
                | Code::InconsistentGroupProtocol,
            ) => BrokerError::refusal(message),
            _ => self.broken().unwrap_or(BrokerError::outage(message)),
        }
    }
}

pub(super) fn run_callbacks(client: &BaseConsumer<Watch>) {
    while client.poll(Duration::from_millis(1)).is_some() {}
}

impl ConsumerContext for Watch {}

impl ClientContext for Watch {
    /// An outage is reported once, by whoever waits it out.
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, "{}", text::reason(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (mut seen, reason) = (self.seen.lock(), text::reason(reason));
        let refusal = || {
            BrokerError::refusal(format!(
                "no connection to {} is possible: {reason}",
                self.address
            ))
        };
        let outage =
            |cause| BrokerError::outage(format!("{} is out of reach: {cause}", self.address));
        let broken = match error.rdkafka_error_code() {
            // librdkafka has no other code for a link that broke in the middle of a handshake.
            Some(Code::Authentication) if !reason.contains("transport failure") => refusal(),
            Some(Code::SSL) if reason.contains("certificate") => refusal(),
            Some(Code::AllBrokersDown) if !seen.cause.is_empty() => outage(&seen.cause),
            Some(Code::AllBrokersDown | Code::Fatal) => outage(&reason),
            Some(
                Code::BrokerTransportFailure
                | Code::OperationTimedOut
                | Code::Resolve
                | Code::SSL
                | Code::Authentication,
            ) => {
                return seen.cause = reason;
            }
            _ => return seen.other = reason,
        };
        seen.broken.get_or_insert(broken);
    }
}

/// A client whose calls, and whose end, may block.
pub(super) struct Blocking<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync + 'static> Blocking<T> {
    pub async fn open(
        open: impl FnOnce() -> Result<T, BrokerError> + Send + 'static,
    ) -> Result<Self, BrokerError> {
        unblock(|| Ok(Self(Some(Arc::new(open()?))))).await?
    }

    /// For calls that do not block.
    pub fn get(&self) -> &Arc<T> {
        self.0.as_ref().expect("only `drop` takes it")
    }

    pub async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&T) -> KafkaResult<R> + Send + 'static,
    ) -> KafkaResult<R> {
        let client = self.get().clone();
        let called = unblock(move || call(&client)).await;
        called.unwrap_or(Err(KafkaError::Canceled))
    }
}

impl<T: Send + Sync + 'static> Drop for Blocking<T> {
    fn drop(&mut self) {
        if let (Some(client), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(client));
        }
    }
}

pub(super) async fn unblock<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<R, BrokerError> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| BrokerError::outage(format!("a call to Kafka ended early: {error}")))
}
