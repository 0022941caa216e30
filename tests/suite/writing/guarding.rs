//! What an administrator or a platform can do to PostgreSQL's tables that would break a promise.

use std::time::Duration;

use outbox_core::{Migrations, Outbox};
use outbox_runtime::{Admin, Broker, Consumer, EventFilter, Relay};
use outbox_tests::Engine::Postgres;
use outbox_tests::{Backlog, TestDb, eventually, tier_tests};
use sea_orm::{ConnectionTrait, DbBackend, IsolationLevel, TransactionTrait};

use super::{assert_refused, event_column, note, open};
use crate::consuming::handlers::{self, Script};
use crate::consuming::{Bench, GROUP};
use crate::operating::{self, migrated, on};
use crate::privileges::{login, user_of};

tier_tests!(databases:
    no_writer_gets_an_id_from_a_sequence_that_is_behind,
    a_sequence_that_is_behind_the_archive_is_named_to_every_role,
    the_cure_puts_rows_that_were_misnumbered_before_the_upgrade_in_order,
    serializable_writers_do_not_conflict_over_the_check_of_ids,
    a_table_or_sequence_that_was_made_unsafe_is_named,
    row_security_is_an_error_for_a_running_relay_and_for_operators,
    row_security_lets_no_event_overtake_a_parked_one,
    row_security_on_the_applications_own_tables_keeps_working,
    supabases_public_roles_get_nothing,
);

const FORMAT_1: &str = include_str!("../../formats/1/postgres/tables.sql");
const SEQUENCE: &str = "outbox_events_id_seq";

/// As another program writes it. The id is `DEFAULT`, or a number as replication copies it.
fn insert(id: &str, payload: u32) -> String {
    format!(
        "INSERT INTO outbox_events (id, aggregate_type, aggregate_id, event_type, payload) \
         VALUES ({id}, 'Account', '1', 'AccountNoted', '{payload}')"
    )
}

async fn emit(outbox: &Outbox) -> Result<(), outbox_core::Error> {
    let mut uow = outbox.begin().await?;
    uow.emit(note("ours"))?;
    uow.commit().await
}

/// The statements at the end of an error.
fn cure_in(error: &str) -> &str {
    error.split_once("run: ").expect(error).1
}

/// The URL of a role that owns nothing, and has these privileges.
async fn role_with(db: &TestDb, privileges: &str) -> String {
    let url = login(db).await;
    db.execute(&format!("GRANT {privileges} TO {}", user_of(db)))
        .await;
    url
}

const EVERYTHING: &str = "ALL ON ALL TABLES IN SCHEMA public";

async fn no_writer_gets_an_id_from_a_sequence_that_is_behind() {
    let (db, running) = migrated(Postgres, "bank").await;
    let other = open(&role_with(&db, "INSERT ON outbox_events").await, 1).await;
    emit(&running).await.unwrap();
    for (id, payload) in [("11", 1), ("12", 2)] {
        db.execute(&insert(id, payload)).await;
    }

    assert_refused(emit(&running).await, SEQUENCE);
    let next = insert("DEFAULT", 3);
    assert_refused(other.db().execute_unprepared(&next).await, "setval");
    assert_refused(running.migrate().await, SEQUENCE);
    let broker = Broker::connect("local:").await.unwrap();
    assert_refused(Relay::builder(&running, &broker).start().await, SEQUENCE);
    let said = on(&db, "status").await.fails_with(SEQUENCE);

    db.execute(cure_in(&said)).await;
    other.db().execute_unprepared(&next).await.unwrap();
    running.migrate().await.unwrap();
    assert_eq!(event_column(&db, "payload").await[1..], ["1", "2", "3"]);
}

async fn a_sequence_that_is_behind_the_archive_is_named_to_every_role() {
    let (db, owner) = migrated(Postgres, "bank").await;
    db.execute(&insert("11", 1)).await;
    db.execute(
        "INSERT INTO outbox_events_archive SELECT * FROM outbox_events; DELETE FROM outbox_events",
    )
    .await;
    let url = role_with(
        &db,
        "SELECT ON outbox_schema, outbox_revision, processed_events",
    )
    .await;
    let broker = Broker::connect("local:").await.unwrap();
    let group = Consumer::builder(GROUP, &open(&url, 4).await, &broker).state(Script::default());

    assert_refused(group.handlers(handlers::usual()).start().await, SEQUENCE);
    assert_refused(emit(&owner).await, SEQUENCE);

    db.execute(&format!("ALTER SEQUENCE {SEQUENCE} RESTART WITH 12"))
        .await;
    owner.migrate().await.unwrap();
    emit(&owner).await.unwrap();
}

async fn the_cure_puts_rows_that_were_misnumbered_before_the_upgrade_in_order() {
    let db = TestDb::new(Postgres).await;
    db.execute(FORMAT_1).await;
    for (id, payload) in [("11", 1), ("12", 2), ("DEFAULT", 3), ("DEFAULT", 4)] {
        db.execute(&insert(id, payload)).await;
    }
    let outbox = open(db.url(), 1).await;

    let said = outbox.migrate().await.unwrap_err().to_string();
    db.execute(cure_in(&said)).await;

    outbox.migrate().await.unwrap();
    db.execute(&insert("DEFAULT", 5)).await;
    assert_eq!(
        event_column(&db, "payload").await,
        ["1", "2", "3", "4", "5"]
    );
}

async fn serializable_writers_do_not_conflict_over_the_check_of_ids() {
    let (db, outbox) = migrated(Postgres, "bank").await;
    operating::add_published(&db, 1, 0).await;
    db.execute("ANALYZE outbox_events").await;
    let write = async || {
        let begun = outbox
            .db()
            .begin_with_config(Some(IsolationLevel::Serializable), None);
        let transaction = begun.await.unwrap();
        let inserted = transaction.execute_unprepared(&insert("DEFAULT", 1)).await;
        inserted.map(|_| transaction)
    };

    for transaction in [write().await, write().await] {
        transaction.unwrap().commit().await.unwrap();
    }

    db.execute("DELETE FROM outbox_events WHERE id < 5").await;
    db.execute(&format!("ALTER SEQUENCE {SEQUENCE} RESTART"))
        .await;
    assert_refused(write().await, SEQUENCE);
}

async fn a_table_or_sequence_that_was_made_unsafe_is_named() {
    let (db, outbox) = migrated(Postgres, "bank").await;
    for (change, named) in [
        ("ALTER TABLE outbox_events SET UNLOGGED", "outbox_events"),
        (
            "ALTER TABLE processed_events SET UNLOGGED",
            "processed_events",
        ),
        (
            "ALTER TABLE outbox_scheduled_events SET UNLOGGED",
            "outbox_scheduled_events",
        ),
        ("ALTER TABLE outbox_streams SET UNLOGGED", "outbox_streams"),
        (
            "ALTER TABLE outbox_stream_events SET UNLOGGED",
            "outbox_stream_events",
        ),
        ("ALTER SEQUENCE outbox_events_id_seq CACHE 20", SEQUENCE),
    ] {
        db.execute(change).await;

        assert_refused(outbox.migrate().await, named);
        let said = Admin::new(&outbox).status().await.unwrap_err().to_string();

        db.execute(cure_in(&said)).await;
        outbox.migrate().await.unwrap();
    }
}

const NAMED: &str = "row-level security";

async fn row_security_is_an_error_for_a_running_relay_and_for_operators() {
    let (db, _) = migrated(Postgres, "bank").await;
    let url = role_with(&db, EVERYTHING).await;
    let (outbox, broker) = (
        open(&url, 4).await,
        Broker::connect("local:").await.unwrap(),
    );
    let relay = Relay::builder(&outbox, &broker).poll_interval(Duration::from_millis(20));
    let relay = relay.allow_unrouted("#").start().await.unwrap();
    let secure = async |table, how| {
        db.execute(&format!("ALTER TABLE {table} {how} ROW LEVEL SECURITY"))
            .await;
    };

    secure("outbox_events", "ENABLE").await;
    Backlog::new(1, 3).insert(&db).await;

    assert_refused(Admin::new(&outbox).status().await, NAMED);
    let names_it = async || format!("{:?}", relay.health()).contains(NAMED);
    eventually("the relay's health names it", names_it).await;
    secure("outbox_events", "DISABLE").await;
    let pending = "outbox_events WHERE published_at IS NULL";
    eventually("all is sent", async || db.count(pending).await == 0).await;

    secure("outbox_events_archive", "ENABLE").await;
    assert_refused(Admin::new(&outbox).events(&EventFilter::new()).await, NAMED);
    for command in ["export", "cleanup"] {
        operating::run(operating::outbox(&url, command))
            .await
            .fails_with(NAMED);
    }
    secure("outbox_schema", "ENABLE").await;
    assert_refused(emit(&outbox).await, NAMED);
}

/// A bench whose consumers connect as a role that owns nothing.
async fn restricted_bench() -> Bench {
    let mut bench = Bench::local(Postgres).await;
    let url = role_with(&bench.db, EVERYTHING).await;
    let grant = format!("GRANT USAGE ON effects_seq_seq TO {}", user_of(&bench.db));
    bench.db.execute(&grant).await;
    bench.outbox = open(&url, 4).await;
    bench
}

async fn row_security_lets_no_event_overtake_a_parked_one() {
    let bench = restricted_bench().await;
    let consumer = bench.consumer().await;
    bench.send_all(&["a1"]).await;
    bench.expect("a", &["a1"]).await;
    let hide_a_dead_one = format!(
        "ALTER TABLE outbox_parked_messages ENABLE ROW LEVEL SECURITY; \
         INSERT INTO outbox_parked_messages (consumer_group, event_id, aggregate_type, aggregate_id, event_type, state, envelope, payload) \
         VALUES ('{GROUP}', gen_random_uuid(), 'Order', 'a', 'Changed', 'dead', '{{}}', '')"
    );
    bench.db.execute(&hide_a_dead_one).await;

    bench.send_all(&["a3"]).await;

    let overtook = async || bench.effects_of("a").await != ["a1"];
    let names_it = || format!("{:?}", consumer.health()).contains(NAMED);
    eventually("the consumer reacts", async || {
        names_it() || overtook().await
    })
    .await;
    assert!(!overtook().await);
}

async fn row_security_on_the_applications_own_tables_keeps_working() {
    let bench = restricted_bench().await;
    let policy =
        "ALTER TABLE effects ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON effects USING (true)";
    bench.db.execute(policy).await;
    let _consumer = bench.consumer().await;

    bench.send_all(&["a1", "a2"]).await;

    bench.expect("a", &["a1", "a2"]).await;
    bench.admin().status().await.unwrap();
    for _ in 0..8 {
        bench
            .outbox
            .db()
            .execute_unprepared("SELECT * FROM effects")
            .await
            .unwrap();
    }
}

async fn supabases_public_roles_get_nothing() {
    let printed = Migrations::new().sql(DbBackend::Postgres).unwrap();
    for (before, script) in [("", None), (FORMAT_1, None), ("", Some(&printed))] {
        let db = TestDb::new(Postgres).await;
        // Roles belong to the whole server, so another run may be making them too. They cannot log in.
        for role in ["anon", "authenticated"] {
            db.execute(&format!(
                "DO $$ BEGIN CREATE ROLE {role}; EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$; \
                 ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO {role}; \
                 ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO {role}"
            ))
            .await;
        }
        db.execute(&format!("CREATE TABLE outbox_notes (note text); {before}"))
            .await;
        let open_to_them = "SELECT DISTINCT relname::text FROM pg_class, aclexplode(relacl) \
                            WHERE grantee IN ('anon'::regrole, 'authenticated'::regrole)";

        match script {
            Some(script) => drop(db.execute(script).await),
            None => open(db.url(), 1).await.migrate().await.unwrap(),
        }
        assert_eq!(db.column::<String>(open_to_them).await, ["outbox_notes"]);

        db.execute("DROP TABLE processed_events, outbox_events")
            .await;
        open(db.url(), 1).await.migrate().await.unwrap();
        assert_eq!(db.column::<String>(open_to_them).await, ["outbox_notes"]);
    }
}
