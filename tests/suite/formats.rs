//! Databases as releases stored them, in `tests/formats`. Every later release must pass these tests.

use std::sync::{Arc, Mutex};

use outbox_core::{HandlerError, Metadata, Outbox, State, event_handler, handlers_in};
use outbox_runtime::ParkedState::{Dead, Retrying, TooNew, Waiting};
use outbox_runtime::{Admin, Broker, Consumer, EventFilter, Keep, Relay, Retention};
use outbox_tests::{Engine, TestDb, engine_tests, eventually_equals};

use crate::consuming::deploys;
use crate::consuming::handlers::{self, Script, StockMoved};
use crate::writing::sourcing::{Ledger, LedgerAudited};

engine_tests!(
    format_1_opens_and_finishes_its_work,
    format_1_with_an_adopted_table_opens_and_finishes_its_work,
    format_1_migrates_to_the_tables_of_a_new_database,
    format_2_opens_and_finishes_its_work,
    format_2_migrates_to_the_tables_of_a_new_database
);

engine_tests!([Postgres, Mysql]: large_tables_get_their_search_indexes_beside_a_writer);

/// Applies these files of the engine's folder, and migrates.
pub async fn load(format: u32, engine: Engine, files: &[&str]) -> (TestDb, Outbox) {
    let db = stored(format, engine, files).await;
    let outbox = Outbox::new(db.connect().await);
    outbox.migrate().await.unwrap();
    (db, outbox)
}

pub async fn stored(format: u32, engine: Engine, files: &[&str]) -> TestDb {
    let db = TestDb::new(engine).await;
    let folder = format!("{engine:?}").to_lowercase();
    for file in files {
        let path = format!(
            "{}/formats/{format}/{folder}/{file}.sql",
            env!("CARGO_MANIFEST_DIR")
        );
        db.execute(&std::fs::read_to_string(path).unwrap()).await;
    }
    db
}

async fn format_1_opens_and_finishes_its_work(engine: Engine) {
    finish(load(1, engine, &["tables", "rows"]).await).await;
}

async fn format_1_with_an_adopted_table_opens_and_finishes_its_work(engine: Engine) {
    finish(load(1, engine, &["adopted", "tables", "adopted-rows"]).await).await;
}

/// The keys of the follow-up events that have arrived.
type Arrived = Arc<Mutex<Vec<String>>>;

#[event_handler]
async fn note(event: StockMoved, State(arrived): State<Arrived>) -> Result<(), HandlerError> {
    arrived.lock().unwrap().push(event.name);
    Ok(())
}

/// `tests/formats/README.md` says what became of each event.
async fn finish((db, outbox): (TestDb, Outbox)) {
    let admin = Admin::new(&outbox);
    let status = admin.status().await.unwrap();
    assert_eq!((&*status.service, status.relays), ("orders", 0));
    assert_eq!((status.pending, status.relay_held_keys), (9, 3));
    let parked = admin.parked(&Default::default()).await.unwrap().messages;
    let states = Vec::from_iter(parked.iter().map(|message| message.state));
    assert_eq!(states, [Dead, Waiting, Retrying, TooNew]);
    let all = async || admin.events(&EventFilter::new()).await.unwrap().events;
    let before = all().await;
    assert_eq!(before.len(), 15);
    assert!(before[0].archived && !before[1].archived);
    assert_eq!(
        before[0].payload,
        r#"{"key":"a","n":1,"note":"it's 长😀 \\ \"\u0000"}"#.as_bytes()
    );

    let (script, arrived) = (Script::default(), Arrived::default());
    let broker = Broker::connect("local:").await.unwrap();
    let group = |name| Consumer::builder(name, &outbox, &broker).keep_inbox(Keep::FOREVER);
    let stock = group("stock").handlers(handlers::upgraded());
    let _stock = stock.state(script.clone()).start().await.unwrap();
    let audit = group("audit").handlers(handlers_in!(self));
    let _audit = audit.state(arrived.clone()).start().await.unwrap();
    let keep = Retention::new().keep_published(Keep::FOREVER);
    let relay = Relay::builder(&outbox, &broker).retention(keep.keep_archived(Keep::FOREVER));
    let _relay = relay.start().await.unwrap();
    assert!(admin.retry_parked(parked[0].id).await.unwrap());

    eventually_equals("what is left", (0, 0, 0), async || {
        let status = admin.status().await.unwrap();
        (status.pending, status.parked, status.held_keys)
    })
    .await;
    let once_and_in_order = [
        "a1", "d1", "d2", "d3", "n1", "p1", "p2", "r1", "t1", "u1", "x2",
    ];
    let effects = "SELECT name FROM effects ORDER BY order_id, seq";
    assert_eq!(db.column::<String>(effects).await, once_and_in_order);
    eventually_equals("the follow-up events", once_and_in_order, async || {
        let mut arrived = arrived.lock().unwrap().clone();
        arrived.sort();
        arrived
    })
    .await;
    // One came from a parked message, and one from a pending row.
    for name in ["d1", "n1"] {
        assert_is_whole(&script.calls(name)[0]);
    }
    let after = all().await;
    assert_eq!(after.len(), 15 + 8);
    for (old, new) in before.iter().zip(&after) {
        assert_eq!((old.event_id, &old.payload), (new.event_id, &new.payload));
    }
    assert_eq!(db.count("outbox_discards").await, 1);
}

fn assert_is_whole(meta: &Metadata) {
    assert_eq!(meta.source(), "orders");
    assert_eq!(meta.time().date_naive().to_string(), "2025-01-01");
    assert_eq!(meta.correlation_id(), Some("request-7"));
    assert_eq!(Vec::from_iter(meta.headers()), [("tenant", "Ærø's")]);
    assert_eq!(meta.tracestate(), Some("shop=1"));
}

async fn format_2_opens_and_finishes_its_work(engine: Engine) {
    let (db, outbox) = load(2, engine, &["tables", "rows"]).await;
    let admin = Admin::new(&outbox);
    let status = admin.status().await.unwrap();
    assert_eq!(status.retention.unwrap().to_string(), "keep forever");
    let group = &status.groups[0];
    assert_eq!(
        (group.kept, group.missing, group.keep_inbox),
        (1, Some(1), Some(Keep::FOREVER))
    );
    let events = admin.events(&EventFilter::new()).await.unwrap().events;
    assert_eq!(
        events
            .iter()
            .filter(|event| event.discarded.is_some())
            .count(),
        1
    );

    let mut uow = outbox.begin().await.unwrap();
    assert_eq!(uow.load::<Ledger>(1).await.unwrap().cents, 300);
    assert!(uow.unschedule::<LedgerAudited>(1, "audit").await.unwrap());
    uow.commit().await.unwrap();

    let broker = Broker::connect("local:").await.unwrap();
    let stock = Consumer::builder("stock", &outbox, &broker).handlers(deploys::new());
    let _stock = stock.state(Script::default()).start().await.unwrap();
    let report = admin.audit("stock").deliver().run(|_| {}).await.unwrap();

    assert_eq!((report.delivered, report.missing), (1, 0));
    let effects = async || {
        db.column::<String>("SELECT name FROM effects ORDER BY order_id, seq")
            .await
    };
    eventually_equals("the effects", ["a1", "c2", "c1", "m1"], effects).await;
}

async fn format_1_migrates_to_the_tables_of_a_new_database(engine: Engine) {
    migrates_to_the_tables_of_a_new_database(1, engine).await;
}

async fn format_2_migrates_to_the_tables_of_a_new_database(engine: Engine) {
    migrates_to_the_tables_of_a_new_database(2, engine).await;
}

/// It fails if a released migration is edited, where a new one is needed.
async fn migrates_to_the_tables_of_a_new_database(format: u32, engine: Engine) {
    let catalog = match engine {
        Engine::Postgres => {
            "SELECT concat_ws(' ', table_name, column_name, data_type, collation_name, is_nullable, column_default) \
             FROM information_schema.columns WHERE table_schema = 'public' \
             UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' \
             UNION SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace \
             UNION SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1"
        }
        Engine::Mysql => {
            "SELECT CAST(CONCAT_WS(' ', table_name, column_name, column_type, collation_name, is_nullable, column_default) AS BINARY) \
             FROM information_schema.columns WHERE table_schema = DATABASE() \
             UNION SELECT CAST(CONCAT_WS(' ', table_name, index_name, non_unique, seq_in_index, column_name) AS BINARY) \
             FROM information_schema.statistics WHERE table_schema = DATABASE() \
             UNION SELECT CAST(check_clause AS BINARY) FROM information_schema.check_constraints \
             WHERE constraint_schema = DATABASE() ORDER BY 1"
        }
        Engine::Sqlite => "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY 1",
    };
    let (old, _) = load(format, engine, &["tables", "rows"]).await;
    let (new, _) = crate::operating::migrated(engine, "orders").await;
    handlers::create_effects(&new).await;

    let (old, new): (Vec<String>, Vec<String>) =
        (old.column(catalog).await, new.column(catalog).await);

    assert!(old.len() > 20);
    assert_eq!(old, new);
}

async fn large_tables_get_their_search_indexes_beside_a_writer(engine: Engine) {
    use sea_orm::{ConnectionTrait, TransactionTrait};

    let db = stored(1, engine, &["tables"]).await;
    crate::operating::add_published(&db, 4, 1).await;
    let outbox = Outbox::new(db.pool(1).await);
    let indexes = async || {
        db.count(match engine {
            Engine::Postgres => "pg_index WHERE indisvalid AND indexrelid::regclass::text LIKE 'outbox_events_find%'",
            _ => "information_schema.statistics WHERE table_schema = DATABASE() AND seq_in_index = 1 AND index_name LIKE 'outbox_events_find%'",
        })
        .await
    };
    // The script leaves them out, as does a run that ends before them.
    let script = outbox_core::Migrations::new()
        .sql(outbox.db().get_database_backend())
        .unwrap();
    db.execute(
        script
            .split("-- The indexes for operators' searches, built")
            .next()
            .unwrap(),
    )
    .await;
    assert_eq!(indexes().await, 0);

    // The id is longer than an entry of an index can be.
    let id = String::from_iter((0..200).map(|_| uuid::Uuid::new_v4().simple().to_string()));
    let insert = format!(
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, correlation_id) VALUES ('Order', 'a', 'Changed', '{{}}', '{id}')"
    );
    let open = db.connect().await.begin().await.unwrap();
    open.execute_unprepared(&insert).await.unwrap();
    let write = async {
        let building = match engine {
            Engine::Postgres => "pg_stat_progress_create_index WHERE datname = current_database()",
            _ => {
                "information_schema.processlist WHERE db = DATABASE() AND info LIKE 'ALTER TABLE%'"
            }
        };
        outbox_tests::eventually("the build waits", async || db.count(building).await > 0).await;
        db.execute(&insert).await;
        open.commit().await.unwrap();
    };
    tokio::join!(outbox.migrate(), write).0.unwrap();

    outbox_tests::eventually_equals("the indexes", 4, &indexes).await;
    let admin = Admin::new(&outbox);
    for (id, count) in [(&id[..], 2), (&id[..200], 0)] {
        let found = admin.events(&EventFilter::new().correlation_id(id)).await;
        assert_eq!(found.unwrap().events.len(), count);
    }
    if engine == Engine::Postgres {
        let cut_short = "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'outbox_events_find_key'::regclass";
        db.execute(cut_short).await;
        outbox.migrate().await.unwrap();
        outbox_tests::eventually_equals("the indexes", 4, &indexes).await;
    }
}

outbox_tests::tier_tests!(faults: an_upgrade_through_a_pooler_leaves_nothing_in_its_sessions);

async fn an_upgrade_through_a_pooler_leaves_nothing_in_its_sessions() {
    let db = stored(1, Engine::Postgres, &["tables"]).await;
    crate::operating::add_published(&db, 4, 1).await;
    let pooler = outbox_tests::Server::pgbouncer(&db).await;
    crate::operating::run(crate::operating::outbox(pooler.url(), "migrate"))
        .await
        .ok();

    assert_eq!(db.count("outbox_lacking_indexes()").await, 0);
    let locks = "pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()";
    outbox_tests::eventually_equals("the locks", 0, async || db.count(locks).await).await;
}
