//! An ordinary client of a NATS server, as an operator or another program has.

use async_nats::jetstream::message::StreamMessage;
use async_nats::{Client, ConnectOptions};
use serde_json::Value;

use crate::address::parse;
use crate::{Server, eventually_equals};

/// A client that outlasts its server's restarts.
#[derive(Debug)]
pub struct TestNats {
    /// For what the methods here do not cover.
    pub client: Client,
}

impl TestNats {
    /// The stream of the default subjects.
    pub const STREAM: &str = "OUTBOX_EVENTS";

    /// Connects with the login in the server's URL.
    pub async fn on(server: &Server) -> Self {
        let url = parse(server.url());
        let login = (url.username(), url.password().unwrap_or_default());
        let options = ConnectOptions::with_user_and_password(login.0.into(), login.1.into());
        let connecting = options.retry_on_initial_connect().connect(server.url());
        Self {
            client: connecting.await.expect("the URL is valid"),
        }
    }

    /// Calls JetStream's API until it succeeds. `{}` in the path is the stream's name.
    pub async fn api(&self, path: &str, body: Value) -> Value {
        let subject = format!("$JS.API.{}", path.replace("{}", Self::STREAM));
        let body = body.as_object().map_or(String::new(), |_| body.to_string());
        let mut answer = Value::Null;
        eventually_equals(
            &format!("the error of {subject}"),
            Value::Null,
            async || {
                match self
                    .client
                    .request(subject.clone(), body.clone().into())
                    .await
                {
                    Ok(reply) => answer = serde_json::from_slice(&reply.payload).expect("JSON"),
                    Err(error) => return error.to_string().into(),
                }
                answer["error"].clone()
            },
        )
        .await;
        answer
    }

    /// Waits until a stream can have three replicas.
    pub(crate) async fn wait_until_ready(&self) {
        let probe = serde_json::json!({ "name": "PROBE", "num_replicas": 3 });
        self.api("STREAM.CREATE.PROBE", probe).await;
    }

    /// The stream's `config`, `state` and `cluster`.
    pub async fn stream(&self) -> Value {
        self.api("STREAM.INFO.{}", Value::Null).await
    }

    /// How many messages the stream holds.
    pub async fn stored(&self) -> u64 {
        let count = self.stream().await["state"]["messages"].as_u64();
        count.expect("a number")
    }

    /// Changes these of the stream's settings.
    pub async fn configure(&self, settings: Value) {
        let mut config = self.stream().await["config"].take();
        for (name, value) in settings.as_object().expect("an object") {
            config[name] = value.clone();
        }
        self.api("STREAM.UPDATE.{}", config).await;
    }

    /// The names of the stream's consumers, sorted.
    pub async fn consumers(&self) -> Vec<String> {
        let names = self.api("CONSUMER.NAMES.{}", Value::Null).await["consumers"].take();
        let mut names: Vec<String> = serde_json::from_value(names).unwrap_or_default();
        names.sort();
        names
    }

    /// The stream's message of this number, from 1.
    pub async fn message(&self, number: u64) -> StreamMessage {
        let context = async_nats::jetstream::new(self.client.clone());
        let stream = context.get_stream(Self::STREAM).await.expect("the stream");
        stream.get_raw_message(number).await.expect("the message")
    }
}
