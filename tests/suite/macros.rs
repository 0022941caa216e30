//! The macros, through what their output does. `docs/macros.md` is the reference that these hold to.

mod aggregates;
mod compiling;
mod events;
mod handlers;
mod unstored;
mod upgrades;

use outbox_core::__private::runtime::message::Envelope;
use outbox_core::{DecodeError, HandlerError, Handlers, Metadata, Outbox, States};
use outbox_tests::{Engine, TestDb};

async fn sqlite_outbox() -> (TestDb, Outbox) {
    let db = TestDb::new(Engine::Sqlite).await;
    let outbox = Outbox::new(db.connect().await);
    outbox.migrate().await.unwrap();
    (db, outbox)
}

/// Each stored event as `aggregate id event payload`.
async fn stored(db: &TestDb) -> Vec<String> {
    let line = "aggregate_type || ' ' || aggregate_id || ' ' || event_type || ' ' || payload";
    db.column(&format!("SELECT {line} FROM outbox_events ORDER BY id"))
        .await
}

/// The metadata of an event of order 7.
fn arriving(event_type: &str, version: u32) -> Metadata {
    let attributes = [
        ("id", uuid::Uuid::new_v4().to_string()),
        ("aggregatetype", "Order".into()),
        ("subject", "7".into()),
        ("type", event_type.into()),
        ("eventversion", version.to_string()),
    ];
    let envelope = Envelope {
        attributes: attributes.map(|(name, value)| (name.into(), value)).into(),
        ..Envelope::default()
    };
    envelope.read().unwrap()
}

#[derive(Debug)]
enum Delivery {
    Handled,
    NotTaken,
    Undecodable(DecodeError),
    Failed(HandlerError),
}

/// Runs the handler of this name as a consumer would, and commits if it succeeds.
async fn deliver(
    outbox: &Outbox,
    (handlers, name): (&Handlers, &str),
    states: &States,
    meta: &Metadata,
    payload: &str,
) -> Delivery {
    let handler = handlers.iter().find(|handler| handler.name() == name);
    let handler = handler.unwrap();
    let event = match handler.decode(&meta.clone().into(), payload.as_bytes()) {
        None => return Delivery::NotTaken,
        Some(Err(error)) => return Delivery::Undecodable(error),
        Some(Ok(event)) => event,
    };
    let mut uow = outbox.begin().await.unwrap();
    if let Err(error) = handler.run(vec![event], &mut uow, states).await {
        return Delivery::Failed(error);
    }
    uow.commit().await.unwrap();
    Delivery::Handled
}
