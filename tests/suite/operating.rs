//! What an operator does: the program, TLS, cleanup, repair and replay.

mod cleanup;
mod discards;
mod exports;
mod ledger;
mod program;
mod repair;
mod replay;
mod retention;
mod tls;

use std::process::{Command, Stdio};

use outbox_core::{Migrations, Outbox};
use outbox_tests::{Engine, TestDb};
use serde_json::Value;

/// The program with these words as its arguments.
pub fn outbox(database_url: &str, words: &str) -> Command {
    let mut command = outbox_tests::program("outbox");
    command
        .args(words.split_whitespace())
        .env("DATABASE_URL", database_url);
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub async fn run(command: Command) -> Ran {
    let mut command = tokio::process::Command::from(command);
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran {
        code: output.status.code().unwrap(),
        out,
        err,
    }
}

pub async fn on(db: &TestDb, words: &str) -> Ran {
    run(outbox(db.url(), words)).await
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> String {
        assert!(
            self.code == 2 && self.err.contains(cause),
            "wanted {cause:?}: {self:?}"
        );
        self.err
    }
}

pub async fn migrated(engine: Engine, service: &str) -> (TestDb, Outbox) {
    let db = TestDb::new(engine).await;
    let outbox = Outbox::new(db.connect().await);
    Migrations::new()
        .service(service)
        .run(&outbox)
        .await
        .unwrap();
    (db, outbox)
}

/// A time in SQL.
pub fn days_ago(engine: Engine, days: i64) -> String {
    let time = chrono::Utc::now() - chrono::TimeDelta::days(days);
    let form = match engine {
        Engine::Mysql => "'%Y-%m-%d %H:%M:%S'",
        Engine::Sqlite => "'%Y-%m-%d %H:%M:%S%.3f'",
        Engine::Postgres => "timestamptz '%Y-%m-%d %H:%M:%SZ'",
    };
    time.format(form).to_string()
}

/// Makes every event that many days old.
pub async fn backdate(db: &TestDb, days: i64) {
    let time = days_ago(db.engine(), days);
    db.execute(&format!("UPDATE outbox_events SET created_at = {time}"))
        .await;
}

/// Adds `10^digits` events of 1,000 keys, which were published that many days ago.
pub async fn add_published(db: &TestDb, digits: u32, days: i64) {
    let ten = Vec::from_iter((0..10).map(|d| format!("SELECT {d} AS d"))).join(" UNION ALL ");
    let tables = Vec::from_iter((0..digits).map(|n| format!("({ten}) t{n}"))).join(", ");
    let key = Vec::from_iter((0..digits.min(3)).map(|n| format!("t{n}.d * {}", 10u32.pow(n))))
        .join(" + ");
    let text = if db.engine() == Engine::Mysql {
        "CHAR"
    } else {
        "TEXT"
    };
    let time = days_ago(db.engine(), days);
    db.execute(&format!(
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, created_at, published_at) \
         SELECT 'Order', CAST({key} AS {text}), 'Changed', '{{\"n\":1}}', {time}, {time} FROM {tables}"
    ))
    .await;
}
