//! async-nats alone: publishing for the ceiling, and watching a stream.

use std::collections::VecDeque;

use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::{ConnectOptions, HeaderMap, jetstream};
use futures_util::StreamExt;
use outbox_tests::{Server, ServerKind, TestNats, soon};

use crate::event::Shape;

/// As many as the relay has on their way.
const IN_FLIGHT: usize = 2048;

/// With the headers of the relay, and an acknowledgement for each.
pub async fn publish(url: &str, shape: Shape) -> anyhow::Result<()> {
    let address: async_nats::ServerAddr = url.parse()?;
    let [user, password] =
        [address.username(), address.password()].map(|it| it.unwrap_or_default().to_owned());
    let client = ConnectOptions::with_user_and_password(user, password).connect(url);
    let (context, mut unacknowledged) = (jetstream::new(client.await?), VecDeque::new());
    for event in shape.events() {
        let (id, mut headers) = (uuid::Uuid::now_v7().to_string(), HeaderMap::new());
        for (name, value) in crate::amqp::attributes(&id, event.key.to_string()) {
            headers.insert(format!("ce-{name}"), value);
        }
        headers.insert("Nats-Msg-Id", id);
        headers.insert("content-type", "application/json");
        headers.insert("ce-datacontenttype", "application/json");
        let subject = "outbox.events.order.changed";
        let sending = context.publish_with_headers(subject, headers, event.json().into());
        unacknowledged.push_back(sending.await?);
        if unacknowledged.len() >= IN_FLIGHT
            && let Some(oldest) = unacknowledged.pop_front()
        {
            oldest.await?;
        }
    }
    for sent in unacknowledged {
        sent.await?;
    }
    Ok(())
}

/// The stream, on a server of its own.
pub struct Stream {
    pub server: Server,
    pub nats: TestNats,
}

impl Stream {
    pub async fn new() -> Self {
        let server = Server::start(ServerKind::Nats).await;
        Self {
            nats: TestNats::on(&server).await,
            server,
        }
    }

    pub async fn read(&self, events: u32, mut each: impl FnMut(&[u8])) {
        let context = jetstream::new(self.nats.client.clone());
        let reader = context.create_consumer_on_stream(OrderedConfig::default(), TestNats::STREAM);
        let mut messages = reader
            .await
            .expect("a consumer")
            .messages()
            .await
            .expect("its messages");
        for _ in 0..events {
            let message = soon("the next event", messages.next()).await;
            each(
                &message
                    .expect("the stream exists")
                    .expect("a message")
                    .payload,
            );
        }
    }
}
