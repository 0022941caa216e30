//! A fresh RabbitMQ virtual host for each test, and an ordinary AMQP client for it.

use std::process::Command;

use futures_util::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ExchangeKind};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::address::{fresh_name, shared, with_path};
use crate::process::{output_of, unblock};
use crate::{Certificates, PATIENCE, Server, soon};

/// An empty virtual host of one test's own. Dropping this value deletes it, so keep it in a variable.
///
/// Its client reconnects when needed, and so outlives a restart of the server.
#[derive(Debug)]
pub struct TestRabbit {
    vhost: String,
    url: String,
    api_url: String,
    on_shared_server: bool,
    certificates: Option<Certificates>,
    client: Mutex<Option<(Connection, Channel)>>,
}

/// A message that was read from a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    /// The routing key that it was published with.
    pub routing_key: String,
    /// Its AMQP properties, with its headers.
    pub properties: BasicProperties,
    /// Its body.
    pub body: Vec<u8>,
}

impl Received {
    /// The `message_id` property.
    pub fn id(&self) -> &str {
        let id = self.properties.message_id().as_ref();
        id.expect("the message has an id").as_str()
    }

    /// A header whose value is text.
    pub fn header(&self, name: &str) -> Option<String> {
        match self.properties.headers().as_ref()?.inner().get(name)? {
            AMQPValue::LongString(text) => Some(text.to_string()),
            other => panic!("header {name} is not text: {other:?}"),
        }
    }

    /// The body, as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is UTF-8")
    }

    /// The body, as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }
}

impl TestRabbit {
    /// Creates a virtual host on the shared server.
    pub async fn new() -> Self {
        let url = shared("OUTBOX_TEST_RABBITMQ_URL");
        Self::create(&url, shared("OUTBOX_TEST_RABBITMQ_API"), None).await
    }

    /// Creates a virtual host on a private server.
    pub async fn on(server: &Server) -> Self {
        Self::create(server.url(), server.api_url().await, Some(server)).await
    }

    async fn create(url: &str, api_url: String, server: Option<&Server>) -> Self {
        let vhost = fresh_name();
        let rabbit = Self {
            url: with_path(url, &vhost),
            vhost,
            api_url,
            on_shared_server: server.is_none(),
            certificates: server.and_then(|server| server.certificates().cloned()),
            client: Mutex::default(),
        };
        // Whoever creates a virtual host gets every permission in it.
        rabbit.api("PUT", "vhosts/{vhost}", None).await;
        rabbit
    }

    /// The URL of this virtual host, with its password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Calls the management API, with `{vhost}` in `path` standing for this virtual host:
    /// `api("PUT", "policies/{vhost}/limit", Some(policy))`. Its statistics lag by seconds.
    pub async fn api(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let mut request = self.request(method, path);
        if let Some(body) = body {
            request.args(["--header", "content-type: application/json"]);
            request.args(["--data-raw", &body.to_string()]);
        }
        match unblock(request).await.as_str() {
            "" => Value::Null,
            reply => serde_json::from_str(reply).expect("the API answers in JSON"),
        }
    }

    fn request(&self, method: &str, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--show-error", "--fail-with-body"])
            .args([
                "--noproxy",
                "*",
                "--max-time",
                &PATIENCE.as_secs().to_string(),
            ])
            .args(["--request", method])
            .arg(format!(
                "{}/{}",
                self.api_url,
                path.replace("{vhost}", &self.vhost)
            ));
        curl
    }

    /// Opens a new connection, for what the helpers below do not cover.
    pub async fn connect(&self) -> Connection {
        let tls = self.certificates.as_ref();
        let tls = tls.map_or_else(OwnedTLSConfig::default, Certificates::amqp_config);
        let runtime = lapin::runtime::default_runtime().expect("a runtime for lapin");
        let connecting =
            Connection::connect_with_config(&self.url, Default::default(), tls, runtime);
        let connection = soon("RabbitMQ accepts a connection", connecting).await;
        connection.unwrap_or_else(|error| panic!("cannot connect to {}: {error}", self.url))
    }

    /// The helpers' own channel, which has publisher confirms on.
    pub async fn channel(&self) -> Channel {
        let mut client = self.client.lock().await;
        if let Some((_, channel)) = &*client
            && channel.status().connected()
        {
            return channel.clone();
        }
        let connection = self.connect().await;
        let channel = done("open a channel", connection.create_channel()).await;
        done(
            "turn on confirms",
            channel.confirm_select(Default::default()),
        )
        .await;
        *client = Some((connection, channel.clone()));
        channel
    }

    /// Declares a durable topic exchange.
    pub async fn declare_exchange(&self, exchange: &str) {
        let options = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let channel = self.channel().await;
        let call = channel.exchange_declare(
            exchange.into(),
            ExchangeKind::Topic,
            options,
            Default::default(),
        );
        done("declare an exchange", call).await;
    }

    /// Declares a durable classic queue.
    pub async fn declare_queue(&self, queue: &str) {
        self.declare_queue_with(queue, FieldTable::default()).await;
    }

    /// Declares a durable queue with arguments, such as `x-queue-type` or `x-max-length`.
    pub async fn declare_queue_with(&self, queue: &str, arguments: FieldTable) {
        let options = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let channel = self.channel().await;
        done(
            "declare a queue",
            channel.queue_declare(queue.into(), options, arguments),
        )
        .await;
    }

    /// Binds a queue to an exchange. The pattern `#` matches every routing key.
    pub async fn bind(&self, queue: &str, exchange: &str, pattern: &str) {
        let channel = self.channel().await;
        let call = channel.queue_bind(
            queue.into(),
            exchange.into(),
            pattern.into(),
            Default::default(),
            Default::default(),
        );
        done("bind a queue", call).await;
    }

    /// Declares the exchange and the queue, and binds them.
    pub async fn subscribe(&self, queue: &str, exchange: &str, pattern: &str) {
        self.declare_exchange(exchange).await;
        self.declare_queue(queue).await;
        self.bind(queue, exchange, pattern).await;
    }

    /// Removes a binding.
    pub async fn unbind(&self, queue: &str, exchange: &str, pattern: &str) {
        let channel = self.channel().await;
        let call = channel.queue_unbind(
            queue.into(),
            exchange.into(),
            pattern.into(),
            Default::default(),
        );
        done("unbind a queue", call).await;
    }

    /// Deletes a queue with its messages.
    pub async fn delete_queue(&self, queue: &str) {
        let channel = self.channel().await;
        done(
            "delete a queue",
            channel.queue_delete(queue.into(), Default::default()),
        )
        .await;
    }

    /// Deletes an exchange with its bindings.
    pub async fn delete_exchange(&self, exchange: &str) {
        let channel = self.channel().await;
        done(
            "delete an exchange",
            channel.exchange_delete(exchange.into(), Default::default()),
        )
        .await;
    }

    /// Publishes a message, and panics unless a queue takes it.
    pub async fn publish(
        &self,
        exchange: &str,
        routing_key: &str,
        properties: BasicProperties,
        body: impl AsRef<[u8]>,
    ) {
        let options = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
        let channel = self.channel().await;
        let call = channel.basic_publish(
            exchange.into(),
            routing_key.into(),
            options,
            body.as_ref(),
            properties,
        );
        let confirmation = done("confirm a message", done("publish", call).await).await;
        assert!(
            matches!(confirmation, Confirmation::Ack(None)),
            "no queue took the message to {routing_key}: {confirmation:?}"
        );
    }

    /// How many messages wait in a queue. Those delivered and not yet acknowledged do not count.
    pub async fn depth(&self, queue: &str) -> usize {
        let options = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let channel = self.channel().await;
        let call = channel.queue_declare(queue.into(), options, Default::default());
        done("find a queue", call).await.message_count() as usize
    }

    /// Waits for the next `count` messages of a queue, and removes exactly those.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<Received> {
        let channel = self.channel().await;
        let mut messages = Vec::with_capacity(count);
        while messages.len() < count {
            // Nothing is acknowledged until the consumer is gone, so the prefetch caps what it gets.
            let batch = (count - messages.len()).min(1000);
            done(
                "set the prefetch",
                channel.basic_qos(batch as u16, Default::default()),
            )
            .await;
            let call = channel.basic_consume(
                queue.into(),
                "".into(),
                Default::default(),
                Default::default(),
            );
            let mut consumer = done("consume", call).await;
            let mut deliveries = Vec::with_capacity(batch);
            for _ in 0..batch {
                match timeout(PATIENCE, consumer.next()).await {
                    Ok(Some(Ok(delivery))) => deliveries.push(delivery),
                    other => {
                        let received = messages.len() + deliveries.len();
                        panic!("{queue} gave {received} of {count} messages, then {other:?}");
                    }
                }
            }
            done(
                "cancel a consumer",
                channel.basic_cancel(consumer.tag(), Default::default()),
            )
            .await;
            for delivery in deliveries {
                done("acknowledge", delivery.ack(BasicAckOptions::default())).await;
                messages.push(Received {
                    routing_key: delivery.routing_key.to_string(),
                    properties: delivery.properties,
                    body: delivery.data,
                });
            }
        }
        messages
    }

    /// Removes and returns the messages that wait in a queue now.
    pub async fn drain(&self, queue: &str) -> Vec<Received> {
        self.take(queue, self.depth(queue).await).await
    }
}

async fn done<T>(action: &str, call: impl Future<Output = lapin::Result<T>>) -> T {
    soon(&format!("RabbitMQ answers a call to {action}"), call)
        .await
        .unwrap_or_else(|error| panic!("cannot {action}: {error}"))
}

impl Drop for TestRabbit {
    fn drop(&mut self) {
        self.client.get_mut().take();
        if self.on_shared_server
            && let Err(error) = output_of(self.request("DELETE", "vhosts/{vhost}"))
        {
            eprintln!("virtual host {} is left behind: {error}", self.vhost);
        }
    }
}
