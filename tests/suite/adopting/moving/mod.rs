//! Moving in from a table of any shape, by a mapping.

mod guards;
mod ids;
mod live;
mod neighbours;
mod same_name;
mod shapes;

use std::io::Write;

use outbox_core::Mapping;
use outbox_tests::{Engine, TestDb};

use crate::operating::{Ran, outbox, run};

/// Writes the types and quotes as this database does.
fn spelled(engine: Engine, sql: &str) -> String {
    let words = [
        ("$uuid", ["uuid", "CHAR(36)", "TEXT"]),
        ("$json", ["jsonb", "JSON", "TEXT"]),
        ("$time", ["timestamp(6)", "DATETIME(6)", "DATETIME"]),
        ("$serial", ["bigserial PRIMARY KEY", COUNTER, ROWID]),
        ("$identity", [IDENTITY, COUNTER, ROWID]),
        ("`", ["\"", "`", "\""]),
    ];
    let at = match engine {
        Engine::Postgres => 0,
        Engine::Mysql => 1,
        Engine::Sqlite => 2,
    };
    (words.iter()).fold(sql.into(), |sql, (word, all)| sql.replace(word, all[at]))
}

const IDENTITY: &str = "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY";
const COUNTER: &str = "BIGINT AUTO_INCREMENT PRIMARY KEY";
const ROWID: &str = "INTEGER PRIMARY KEY AUTOINCREMENT";

async fn with_table(engine: Engine, create: &str) -> TestDb {
    let db = TestDb::new(engine).await;
    if engine == Engine::Sqlite {
        db.execute("PRAGMA journal_mode = WAL").await;
    }
    db.execute(&spelled(engine, create)).await;
    db
}

/// Runs `outbox move-in` with a mapping's text.
async fn move_in(db: &TestDb, mapping: &str, flags: &str) -> Ran {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(mapping.as_bytes()).unwrap();
    let mut command = outbox(db.url(), &format!("move-in {flags}"));
    command.arg(file.path());
    run(command).await
}

/// The tables, triggers and functions whose names start so.
async fn objects(db: &TestDb, start: &str) -> i64 {
    let names = match db.engine() {
        Engine::Postgres => {
            "SELECT tablename AS name FROM pg_tables UNION ALL SELECT tgname FROM pg_trigger UNION ALL SELECT proname FROM pg_proc \
             WHERE pronamespace::regnamespace::text NOT LIKE 'pg_temp%'"
        }
        Engine::Mysql => {
            "SELECT CAST(table_name AS BINARY) AS name FROM information_schema.tables WHERE table_schema = DATABASE() UNION ALL \
             SELECT CAST(trigger_name AS BINARY) FROM information_schema.triggers WHERE event_object_schema = DATABASE()"
        }
        Engine::Sqlite => "SELECT name FROM sqlite_schema",
    };
    let rows = format!("({names}) AS objects WHERE name LIKE '{start}%'");
    db.count(&rows).await
}

/// A table with loose columns, for the tests that are not about a shape.
const JOBS: &str =
    "CREATE TABLE jobs (id $serial, account varchar(400), kind varchar(100), body text, done int)";

fn jobs() -> Mapping {
    Mapping::new("jobs")
        .aggregate_type("'Order'")
        .aggregate_id("account")
        .event_type("kind")
        .payload("body")
        .order_by("id")
        .sent("done = 1")
        .mark_sent("done", "1")
}

fn job(account: &str, body: impl std::fmt::Display) -> String {
    format!("INSERT INTO jobs (account, kind, body) VALUES ('{account}', 'Changed', '{body}')")
}

/// The payloads in our table that meet a condition, in order.
async fn payloads(db: &TestDb, condition: &str) -> Vec<String> {
    let text = match db.engine() {
        Engine::Mysql => "BINARY",
        _ => "TEXT",
    };
    let select =
        format!("SELECT CAST(payload AS {text}) FROM outbox_events WHERE {condition} ORDER BY id");
    db.column(&select).await
}
