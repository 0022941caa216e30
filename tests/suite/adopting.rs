//! Taking over hand-made tables. `docs/adoption.md` is the reference that these hold to.

mod live;
mod moving;
mod refusing;
mod sent_rows;
mod working;

use outbox_core::Outbox;
use outbox_tests::{Engine, TestDb};

/// As tutorials have it, with a column and an index of its own. The index has the name of one of ours.
pub fn textbook(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => {
            "CREATE TABLE outbox_events (id BIGSERIAL PRIMARY KEY, aggregate_type VARCHAR(100) NOT NULL, \
             aggregate_id TEXT NOT NULL, event_type TEXT NOT NULL, payload JSONB NOT NULL, \
             created_at TIMESTAMPTZ DEFAULT now(), published_at TIMESTAMPTZ, tries INT NOT NULL DEFAULT 0); \
             CREATE INDEX outbox_events_pending ON outbox_events (created_at) WHERE published_at IS NULL"
        }
        Engine::Mysql => {
            "CREATE TABLE outbox_events (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, \
             aggregate_type VARCHAR(100) NOT NULL, aggregate_id VARCHAR(255) NOT NULL, \
             event_type VARCHAR(255) NOT NULL, payload JSON NOT NULL, \
             created_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP, published_at TIMESTAMP NULL, \
             tries INT NOT NULL DEFAULT 0, INDEX outbox_events_pending (created_at)) COLLATE utf8mb4_unicode_ci"
        }
        Engine::Sqlite => {
            "PRAGMA journal_mode = WAL; CREATE TABLE outbox_events (id INTEGER PRIMARY KEY AUTOINCREMENT, \
             aggregate_type VARCHAR(100) NOT NULL, aggregate_id TEXT NOT NULL, event_type TEXT NOT NULL, \
             payload JSON NOT NULL, created_at DATETIME DEFAULT CURRENT_TIMESTAMP, published_at DATETIME, \
             tries INT NOT NULL DEFAULT 0); CREATE INDEX outbox_events_pending ON outbox_events (created_at)"
        }
    }
}

const OLD_INSERT: &str = "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) \
                          VALUES ('Order', 'old', 'Changed', '{}')";

async fn hand_made(engine: Engine) -> TestDb {
    let db = TestDb::new(engine).await;
    db.execute(textbook(engine)).await;
    db
}

async fn migrate(db: &TestDb) -> Result<(), outbox_core::Error> {
    crate::writing::open(db.url(), 1).await.migrate().await
}

async fn adopted(engine: Engine) -> (TestDb, Outbox) {
    let db = hand_made(engine).await;
    migrate(&db).await.unwrap();
    let outbox = Outbox::new(db.connect().await);
    (db, outbox)
}

async fn assert_each_row_has_its_own_event_id(db: &TestDb) {
    let ids = db.scalar::<i64>("SELECT COUNT(DISTINCT event_id) FROM outbox_events");
    assert_eq!(ids.await, db.count("outbox_events").await);
}
