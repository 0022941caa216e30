//! Event-sourced aggregates.

use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::testing::{created, given, given_events};
use outbox_core::{
    DomainEvent, Error, HandlerError, Schedule, aggregate, event_handler, handlers_in,
};
use outbox_runtime::{Admin, Broker, Consumer, EventFilter, Keep, Retention};
use outbox_tests::{Engine, Logs, engine_tests, local_tests};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bank, assert_refused};

engine_tests!(
    each_event_gets_a_version_and_a_load_folds_them,
    a_racing_writer_meets_a_conflict,
    a_savepoint_undoes_its_events,
    a_gap_or_an_unreadable_event_fails_the_load,
    a_snapshot_spares_the_history_and_can_be_thrown_away,
    cleanup_leaves_the_history_whole_for_loads_and_exports,
);
engine_tests!([Postgres, Mysql]: a_lock_sees_events_that_are_newer_than_its_transaction);
local_tests!(
    two_commands_cannot_decide_on_one_state,
    a_state_that_its_events_would_not_give_is_refused,
    a_state_that_json_loses_gets_no_snapshot,
    a_snapshot_is_passed_over_when_code_outside_the_aggregate_changes,
    the_test_kit_applies_the_events,
);

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
struct LedgerOpened(#[event(key)] i64);

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(name = "LedgerPosted")]
struct LedgerPostedV1 {
    euros: i64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
#[event(version = 2, upgrades = LedgerPostedV1)]
struct LedgerPosted(i64);

impl From<LedgerPostedV1> for LedgerPosted {
    fn from(old: LedgerPostedV1) -> Self {
        Self(old.euros * 100)
    }
}

/// It is not in the set.
#[derive(Debug, Serialize, Deserialize, JsonSchema, DomainEvent)]
pub struct LedgerAudited;

#[derive(DomainEvent)]
enum LedgerEvent {
    Opened(LedgerOpened),
    Posted(LedgerPosted),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    id: i64,
    pub cents: i64,
    /// Set by a posting of 13 cents.
    #[serde(skip)]
    is_unlucky: bool,
}

#[aggregate(events = LedgerEvent)]
impl Ledger {
    #[command]
    fn open(id: i64) -> (Self, LedgerOpened) {
        (Self::default(), LedgerOpened(id))
    }

    #[command]
    fn post(&self, cents: i64) -> Result<LedgerPosted, &'static str> {
        (self.cents + cents >= 0)
            .then_some(LedgerPosted(cents))
            .ok_or("overdrawn")
    }

    #[command]
    fn post_with_fee(&self, cents: i64) -> Result<(LedgerPosted, LedgerPosted), &'static str> {
        self.post(cents - 1)
            .map(|_| (LedgerPosted(cents), LedgerPosted(-1)))
    }

    #[apply]
    fn apply(&mut self, event: &LedgerEvent) {
        match event {
            LedgerEvent::Opened(LedgerOpened(id)) => self.id = *id,
            LedgerEvent::Posted(LedgerPosted(cents)) => {
                self.cents += cents;
                self.is_unlucky |= *cents == 13;
            }
        }
    }
}

/// Ledger 1 is opened, and has these postings.
async fn bank(engine: Engine, postings: impl IntoIterator<Item = i64>) -> Bank {
    let bank = Bank::new(engine).await;
    let mut uow = bank.begin().await;
    let mut ledger = uow.create(Ledger::open(1)).await.unwrap();
    for cents in postings {
        ledger.post(cents).unwrap();
    }
    uow.save(&mut ledger).await.unwrap();
    uow.commit().await.unwrap();
    bank
}

/// Uses every statement that a ledger has.
pub async fn open_and_post(uow: &mut outbox_core::UnitOfWork) {
    uow.create(Ledger::open(2)).await.unwrap();
    let mut ledger = uow.load_for_update::<Ledger>(2).await.unwrap();
    ledger.post(1).unwrap();
    uow.save(&mut ledger).await.unwrap();
}

/// Commits a ledger with four events, and schedules a fifth.
pub async fn open_and_schedule(outbox: &outbox_core::Outbox, id: i64, delay: Duration) {
    let mut uow = outbox.begin().await.unwrap();
    let mut ledger = uow.create(Ledger::open(id)).await.unwrap();
    for cents in 1..=3 {
        ledger.post(cents).unwrap();
    }
    uow.save(&mut ledger).await.unwrap();
    uow.schedule("again", LedgerOpened(id), delay)
        .await
        .unwrap();
    uow.commit().await.unwrap();
}

async fn load(bank: &Bank) -> Result<Ledger, Error> {
    Ok(bank.begin().await.load::<Ledger>(1).await?.clone())
}

async fn post(bank: &Bank, cents: i64) {
    bank.outbox
        .execute(1, |ledger: &mut Ledger| ledger.post(cents))
        .await
        .unwrap()
        .unwrap();
}

async fn versions(bank: &Bank) -> Vec<i64> {
    bank.column("SELECT aggregate_version FROM outbox_stream_events ORDER BY id")
        .await
}

async fn each_event_gets_a_version_and_a_load_folds_them(engine: Engine) {
    let bank = bank(engine, [5, 7]).await;
    let mut uow = bank.begin().await;
    let mut ledger = uow.load::<Ledger>(1).await.unwrap();
    assert!(ledger.post(-20).is_err());
    ledger.post(-2).unwrap();
    assert_eq!((ledger.id, ledger.cents), (1, 10));
    uow.save(&mut ledger).await.unwrap();
    assert_eq!(*uow.load::<Ledger>(1).await.unwrap(), *ledger);
    assert!(matches!(
        uow.load::<Ledger>(2).await,
        Err(Error::NotFound { .. })
    ));
    assert_refused(uow.delete(ledger).await, "never deleted");
    uow.commit().await.unwrap();

    let mixed = |ledger: &mut Ledger| {
        ledger.cents = 999;
        (
            Schedule::new("audit", LedgerAudited, Duration::from_secs(999)),
            LedgerPostedV1 { euros: 1 },
        )
    };
    bank.outbox.execute(1, mixed).await.unwrap();

    assert_eq!(load(&bank).await.unwrap().cents, 110);
    assert_eq!(
        bank.events().await,
        ["1@1 1", "1@2 5", "1@3 7", "1@4 -2", r#"1@5 {"euros":1}"#]
    );
    assert_eq!(
        (
            versions(&bank).await,
            bank.count("outbox_scheduled_events").await
        ),
        (vec![1, 2, 3, 4, 5], 1)
    );
}

async fn a_racing_writer_meets_a_conflict(engine: Engine) {
    let bank = bank(engine, []).await;
    let mut uow = bank.begin().await;
    let (mut first, mut second) = (
        uow.load::<Ledger>(1).await.unwrap(),
        uow.load::<Ledger>(1).await.unwrap(),
    );
    second.post(2).unwrap();
    first.post(1).unwrap();
    uow.save(&mut first).await.unwrap();
    assert!(matches!(
        uow.save(&mut second).await,
        Err(Error::Conflict { version: 1, .. })
    ));
    assert!(matches!(
        uow.create(Ledger::open(1)).await,
        Err(Error::Conflict { .. })
    ));
    uow.abandon(second);
    uow.commit().await.unwrap();

    join_all((0..40).map(|_| post(&bank, 1))).await;

    assert_eq!(load(&bank).await.unwrap().cents, 41);
    assert_eq!(versions(&bank).await, Vec::from_iter(1..=42));
}

async fn a_savepoint_undoes_its_events(engine: Engine) {
    let bank = bank(engine, [1]).await;
    let mut uow = bank.begin().await;
    let mut inner = uow.savepoint().await.unwrap();
    let mut ledger = inner.load::<Ledger>(1).await.unwrap();
    (0..50).for_each(|_| drop(ledger.post(100)));
    inner.save(&mut ledger).await.unwrap();
    inner.rollback().await.unwrap();

    let mut ledger = uow.load::<Ledger>(1).await.unwrap();
    ledger.post(2).unwrap();
    uow.save(&mut ledger).await.unwrap();
    uow.commit().await.unwrap();

    assert_eq!(
        (load(&bank).await.unwrap().cents, versions(&bank).await),
        (3, vec![1, 2, 3])
    );
}

async fn a_lock_sees_events_that_are_newer_than_its_transaction(engine: Engine) {
    let bank = bank(engine, [1]).await;
    let mut uow = bank.begin().await;
    uow.load::<Ledger>(1).await.unwrap();
    post(&bank, 2).await;
    let mut ledger = uow.load_for_update::<Ledger>(1).await.unwrap();
    ledger.post(4).unwrap();
    uow.save(&mut ledger).await.unwrap();
    assert_eq!(uow.load::<Ledger>(1).await.unwrap().cents, 7);
}

async fn a_gap_or_an_unreadable_event_fails_the_load(engine: Engine) {
    let bank = bank(engine, 1..=5).await;
    let (set, delete) = (
        "UPDATE outbox_stream_events SET",
        "DELETE FROM outbox_stream_events",
    );
    for (version, harm, cause) in [
        (6, delete.to_owned(), "is missing"),
        (
            5,
            format!("{set} event_version = 3"),
            "newer than version 2",
        ),
        (
            4,
            format!("{set} event_type = 'LedgerAudited'"),
            "LedgerAudited",
        ),
        (
            3,
            format!("{set} payload = '[]'"),
            "not a valid LedgerPosted",
        ),
        (2, delete.to_owned(), "is missing"),
    ] {
        bank.execute(&format!("{harm} WHERE aggregate_version = {version}"))
            .await;
        let error = load(&bank).await.unwrap_err();
        let named = format!(r#"Ledger "1" cannot be loaded: its event of version {version} "#);
        assert!(
            error.to_string().starts_with(&named) && error.to_string().contains(cause),
            "{error}"
        );
    }
}

async fn a_snapshot_spares_the_history_and_can_be_thrown_away(engine: Engine) {
    let bank = bank(engine, [1; 600]).await;
    post(&bank, 5).await;
    // Only a load that folds the whole history sees this.
    bank.execute("UPDATE outbox_stream_events SET payload = '1001' WHERE aggregate_version = 2")
        .await;
    assert_eq!(load(&bank).await.unwrap().cents, 605);

    for loss in [
        "snapshot = NULL",
        "snapshot = '[}'",
        "snapshot = '{\"id\":1,\"cents\":0}', snapshot_code = 7",
    ] {
        bank.execute(&format!("UPDATE outbox_streams SET {loss}"))
            .await;
        assert_eq!(load(&bank).await.unwrap().cents, 1605, "{loss}");
    }
    post(&bank, 1).await;
    assert_eq!(
        bank.count("outbox_streams WHERE snapshot_version = 603 AND snapshot LIKE '%1606%'")
            .await,
        1
    );
}

#[event_handler]
async fn read(_: LedgerEvent) -> Result<(), HandlerError> {
    Ok(())
}

async fn cleanup_leaves_the_history_whole_for_loads_and_exports(engine: Engine) {
    let bank = bank(engine, 1..=5).await;
    let admin = Admin::new(&bank.outbox);
    let events = async || {
        let events = admin.events(&EventFilter::new()).await.unwrap().events;
        Vec::from_iter(
            events
                .into_iter()
                .map(|it| (it.id, it.event_id, it.created_at, it.payload)),
        )
    };
    let before = events().await;
    for (days, last) in [(100, 2), (10, 4)] {
        let time = crate::operating::days_ago(engine, days);
        bank.execute(&format!("UPDATE outbox_events SET published_at = {time} WHERE published_at IS NULL AND id <= {last}")).await;
    }
    let cleaned = admin.clean_events(Retention::new()).await.unwrap();
    assert_eq!((cleaned.deleted, cleaned.archived), (2, 2));

    assert_eq!((before.len(), events().await), (6, before));
    assert_eq!(load(&bank).await.unwrap().cents, 15);
    let (file, broker) = (
        tempfile::NamedTempFile::new().unwrap(),
        Broker::connect("local:").await.unwrap(),
    );
    admin
        .export(&EventFilter::new())
        .await
        .unwrap()
        .write_to(&file, drop)
        .await
        .unwrap();
    let (_db, reader) = crate::operating::migrated(Engine::Sqlite, "reader").await;
    let group = Consumer::builder("reader", &reader, &broker).keep_inbox(Keep::FOREVER);
    let replay = group.handlers(handlers_in!(self)).replay_all();
    assert_eq!(replay.run(&file, drop).await.unwrap().applied, 6);
}

async fn a_state_that_its_events_would_not_give_is_refused() {
    let bank = bank(Engine::Sqlite, []).await;
    let rich = Ledger {
        id: 2,
        cents: 100,
        is_unlucky: false,
    };
    let mut uow = bank.begin().await;
    assert_refused(
        uow.create((rich, LedgerOpened(2))).await,
        "must come from its events",
    );
    assert_refused(
        uow.create((Ledger::default(), LedgerPosted(2))).await,
        "#[event(key)]",
    );
    uow.commit().await.unwrap();
    assert_refused(
        bank.outbox.execute(1, |_: &mut Ledger| LedgerAudited).await,
        "not one of",
    );
    assert_eq!(
        (versions(&bank).await, bank.count("outbox_streams").await),
        (vec![1], 1)
    );
}

async fn a_state_that_json_loses_gets_no_snapshot() {
    let logs = Logs::capture();
    let bank = bank(Engine::Sqlite, [13; 40]).await;
    assert!(load(&bank).await.unwrap().is_unlucky);
    assert_eq!(logs.containing("gets no snapshot").len(), 1);
}

async fn the_test_kit_applies_the_events() {
    let opened = created(Ledger::open(7)).then(LedgerOpened(7));
    let posted = given(opened)
        .when(|ledger| ledger.post(5))
        .then(LedgerPosted(5));
    assert_eq!((posted.id, posted.cents), (7, 5));
    let history = (LedgerOpened(7), LedgerPostedV1 { euros: 1 });
    let after = given_events::<Ledger>(history)
        .when(|ledger| ledger.post(-101))
        .then_fails("overdrawn");
    assert_eq!(after.cents, 100);
}

async fn two_commands_cannot_decide_on_one_state() {
    let bank = bank(Engine::Sqlite, [900]).await;
    let twice = |it: &mut Ledger| Ok::<_, &str>((it.post(-600)?, it.post(-600)?));
    assert_refused(bank.outbox.execute(1, twice).await, "several commands");

    let one_or_another = |it: &mut Ledger| it.post(-1000).or_else(|_| it.post(-100));
    bank.outbox
        .execute(1, one_or_another)
        .await
        .unwrap()
        .unwrap();
    bank.outbox
        .execute(1, |it: &mut Ledger| it.post_with_fee(-100))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(load(&bank).await.unwrap().cents, 699);
}

/// The same aggregate, word for word, as two releases of a service have it.
macro_rules! release {
    ($name:ident, $fee:literal) => {
        mod $name {
            use super::{Deserialize, LedgerEvent, Serialize, aggregate};

            const FEE: i64 = $fee;

            #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
            pub struct Ledger {
                pub fees: i64,
            }

            #[aggregate(events = LedgerEvent)]
            impl Ledger {
                #[command]
                pub(super) fn post(&self) -> super::LedgerPosted {
                    super::LedgerPosted(1)
                }

                #[apply]
                fn apply(&mut self, _event: &LedgerEvent) {
                    self.fees += FEE;
                }
            }
        }
    };
}

release!(before, 1);
release!(after, 2);

async fn a_snapshot_is_passed_over_when_code_outside_the_aggregate_changes() {
    let bank = bank(Engine::Sqlite, [1; 38]).await;
    let mut uow = bank.begin().await;
    let mut ledger = uow.load::<before::Ledger>(1).await.unwrap();
    ledger.post();
    uow.save(&mut ledger).await.unwrap();
    uow.commit().await.unwrap();
    assert_eq!(
        bank.count("outbox_streams WHERE snapshot LIKE '%fees%'")
            .await,
        1
    );

    let uow = bank.begin().await;
    let mut ledger = uow.load::<after::Ledger>(1).await.unwrap();
    assert_eq!(ledger.fees, 80);
    ledger.post();
    assert_eq!(ledger.fees, 82);
}
