//! Tables whose poller marks a sent row in some other way than by `published_at`.

use outbox_tests::{Engine, TestDb, engine_tests};

use super::{OLD_INSERT, hand_made, migrate, textbook};
use crate::operating::days_ago;

engine_tests!(
    a_table_is_refused_while_another_column_says_that_pending_rows_were_sent,
    a_history_with_no_marks_at_all_is_refused,
    columns_that_mark_nothing_as_sent_are_no_obstacle,
);

/// It has three rows, with the ids 1 to 3.
async fn table_with(engine: Engine, columns: &str) -> TestDb {
    let db = TestDb::new(engine).await;
    db.execute(&textbook(engine).replace("tries INT NOT NULL DEFAULT 0", columns))
        .await;
    db.execute(&[OLD_INSERT; 3].join("; ")).await;
    db
}

async fn assert_refused(db: &TestDb, cause: &str) {
    let said = migrate(db).await.expect_err(cause).to_string();
    assert!(
        said.contains(cause) && said.contains("sent again"),
        "{said}"
    );
}

async fn a_table_is_refused_while_another_column_says_that_pending_rows_were_sent(engine: Engine) {
    for (name, definition, sent) in [
        ("processed", "BOOLEAN NOT NULL DEFAULT FALSE", "TRUE"),
        ("is_pending", "BOOLEAN NOT NULL DEFAULT TRUE", "FALSE"),
        ("status", "VARCHAR(20) NOT NULL DEFAULT 'OPEN'", "'SENT'"),
        ("state", "INT NOT NULL DEFAULT 1", "2"),
        ("sent_at", "TIMESTAMP NULL", "CURRENT_TIMESTAMP"),
        ("erledigt", "BOOLEAN NOT NULL DEFAULT FALSE", "TRUE"),
    ] {
        let db = table_with(engine, &format!("{name} {definition}")).await;
        db.execute(&format!(
            "UPDATE outbox_events SET {name} = {sent} WHERE id < 3"
        ))
        .await;
        let mark = async |id| {
            db.execute(&format!(
                "UPDATE outbox_events SET published_at = created_at WHERE id = {id}"
            ))
            .await
        };

        assert_refused(&db, name).await;
        mark(1).await;
        if name != "erledigt" {
            assert_refused(&db, "the first with id 2").await;
        }
        mark(2).await;

        migrate(&db).await.unwrap();
    }
}

async fn a_history_with_no_marks_at_all_is_refused(engine: Engine) {
    let db = hand_made(engine).await;
    db.execute(&[OLD_INSERT; 2].join("; ")).await;
    let old = days_ago(engine, 30);
    db.execute(&format!(
        "UPDATE outbox_events SET created_at = {old} WHERE id = 1"
    ))
    .await;

    assert_refused(&db, "no row has a published_at").await;

    db.execute("UPDATE outbox_events SET published_at = created_at WHERE id = 1")
        .await;
    migrate(&db).await.unwrap();
}

async fn columns_that_mark_nothing_as_sent_are_no_obstacle(engine: Engine) {
    let columns = "processed BOOLEAN DEFAULT FALSE, status VARCHAR(20) DEFAULT 'Pending', \
                   sent_at TIMESTAMP NULL, consent VARCHAR(20) DEFAULT 'given'";
    migrate(&table_with(engine, columns).await).await.unwrap();
}
