//! The run's own tables, in the writers' database and in the consumers'.
//!
//! A writer adds each event to `ledger` in the transaction that records it. Handlers add every
//! event to `effects`, and each debit to `audits` too.

use std::collections::HashSet;
use std::time::Duration;

use chrono::TimeDelta;
use outbox_tests::{Engine, TestDb};
use sea_orm::sea_query::Query;
use sea_orm::{ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DbErr, Statement};

use crate::account::{DEBIT_EVERY, KEYS, Line};
use crate::checker::{Counts, Entry, check};

/// In a memo, makes the server wait between inserting the event and the commit.
pub const LATE: &str = "LATE";
/// In a memo, makes the server fail the commit after it has inserted the event.
pub const DOOMED: &str = "DOOMED";

const LINE: &str = "account BIGINT NOT NULL, number BIGINT NOT NULL, memo VARCHAR(255) NOT NULL";

pub async fn create(writers: &TestDb, consumers: &TestDb) {
    let accounts: Vec<_> = (0..KEYS).map(|id| format!("({id}, 0, 1)")).collect();
    // A unit of work inserts its events just before COMMIT, so only the server can come between.
    let (serial, trigger) = match writers.engine() {
        Engine::Mysql => (
            "BIGINT AUTO_INCREMENT",
            format!(
                "CREATE TRIGGER meddle AFTER INSERT ON outbox_events FOR EACH ROW BEGIN
                     IF NEW.payload LIKE '%{LATE}%' THEN DO SLEEP(RAND() * 2); END IF;
                     IF NEW.payload LIKE '%{DOOMED}%' THEN SIGNAL SQLSTATE '45000'; END IF;
                 END"
            ),
        ),
        _ => (
            "BIGINT GENERATED ALWAYS AS IDENTITY",
            format!(
                "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     IF NEW.payload::text LIKE '%{LATE}%' THEN PERFORM pg_sleep(random() * 2); END IF;
                     IF NEW.payload::text LIKE '%{DOOMED}%' THEN RAISE 'doomed'; END IF;
                     RETURN NULL;
                 END $$;
                 CREATE CONSTRAINT TRIGGER meddle AFTER INSERT ON outbox_events
                 INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION meddle()"
            ),
        ),
    };
    let tables = format!(
        "CREATE TABLE accounts (id BIGINT PRIMARY KEY, entries BIGINT NOT NULL, version BIGINT NOT NULL);
         INSERT INTO accounts VALUES {};
         CREATE TABLE ledger ({LINE}, PRIMARY KEY (account, number))",
        accounts.join(", ")
    );
    writers.execute(&tables).await;
    writers.execute(&trigger).await;
    for table in ["effects", "audits"] {
        let create = format!(
            "CREATE TABLE {table} (id {serial} PRIMARY KEY, {LINE}, member BIGINT, waited BIGINT)"
        );
        consumers.execute(&create).await;
    }
    consumers
        .execute("CREATE TABLE written_off (events BIGINT NOT NULL)")
        .await;
    consumers
        .execute("CREATE TABLE hanging AS SELECT CAST(1 AS DECIMAL) AS yes")
        .await;
}

/// Makes the inbox forget each event as it records it.
pub async fn break_inbox(consumers: &TestDb) {
    let trigger = "CREATE TRIGGER forget BEFORE INSERT ON processed_events FOR EACH ROW";
    let sql = match consumers.engine() {
        Engine::Mysql => format!("{trigger} SET NEW.handler = UUID()"),
        _ => format!(
            "CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN NEW.handler = gen_random_uuid(); RETURN NEW; END';
             {trigger} EXECUTE FUNCTION forget()"
        ),
    };
    consumers.execute(&sql).await;
}

/// A pool that can be opened during an outage.
pub async fn pool(url: &str, size: u32) -> Result<DatabaseConnection, DbErr> {
    let mut options = ConnectOptions::new(url);
    options
        .max_connections(size)
        .connect_lazy(true)
        .acquire_timeout(Duration::from_secs(5))
        .sqlx_logging(false);
    Database::connect(options).await
}

pub async fn add_to_ledger(db: &impl ConnectionTrait, lines: &[Line]) -> Result<(), DbErr> {
    let mut insert = Query::insert();
    insert
        .into_table("ledger")
        .columns(["account", "number", "memo"]);
    for line in lines {
        insert.values_panic([
            line.account.into(),
            line.number.into(),
            line.memo.as_str().into(),
        ]);
    }
    db.execute(&insert).await.map(drop)
}

pub async fn add_effect(
    db: &impl ConnectionTrait,
    table: &'static str,
    line: Line,
    member: i64,
    waited: TimeDelta,
) -> Result<(), DbErr> {
    let mut insert = Query::insert();
    insert
        .into_table(table)
        .columns(["account", "number", "memo", "member", "waited"])
        .values_panic([
            line.account.into(),
            line.number.into(),
            line.memo.into(),
            member.into(),
            waited.num_milliseconds().into(),
        ]);
    db.execute(&insert).await.map(drop)
}

pub async fn is_hanging(db: &impl ConnectionTrait) -> Result<bool, DbErr> {
    let select = Statement::from_string(db.get_database_backend(), "SELECT 1 FROM hanging");
    Ok(db.query_one_raw(select).await?.is_some())
}

pub async fn is_in_ledger(db: &DatabaseConnection, line: &Line) -> Result<bool, DbErr> {
    let place = format!(
        "ledger WHERE account = {} AND number = {}",
        line.account, line.number
    );
    Ok(entries(db, &place)
        .await?
        .iter()
        .any(|entry| entry.memo == line.memo))
}

/// Both databases, for reading.
#[derive(Clone)]
pub struct Books {
    pub writers: DatabaseConnection,
    pub consumers: DatabaseConnection,
}

impl Books {
    pub async fn open(writers: &str, consumers: &str) -> Result<Self, DbErr> {
        Ok(Self {
            writers: pool(writers, 2).await?,
            consumers: pool(consumers, 2).await?,
        })
    }

    pub async fn committed(&self) -> Result<i64, DbErr> {
        let entries = numbers(&self.writers, "SELECT entries FROM accounts").await?;
        Ok(entries.iter().sum())
    }

    /// Quick, and a little too high: attempts that were rolled back count too.
    pub async fn applied(&self) -> Result<i64, DbErr> {
        self.newest_effect("id").await
    }

    /// How many events the writers are to count as applied, since the broker may have lost them.
    pub async fn written_off(&self) -> Result<i64, DbErr> {
        Ok(numbers(&self.consumers, "SELECT events FROM written_off")
            .await?
            .iter()
            .sum())
    }

    pub async fn write_off(&self, events: i64) -> Result<(), DbErr> {
        let insert = format!("INSERT INTO written_off VALUES ({events})");
        self.consumers.execute_unprepared(&insert).await.map(drop)
    }

    /// From an event's insert to its handler, among the keys that do not hang.
    pub async fn longest_healthy_wait(&self) -> Result<Duration, DbErr> {
        let sql = format!("SELECT COALESCE(MAX(waited), 0) FROM effects WHERE account < {KEYS}");
        let millis = numbers(&self.consumers, &sql).await?[0];
        Ok(Duration::from_millis(millis.unsigned_abs()))
    }

    pub async fn end_hanging(&self) -> Result<(), DbErr> {
        let delete = self.consumers.execute_unprepared("DELETE FROM hanging");
        delete.await.map(drop)
    }

    /// The consumer that applied an event last.
    pub async fn active_member(&self) -> Result<i64, DbErr> {
        self.newest_effect("member").await
    }

    async fn newest_effect(&self, column: &str) -> Result<i64, DbErr> {
        let sql = format!("SELECT {column} FROM effects ORDER BY id DESC LIMIT 1");
        Ok(numbers(&self.consumers, &sql).await?.pop().unwrap_or(0))
    }

    /// How many events are pending, and how many are parked or kept.
    pub async fn waiting(&self) -> Result<(i64, i64), DbErr> {
        let pending = "SELECT COUNT(*) FROM outbox_events WHERE published_at IS NULL";
        let parked = "SELECT (SELECT COUNT(*) FROM outbox_parked_messages) + (SELECT COUNT(*) FROM outbox_kept_messages)";
        Ok((
            numbers(&self.writers, pending).await?[0],
            numbers(&self.consumers, parked).await?[0],
        ))
    }

    pub async fn compare(&self) -> Result<Counts, DbErr> {
        let [effects, audits] = self
            .sides()
            .await?
            .map(|(due, applied)| check(&due, &applied));
        Ok(effects + audits)
    }

    /// The committed events that some handler has not applied.
    pub async fn lost(&self) -> Result<HashSet<Entry>, DbErr> {
        let sides = self.sides().await?;
        let lost = sides.iter().flat_map(|(due, applied)| {
            let applied = HashSet::<_>::from_iter(applied);
            due.iter()
                .filter(move |entry| !applied.contains(entry))
                .cloned()
        });
        Ok(lost.collect())
    }

    /// The events in these rows of the writers' outbox.
    pub async fn events(&self, rows: &[i64]) -> anyhow::Result<HashSet<Entry>> {
        let mut events = HashSet::new();
        for rows in rows.chunks(1000) {
            let rows = Vec::from_iter(rows.iter().map(i64::to_string)).join(", ");
            let sql = format!("SELECT CONCAT(payload, '') FROM outbox_events WHERE id IN ({rows})");
            let select = Statement::from_string(self.writers.get_database_backend(), sql);
            for row in self.writers.query_all_raw(select).await? {
                let line: Line = serde_json::from_str(&row.try_get_by_index::<String>(0)?)?;
                events.insert(Entry {
                    key: line.account,
                    number: line.number,
                    memo: line.memo,
                });
            }
        }
        Ok(events)
    }

    /// For each of the handlers' tables, what is due in it and what it has.
    async fn sides(&self) -> Result<[(Vec<Entry>, Vec<Entry>); 2], DbErr> {
        let effects = entries(&self.consumers, "effects ORDER BY id").await?;
        let audits = entries(&self.consumers, "audits ORDER BY id").await?;
        let ledger = entries(&self.writers, "ledger").await?;
        let debits = ledger
            .iter()
            .filter(|entry| entry.number % DEBIT_EVERY == 0);
        let debits = debits.cloned().collect();
        Ok([(ledger, effects), (debits, audits)])
    }
}

async fn numbers(db: &DatabaseConnection, sql: &str) -> Result<Vec<i64>, DbErr> {
    let rows = db
        .query_all_raw(Statement::from_string(db.get_database_backend(), sql))
        .await?;
    rows.iter().map(|row| row.try_get_by_index(0)).collect()
}

async fn entries(db: &DatabaseConnection, from: &str) -> Result<Vec<Entry>, DbErr> {
    let sql = format!("SELECT account, number, memo FROM {from}");
    let rows = db
        .query_all_raw(Statement::from_string(db.get_database_backend(), sql))
        .await?;
    let entries = rows.iter().map(|row| {
        let (key, number, memo) = row.try_get_many_by_index()?;
        Ok(Entry { key, number, memo })
    });
    entries.collect()
}
