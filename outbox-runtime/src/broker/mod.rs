//! The brokers: one handle for users, and one folder for each behind the [`seam`].

#[cfg(any(feature = "rabbitmq", feature = "nats"))]
mod goals;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) mod kafka_names;
mod local;
#[cfg(feature = "nats")]
mod nats;
#[cfg(any(feature = "rabbitmq", feature = "nats"))]
mod pem;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
#[cfg(all(test, feature = "sqlite"))]
pub(crate) mod scripted;
pub(crate) mod seam;

use std::sync::Arc;

use outbox_core::topic_for;
pub use seam::Queue;

use crate::broker::seam::{DebeziumBroker, Subscription, Transport};
use crate::error::check_name;
use crate::message::DEFAULT_EXCHANGE;
use crate::{BrokerError, Error};

/// Where relays send events and consumers get them. Clones are cheap.
///
/// | URL | Broker |
/// |---|---|
/// | `amqp://user:password@host:5672/vhost` | RabbitMQ |
/// | `amqps://...?cacertfile=ca.pem&certfile=me.pem&keyfile=me.key` | RabbitMQ over TLS; the files are optional |
/// | `kafka://host:9092,other:9092` | Kafka, with the feature `kafka` |
/// | `kafkas://user:password@host:9093/namespace?setting=value` | Kafka over TLS. The login, the prefix for topics and groups, and librdkafka's settings are optional |
/// | `nats://user:password@host:4222,other` | NATS JetStream, with the feature `nats`. A token can stand in place of `user:password` |
/// | `tls://host:4222?creds=me.creds&cacertfile=ca.pem` | NATS over TLS; the files are optional |
/// | `local:` | A new broker inside this process, shared by this value's clones |
///
/// ```
/// # async fn connect() -> Result<(), outbox_runtime::Error> {
/// let broker = outbox_runtime::Broker::connect("local:").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Broker({:?})", _0.destination())]
pub struct Broker(Arc<dyn Transport>);

impl Broker {
    /// Connects with the default settings. See [`BrokerBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts on a broker with other settings.
    pub fn builder(url: &str) -> BrokerBuilder {
        BrokerBuilder {
            url: url.trim().to_owned(),
            exchange: DEFAULT_EXCHANGE.to_owned(),
        }
    }

    /// Fails unless the broker can be reached right now.
    pub async fn check(&self) -> Result<(), Error> {
        Ok(self.0.check().await?)
    }

    /// Makes a group's queue ahead of its first deploy, so that it gets every event of these
    /// aggregates (such as `Order`) from now on. An existing queue keeps what it has.
    pub async fn declare_group(
        &self,
        group: &str,
        aggregates: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        check_name("the group name", group)?;
        let mut subscription = Subscription::new(group);
        for aggregate in aggregates {
            let aggregate = aggregate.as_ref();
            check_name("the aggregate name", aggregate)?;
            let topic = topic_for(aggregate, "");
            if topic == "." || aggregate.contains(['.', '*', '#', ',']) {
                let reason =
                    format!("{aggregate:?} is not the name of one aggregate, such as Order");
                return Err(Error::setting("an aggregate of the group", reason));
            }
            subscription.add(aggregate);
        }
        if subscription.aggregates.is_empty() {
            return Err(Error::setting("the group", "it names no aggregate"));
        }
        subscription.shards = self.0.shards(group).await?.unwrap_or_default();
        Ok(self.0.declare(&subscription).await?)
    }

    /// The state of a group's queue, or the sum of its shards', or `None` if it has none.
    pub async fn queue(&self, group: &str) -> Result<Option<Queue>, Error> {
        check_name("the group name", group)?;
        Ok(self.0.queue(group).await?)
    }

    /// Deletes a retired group's queue **with the messages in it**, and gives its last state.
    /// On Kafka it deletes only the offsets, and on NATS the durable consumers.
    /// It is refused while the group has a consumer, which would only declare the queue again.
    pub async fn remove_group(&self, group: &str) -> Result<Option<Queue>, Error> {
        let queue = self.queue(group).await?;
        match &queue {
            Some(queue) if queue.consumers > 0 => {
                let refusal = format!("group {group:?} still has a consumer: stop it first");
                return Err(BrokerError::refusal(refusal).into());
            }
            Some(_) => self.0.remove(group).await?,
            None => {}
        }
        Ok(queue)
    }

    pub(crate) fn for_debezium(&self) -> Result<&dyn DebeziumBroker, Error> {
        let reason = "Debezium sends to Kafka, so it must start with kafka:// or kafkas://";
        self.0.for_debezium().ok_or_else(|| bad_url(reason))
    }

    pub(crate) fn transport(&self) -> &Arc<dyn Transport> {
        &self.0
    }
}

/// The settings of a [`Broker`].
// The URL holds a password.
#[derive(Clone, derive_more::Debug)]
#[debug("BrokerBuilder {{ exchange: {exchange:?}, .. }}")]
#[must_use]
pub struct BrokerBuilder {
    url: String,
    exchange: String,
}

impl BrokerBuilder {
    /// Sets RabbitMQ's topic exchange, or how each subject begins on NATS. The default is
    /// `outbox.events`. Producers and consumers must agree on it. Other brokers ignore it.
    pub fn exchange(mut self, name: impl Into<String>) -> Self {
        self.exchange = name.into();
        self
    }

    /// Checks the URL and tries the broker once.
    ///
    /// A wrong URL, password or certificate is an error. A broker that is merely out of reach is
    /// not, so that a service can start during an outage: relays and consumers wait for it, and
    /// say so in the log and in their health. [`Broker::check`] insists on an answer.
    pub async fn connect(self) -> Result<Broker, Error> {
        check_name("the exchange name", &self.exchange)?;
        let (scheme, rest) = self.url.split_once(':').unwrap_or_default();
        let transport: Arc<dyn Transport> = match scheme.to_ascii_lowercase().as_str() {
            "local" if matches!(rest, "" | "//") => Arc::new(local::Local::default()),
            #[cfg(feature = "rabbitmq")]
            "amqp" | "amqps" => Arc::new(rabbitmq::RabbitMq::new(&self.url, &self.exchange)?),
            #[cfg(not(feature = "rabbitmq"))]
            "amqp" | "amqps" => return Err(bad_url("it needs the feature `rabbitmq`")),
            #[cfg(feature = "kafka")]
            "kafka" | "kafkas" => Arc::new(kafka::Kafka::new(&self.url)?),
            #[cfg(not(feature = "kafka"))]
            "kafka" | "kafkas" => return Err(bad_url("it needs the feature `kafka`")),
            #[cfg(feature = "nats")]
            "nats" | "tls" => Arc::new(nats::Nats::new(&self.url, &self.exchange)?),
            #[cfg(not(feature = "nats"))]
            "nats" | "tls" => return Err(bad_url("it needs the feature `nats`")),
            _ => {
                return Err(bad_url(
                    "it must start with amqp://, amqps://, kafka://, kafkas://, nats:// or tls://, or be local:",
                ));
            }
        };
        match transport.check().await {
            Err(error) if !error.is_outage() => Err(error.into()),
            _ => Ok(Broker(transport)),
        }
    }
}

fn bad_url(reason: impl Into<String>) -> Error {
    Error::setting("the broker URL", reason)
}

/// A piece of a password with a bare `/` would be taken for the host, and shown in errors.
#[cfg(any(feature = "rabbitmq", feature = "kafka", feature = "nats"))]
fn check_at_signs(url: &str) -> Result<(), Error> {
    let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
    match after_scheme.split_once(['/', '?', '#']) {
        Some((_, tail)) if tail.contains('@') => Err(bad_url(
            "percent-encode `/`, `?` and `#` in the password (%2F, %3F, %23), and `@` after the host (%40)",
        )),
        _ => Ok(()),
    }
}
