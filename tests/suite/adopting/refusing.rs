//! Hand-made tables that are left as they are.

use outbox_core::{Error, Migrations, Outbox};
use outbox_runtime::{Broker, Consumer};
use outbox_tests::Engine::{self, Mysql, Postgres, Sqlite};
use outbox_tests::{TestDb, engine_tests};
use sea_orm::ConnectionTrait;

use super::{OLD_INSERT, hand_made, migrate, textbook};
use crate::consuming::handlers::{self, Script};
use crate::operating::{days_ago, on};

engine_tests!(
    a_table_that_cannot_be_adopted_is_left_untouched,
    every_difference_is_listed,
    the_printed_sql_claims_no_hand_made_table,
    a_hand_made_inbox_stops_only_consumers_and_is_never_changed,
);
engine_tests!([Postgres, Mysql]: a_role_that_lacks_a_privilege_changes_nothing);

/// Every table, column and index.
async fn catalog(db: &TestDb) -> Vec<String> {
    let query = match db.engine() {
        Postgres => {
            "SELECT relname || ' ' || attname FROM pg_class c JOIN pg_attribute ON attrelid = c.oid \
             WHERE relnamespace = 'public'::regnamespace ORDER BY 1"
        }
        Mysql => {
            "SELECT CAST(CONCAT(table_name, ' ', column_name) AS BINARY) FROM information_schema.columns WHERE table_schema = DATABASE() \
             UNION SELECT CAST(CONCAT(table_name, ' ', index_name) AS BINARY) FROM information_schema.statistics WHERE table_schema = DATABASE() ORDER BY 1"
        }
        Sqlite => "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY 1",
    };
    db.column(query).await
}

/// A part of the textbook's DDL, what stands in its place, a statement to follow, and what must be said.
type Case = (&'static str, &'static str, &'static str, &'static str);

const FOR_ALL: &[Case] = &[
    (
        "published_at",
        "sent_at",
        "",
        "it has no column published_at",
    ),
    (
        "INT NOT NULL DEFAULT 0",
        "INT NOT NULL",
        "",
        "column tries is NOT NULL with no default",
    ),
    (
        "tries INT NOT NULL DEFAULT 0",
        "topic INT",
        "",
        "column topic is int",
    ),
    (
        "tries INT NOT NULL DEFAULT 0",
        "topic TEXT NOT NULL",
        "",
        "column topic must take NULL",
    ),
    (
        "",
        "",
        "UPDATE outbox_events SET id = 0",
        "the first with id 0, have an id below 1",
    ),
    (
        "",
        "",
        "CREATE TABLE outbox_events_archive AS SELECT * FROM outbox_events",
        "outbox_events_archive is hand-made",
    ),
    (
        "aggregate_type VARCHAR(100) NOT NULL",
        "aggregate_type VARCHAR(100)",
        "UPDATE outbox_events SET aggregate_type = NULL",
        "the first with id 1, have a NULL name",
    ),
];

fn cases(engine: Engine) -> &'static [Case] {
    match engine {
        Postgres => &[
            (
                "BIGSERIAL",
                "UUID",
                "",
                "column id is uuid, and must be bigint",
            ),
            (
                "BIGSERIAL",
                "SERIAL",
                "",
                "column id is integer, and must be bigint",
            ),
            (
                "aggregate_id TEXT",
                "aggregate_id UUID",
                "",
                "column aggregate_id is uuid, and must be text",
            ),
            (
                "tries INT NOT NULL DEFAULT 0",
                "event_id UUID DEFAULT '00000000-0000-4000-8000-000000000000'",
                OLD_INSERT,
                "share an event_id",
            ),
            (
                "",
                "",
                "CREATE TRIGGER t BEFORE UPDATE ON outbox_events FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
                "a trigger on UPDATE",
            ),
            (" PRIMARY KEY", "", "", "its primary key is not id"),
            ("CREATE TABLE", "CREATE UNLOGGED TABLE", "", "SET LOGGED"),
            (
                "",
                "",
                "ALTER SEQUENCE outbox_events_id_seq SET UNLOGGED",
                "SET LOGGED",
            ),
            (
                "published_at TIMESTAMPTZ",
                "published_at TIMESTAMPTZ DEFAULT now()",
                "",
                "NULL means pending",
            ),
            (
                "tries INT NOT NULL DEFAULT 0",
                "event_id UUID",
                "SELECT 1",
                "an event_id that is not a UUID",
            ),
            (
                "",
                "",
                "ALTER SEQUENCE outbox_events_id_seq CACHE 20",
                "CACHE 1",
            ),
            (
                "",
                "",
                "ALTER TABLE outbox_events ENABLE ROW LEVEL SECURITY",
                "row-level security",
            ),
            (
                "",
                "",
                "CREATE TABLE notes (event bigint REFERENCES outbox_events)",
                "a foreign key",
            ),
            (
                "",
                "",
                "UPDATE outbox_events SET aggregate_id = repeat('é', 128)",
                "a name over 255 bytes",
            ),
            (
                "",
                "",
                "UPDATE outbox_events SET created_at = 'infinity'",
                "an infinite time",
            ),
        ],
        Mysql => &[
            (" AUTO_INCREMENT", "", "", "id must be AUTO_INCREMENT"),
            ("JSON NOT NULL", "JSON", "", "must be NOT NULL"),
            (
                "COLLATE",
                "ROW_FORMAT COMPRESSED COLLATE",
                "",
                "it is compressed",
            ),
            (
                "INDEX outbox_events_pending (created_at)",
                "FULLTEXT (event_type)",
                "",
                "FULLTEXT",
            ),
            (
                "tries INT NOT NULL DEFAULT 0",
                "event_id CHAR(36) DEFAULT '00000000-0000-4000-8000-000000000000'",
                OLD_INSERT,
                "share an event_id",
            ),
            (
                "",
                "",
                "CREATE TRIGGER t BEFORE UPDATE ON outbox_events FOR EACH ROW SET NEW.tries = 1",
                "a trigger on UPDATE",
            ),
            (
                "COLLATE utf8mb4_unicode_ci",
                "CHARSET latin1",
                "",
                "in latin1, and must be",
            ),
            (
                "COLLATE utf8mb4_unicode_ci",
                "ENGINE MyISAM",
                "",
                "not a plain InnoDB table",
            ),
            (
                "CURRENT_TIMESTAMP",
                "CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP",
                "",
                "with ON UPDATE",
            ),
            (
                "",
                "",
                "CREATE TABLE notes (event BIGINT UNSIGNED, FOREIGN KEY (event) REFERENCES outbox_events (id))",
                "a foreign key",
            ),
        ],
        Sqlite => &[
            (" AUTOINCREMENT", "", "", "AUTOINCREMENT"),
            (
                "",
                "",
                "CREATE TRIGGER t AFTER update\n  ON outbox_events BEGIN SELECT 1; END",
                "a trigger on UPDATE",
            ),
            (
                "aggregate_id TEXT",
                "aggregate_id TEXT COLLATE NOCASE",
                "",
                "no collation",
            ),
            (
                " DEFAULT CURRENT_TIMESTAMP",
                "",
                "",
                "created_at has no default",
            ),
            (
                "",
                "",
                "UPDATE outbox_events SET created_at = 1700000000",
                "a time that is not text",
            ),
            (
                "",
                "",
                "CREATE TABLE notes (event INTEGER REFERENCES outbox_events)",
                "a foreign key",
            ),
        ],
    }
}

async fn a_table_that_cannot_be_adopted_is_left_untouched(engine: Engine) {
    for (part, instead, then, expected) in FOR_ALL.iter().chain(cases(engine)) {
        let db = TestDb::new(engine).await;
        db.execute(&textbook(engine).replace(part, instead)).await;
        if !then.is_empty() {
            db.execute(&format!("{OLD_INSERT}; {then}")).await;
        }
        let before = catalog(&db).await;

        let refusal = migrate(&db).await.expect_err(expected);

        let Error::CannotAdopt { differences, .. } = &refusal else {
            panic!("{expected}: {refusal}");
        };
        let named = differences.iter().any(|it| it.contains(expected));
        assert!(named, "{expected}: {refusal}");
        assert_eq!(catalog(&db).await, before);
    }
}

async fn a_role_that_lacks_a_privilege_changes_nothing(engine: Engine) {
    let db = hand_made(engine).await;
    let owner = crate::privileges::login(&db).await;
    let (grant, lacking) = match engine {
        Postgres => ("ALTER TABLE outbox_events OWNER", "needs CREATE"),
        _ => (
            "GRANT SELECT, INSERT, UPDATE, CREATE, ALTER, INDEX ON *",
            "needs LOCK TABLES",
        ),
    };
    db.execute(&format!("{grant} TO {}", crate::privileges::user_of(&db)))
        .await;
    let before = catalog(&db).await;

    let refusal = crate::writing::open(&owner, 1)
        .await
        .migrate()
        .await
        .unwrap_err();

    assert!(refusal.to_string().contains(lacking), "{refusal}");
    assert_eq!(catalog(&db).await, before);
}

async fn every_difference_is_listed(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute("CREATE TABLE outbox_events (payload INT, kind INT NOT NULL); INSERT INTO outbox_events VALUES (7, 8)")
        .await;

    let said = on(&db, "migrate").await.fails_with("left untouched");

    for difference in [
        "no column id",
        "no column event_type",
        "payload is int",
        "kind is NOT NULL",
    ] {
        assert!(said.contains(difference), "{said}");
    }
    assert_eq!(db.scalar::<i64>("SELECT * FROM outbox_events").await, 7);
}

async fn the_printed_sql_claims_no_hand_made_table(engine: Engine) {
    let db = hand_made(engine).await;
    let client = db.pool(1).await;
    let sql = Migrations::new()
        .sql(client.get_database_backend())
        .unwrap();

    let before = catalog(&db).await;

    let error = client.execute_unprepared(&sql).await.unwrap_err();
    assert!(error.to_string().contains("exact_payload"), "{error}");
    let _ = client.execute_unprepared("ROLLBACK").await;
    // As a client that goes on after errors.
    for statement in sql.split(";\n") {
        let _ = client.execute_unprepared(statement).await;
    }

    match engine {
        Postgres => assert_eq!(catalog(&db).await, before),
        _ => assert_eq!(db.count("outbox_schema").await, 0),
    }
    migrate(&db).await.unwrap();
    db.execute(OLD_INSERT).await;
    assert_eq!(on(&db, "status --json").await.json()["pending"], 1);
}

async fn a_hand_made_inbox_stops_only_consumers_and_is_never_changed(engine: Engine) {
    let db = hand_made(engine).await;
    // It has the names of our own columns, and a row that cleanup would delete.
    db.execute(&format!(
        "CREATE TABLE processed_events (consumer_group TEXT, handler TEXT, event_id TEXT, processed_at TIMESTAMP); \
         INSERT INTO processed_events VALUES ('stock', 'h', '1', {})",
        days_ago(engine, 100)
    ))
    .await;
    let theirs = async || {
        let mut all = catalog(&db).await;
        all.retain(|line| line.contains("processed_events"));
        all
    };
    let before = theirs().await;
    let (outbox, broker) = (
        Outbox::new(db.connect().await),
        Broker::connect("local:").await.unwrap(),
    );
    let group = Consumer::builder("stock", &outbox, &broker).handlers(handlers::usual());
    let group = group.state(Script::default());

    let migrated = on(&db, "migrate").await;
    assert!(migrated.err.contains("rename that table"), "{migrated:?}");
    migrated.ok();
    on(&db, "migrate").await.ok();
    on(&db, "cleanup").await.ok();
    let refusal = group.clone().start().await.unwrap_err().to_string();
    assert!(refusal.contains("rename that table"), "{refusal}");
    assert_eq!(theirs().await, before);

    db.execute("ALTER TABLE processed_events RENAME TO old_inbox")
        .await;
    on(&db, "migrate").await.ok();
    group.start().await.unwrap().shutdown().await.unwrap();
    assert_eq!(db.count("old_inbox").await, 1);
}
