//! One trace from the command, through the relay, to the handler and its follow-up event.

use std::sync::{Arc, Mutex};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use outbox_core::DomainEvent;
use outbox_runtime::{Broker, Consumer, Relay};
use outbox_tests::{Engine, TestDb, eventually};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

use crate::consuming::handlers::{self, Script};
use crate::operating::migrated;

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
#[event(aggregate = "Order")]
struct Changed {
    #[event(key)]
    n: u32,
}

#[derive(Clone, Debug, Default)]
struct Collector(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

impl Collector {
    /// The names from the root down to each span of this name.
    fn paths_to(&self, name: &str) -> Vec<String> {
        let spans = self.0.lock().unwrap();
        let parent = |child: &&SpanData| {
            let wanted = (child.span_context.trace_id(), child.parent_span_id);
            spans
                .iter()
                .find(|span| (span.span_context.trace_id(), span.span_context.span_id()) == wanted)
        };
        let path = |span| {
            let mut names =
                Vec::from_iter(std::iter::successors(Some(span), parent).map(|span| &*span.name));
            names.reverse();
            names.join(" ")
        };
        spans
            .iter()
            .filter(|span| span.name == name)
            .map(path)
            .collect()
    }
}

/// On one thread, so that every task has this test's subscriber.
mod a_trace_follows_the_event {
    mod databases {
        #[test]
        #[ignore = "tests/run databases"]
        fn run() {
            super::super::a_trace_follows_the_event();
        }
    }
}

fn a_trace_follows_the_event() {
    let collector = Collector::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(collector.clone())
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    // Dropping a database blocks this thread, and waits for connections that are logging in. So
    // the runtime, which has those, goes first.
    let _db = runtime.unwrap().block_on(follow_an_event(collector));
}

async fn follow_an_event(collector: Collector) -> TestDb {
    let (db, outbox) = migrated(Engine::Postgres, "orders").await;
    handlers::create_effects(&db).await;
    let broker = Broker::connect("local:").await.unwrap();
    let group = Consumer::builder("stock", &outbox, &broker).handlers(handlers::usual());
    let _consumer = group.state(Script::default()).start().await.unwrap();
    let _relay = Relay::builder(&outbox, &broker)
        .allow_unrouted("#")
        .start()
        .await
        .unwrap();
    let command = async {
        let mut uow = outbox.begin().await.unwrap();
        uow.emit(Changed { n: 1 }).unwrap();
        uow.commit().await.unwrap();
    };
    command.instrument(tracing::info_span!("command")).await;

    let expected = [
        "command commit handle commit publish",
        "command commit publish",
    ];
    outbox_tests::eventually_equals("the publishing spans", expected, async || {
        let mut paths = collector.paths_to("publish");
        paths.sort();
        paths
    })
    .await;
    eventually("the handler ran once", async || {
        collector.paths_to("handle") == ["command commit handle"]
    })
    .await;
    db
}
