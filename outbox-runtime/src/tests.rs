//! From a commit to its effect on SQLite, through a broker that refuses, loses and repeats.

use std::time::Duration;

use outbox_core::{DomainEvent, HandlerError, Outbox, UnitOfWork, event_handler, handlers_in};
use sea_orm::ConnectionTrait;

use crate::broker::scripted::{Fault, Scripted};
use crate::db::{Row, sql};
use crate::{Admin, Consumer, HoldCause, Relay};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, DomainEvent)]
struct OrderChanged {
    #[event(key)]
    key: i64,
    n: i64,
}

#[event_handler]
async fn note(event: OrderChanged, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
    uow.execute_unprepared(&format!(
        "INSERT INTO effects VALUES ({}, {})",
        event.key, event.n
    ))
    .await?;
    Ok(())
}

fn payload(key: i64, n: i64) -> String {
    format!(r#"{{"key":{key},"n":{n}}}"#)
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait)
        .await
        .unwrap();
}

struct Service {
    outbox: Outbox,
    _running: (Relay, Consumer, tempfile::TempDir),
}

impl Service {
    /// Commits the events 1 to 3 of each key.
    async fn start(script: &Scripted, keys: i64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
        let (outbox, broker) = (
            Outbox::new(sea_orm::Database::connect(url).await.unwrap()),
            script.broker(),
        );
        outbox.migrate().await.unwrap();
        let mut uow = outbox.begin().await.unwrap();
        uow.execute_unprepared("CREATE TABLE effects (key INTEGER, n INTEGER)")
            .await
            .unwrap();
        for (key, n) in (0..keys).flat_map(|key| [(key, 1), (key, 2), (key, 3)]) {
            uow.emit(OrderChanged { key, n }).unwrap();
        }
        uow.commit().await.unwrap();

        let consumer = Consumer::builder("notes", &outbox, &broker).handlers(handlers_in!(crate));
        let consumer = consumer.start().await.unwrap();
        let relay = Relay::builder(&outbox, &broker)
            .backoff(Duration::from_millis(5), Duration::from_millis(50));
        Self {
            _running: (relay.start().await.unwrap(), consumer, folder),
            outbox,
        }
    }

    async fn wait_for_pending(&self, count: u64) {
        let pending = sql!("SELECT COUNT(*) FROM outbox_events WHERE published_at IS NULL");
        let db = self.outbox.database();
        eventually(async || {
            db.query_one(pending.clone(), Row::count).await.unwrap() == Some(count)
        })
        .await;
    }

    async fn effects(&self, key: i64) -> Vec<i64> {
        let select = sql!("SELECT n FROM effects WHERE key = {key} ORDER BY rowid");
        self.outbox
            .database()
            .query(select, Row::int)
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn a_refused_event_holds_only_its_key_until_it_is_taken() {
    let script = Scripted::default();
    script.plan(&payload(0, 2), [Fault::Refuse; 100_000]);
    let service = Service::start(&script, 2).await;

    service.wait_for_pending(2).await;
    assert_eq!(
        [service.effects(0).await, service.effects(1).await],
        [&[1][..], &[1, 2, 3]]
    );
    assert_eq!(script.attempts(&payload(0, 3)), 0);
    let admin = Admin::new(&service.outbox);
    let held = loop {
        if let Some(held) = admin.held(&Default::default()).await.unwrap().keys.pop() {
            break held;
        }
    };
    assert_eq!(
        (held.cause, &*held.last_error),
        (HoldCause::Refused, "the script refuses it")
    );

    script.plan(&payload(0, 2), []);
    service.wait_for_pending(0).await;
    assert_eq!(service.effects(0).await, [1, 2, 3]);
}

#[tokio::test]
async fn after_any_two_faults_of_an_event_its_key_takes_effect_once_and_in_order() {
    let (script, faults) = (
        Scripted::default(),
        [
            Fault::Refuse,
            Fault::LoseConfirm,
            Fault::LoseMessage,
            Fault::DeliverTwice,
        ],
    );
    let pairs = faults
        .iter()
        .flat_map(|first| faults.map(|second| [*first, second]));
    for (key, pair) in (0..).zip(pairs) {
        script.plan(&payload(key, 2), pair);
    }
    let service = Service::start(&script, 16).await;

    service.wait_for_pending(0).await;
    for key in 0..16 {
        assert_eq!(service.effects(key).await, [1, 2, 3], "key {key}");
    }
    assert!(
        script.attempts(&payload(5, 2)) >= 3,
        "two of its confirms were lost"
    );
}

#[tokio::test]
async fn a_relay_sends_nothing_that_it_had_read_of_a_key_that_is_erased() {
    let script = Scripted::default();
    script.plan(&payload(0, 1), [Fault::Stall]);
    let service = Service::start(&script, 1).await;
    eventually(async || script.attempts(&payload(0, 1)) == 1).await;

    let erased = Admin::new(&service.outbox).erase("Order", "0").await;
    assert_eq!(erased.unwrap().pending, 3);
    let mut uow = service.outbox.begin().await.unwrap();
    uow.emit(OrderChanged { key: 0, n: 4 }).unwrap();
    uow.commit().await.unwrap();
    script.end_stalls();

    service.wait_for_pending(0).await;
    assert_eq!(service.effects(0).await, [4]);
}
