//! Writing state and events, on every database. `docs/writing.md` and `docs/storage.md` are the
//! references that these hold to.

mod aggregates;
mod bad_input;
mod children;
mod commits;
mod crashes;
mod drivers;
mod guarding;
mod migrations;
pub(crate) mod models;
mod placing;
mod poison;
pub(crate) mod pools;
mod races;
mod rows;
mod savepoints;
mod settling;
pub(crate) mod sourcing;

use std::fmt::Display;
use std::ops::Deref;

use models::{Account, AccountNoted, accounts};
use outbox_core::{Outbox, UnitOfWork};
use outbox_tests::{Engine, PATIENCE, Proxy, TestDb};
use sea_orm::{ConnectOptions, ConnectionTrait, Database, EntityTrait, Schema};

/// A migrated database in which account 1 is at version 1 and holds nothing.
pub(crate) struct Bank {
    pub outbox: Outbox,
    db: TestDb,
}

impl Bank {
    pub async fn new(engine: Engine) -> Self {
        let db = TestDb::new(engine).await;
        let outbox = open(db.url(), 8).await;
        outbox.migrate().await.unwrap();
        let bank = Self { outbox, db };
        bank.create_table(accounts::Entity).await;
        bank.execute(&insert_account(1)).await;
        bank
    }

    async fn create_table(&self, entity: impl EntityTrait) {
        let db = self.outbox.db();
        let table = Schema::new(db.get_database_backend()).create_table_from_entity(entity);
        db.execute(&table).await.unwrap();
    }

    pub async fn begin(&self) -> UnitOfWork {
        self.outbox.begin().await.unwrap()
    }

    async fn accounts(&self) -> Vec<i64> {
        self.column("SELECT id FROM accounts ORDER BY id").await
    }

    /// The balance and the version of account 1.
    async fn state(&self) -> (i64, i32) {
        let found = accounts::Entity::find_by_id(1).one(self.outbox.db()).await;
        let account = found.unwrap().unwrap();
        (account.balance, account.version)
    }

    /// Each stored event as `id@version payload`, where an emitted one has version 0.
    pub async fn events(&self) -> Vec<String> {
        let ids = event_column(self, "aggregate_id").await;
        let versions = event_column(self, "COALESCE(aggregate_version, 0)").await;
        let payloads = event_column(self, "payload").await;
        let rows = ids.iter().zip(versions).zip(payloads);
        rows.map(|((id, version), payload)| format!("{id}@{version} {payload}"))
            .collect()
    }

    async fn assert_untouched(&self) {
        assert_eq!(self.events().await, [""; 0]);
        assert_eq!(self.accounts().await, [1]);
        assert_eq!(self.state().await, (0, 1));
    }
}

impl Deref for Bank {
    type Target = TestDb;

    fn deref(&self) -> &TestDb {
        &self.db
    }
}

pub async fn open(url: &str, pool_size: u32) -> Outbox {
    let mut options = ConnectOptions::new(url);
    options
        .max_connections(pool_size)
        .acquire_timeout(PATIENCE)
        .sqlx_logging(false)
        // A busy machine can keep a writer waiting past the default of 5 s.
        .map_sqlx_sqlite_opts(|sqlite| sqlite.busy_timeout(PATIENCE));
    Outbox::new(Database::connect(options).await.unwrap())
}

/// A wake-up's statement says `READ COMMITTED`, and would spring a trap that is set for a commit.
async fn open_behind(proxy: &Proxy, pool_size: u32) -> Outbox {
    open(proxy.url(), pool_size).await.without_wake_ups()
}

/// An expression as text for each stored event, in order. NULL reads as `-`.
async fn event_column(db: &TestDb, expression: &str) -> Vec<String> {
    let text = match db.engine() {
        Engine::Mysql => "BINARY",
        _ => "TEXT",
    };
    let sql = format!("SELECT CAST({expression} AS {text}) AS v FROM outbox_events ORDER BY id");
    let values = db.column::<Option<String>>(&sql).await.into_iter();
    values.map(|value| value.unwrap_or("-".into())).collect()
}

fn insert_account(id: i64) -> String {
    format!("INSERT INTO accounts (id, owner, balance, version) VALUES ({id}, 'ada', 0, 1)")
}

/// An event of account 1 that needs no aggregate. Its payload is `[1,"text"]`.
fn note(text: impl Into<String>) -> AccountNoted {
    AccountNoted(1, text.into())
}

/// Loads account 1, deposits and saves.
async fn deposit(uow: &mut UnitOfWork, cents: i64) {
    let mut account = uow.load::<Account>(1).await.unwrap();
    account.deposit(cents);
    uow.save(&mut account).await.unwrap();
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T, impl Display>, expected: &str) {
    match result {
        Ok(_) => panic!("succeeded, but should have said {expected:?}"),
        Err(error) => assert!(error.to_string().contains(expected), "{error}"),
    }
}
