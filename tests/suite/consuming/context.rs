//! Code around handlers, inherited headers, and tenants that row-level security keeps apart.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::testing::TestOutbox;
use outbox_core::{
    Batch, DomainEvent, HandlerError, Metadata, Next, Outbox, State, UnitOfWork, event_handler,
    handlers_in,
};
use outbox_runtime::{Admin, Broker, Consumer, EventFilter, Relay, ScheduledFilter};
use outbox_tests::{Engine, TestDb, engine_tests, eventually_equals, local_tests};
use schemars::JsonSchema;
use sea_orm::{ConnectionTrait, DbBackend, Statement};
use serde::{Deserialize, Serialize};

use crate::operating::migrated;
use crate::privileges::{login, user_of};
use crate::writing::assert_refused;

engine_tests!(code_runs_around_handlers_and_replays_and_named_headers_are_passed_on);
engine_tests!([Postgres]: row_level_security_keeps_tenants_apart, an_event_with_no_tenant_does_not_run_as_its_neighbours);
local_tests!(
    a_batch_is_split_by_its_headers_and_keeps_each_keys_order,
    a_header_that_is_ours_cannot_be_inherited
);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct NoteWritten(#[event(key)] String, u32);

#[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
struct NoteRead(#[event(key)] String, u32);

type Trail = Arc<Mutex<Vec<String>>>;

async fn outer(uow: &mut UnitOfWork, meta: &Metadata, next: Next<'_>) -> Result<(), HandlerError> {
    let trail: Trail = next.state()?;
    trail.lock().unwrap().push(format!(
        "{} for {}",
        next.handler(),
        meta.header("tenant").unwrap_or("nobody")
    ));
    uow.set_header("seen-for", meta.header("tenant").unwrap_or_default())?;
    next.run(uow).await?;
    trail.lock().unwrap().push("done".into());
    Ok(())
}

async fn inner(uow: &mut UnitOfWork, _: &Metadata, next: Next<'_>) -> Result<(), HandlerError> {
    next.state::<Trail>()?.lock().unwrap().push("inner".into());
    next.run(uow).await
}

async fn write(outbox: &Outbox, tenant: &str, key: &str, n: u32) {
    let request = outbox
        .with_header("tenant", tenant)
        .unwrap()
        .with_header("token", "secret")
        .unwrap();
    let mut uow = request.begin().await.unwrap();
    uow.emit(NoteWritten(key.into(), n)).unwrap();
    uow.commit().await.unwrap();
}

/// Each follow-up event's payload and headers.
async fn follow_ups(outbox: &Outbox) -> Vec<String> {
    let events = Admin::new(outbox)
        .events(&EventFilter::new().event_type("NoteRead"))
        .await
        .unwrap()
        .events;
    Vec::from_iter(
        events
            .iter()
            .map(|it| format!("{} {:?}", String::from_utf8_lossy(&it.payload), it.headers)),
    )
}

mod single {
    use super::*;

    #[event_handler]
    async fn read(note: NoteWritten, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
        uow.schedule(
            "again",
            NoteRead(note.0.clone(), 0),
            Duration::from_secs(9999),
        )
        .await?;
        Ok(uow.emit(NoteRead(note.0, note.1))?)
    }
}

async fn code_runs_around_handlers_and_replays_and_named_headers_are_passed_on(engine: Engine) {
    let ((db, outbox), trail) = (migrated(engine, "notes").await, Trail::default());
    let (admin, broker) = (
        Admin::new(&outbox),
        Broker::connect("local:").await.unwrap(),
    );
    let group = Consumer::builder("notes", &outbox, &broker)
        .handlers(handlers_in!(single))
        .state(trail.clone());
    let group = group
        .around(outer)
        .around(inner)
        .inherit_headers(["tenant", "absent"]);
    let consumer = group.clone().start().await.unwrap();
    let relay = Relay::builder(&outbox, &broker)
        .allow_unrouted("#")
        .start()
        .await
        .unwrap();

    write(&outbox, "acme", "a", 1).await;

    let read = [r#"["a",1] {"seen-for": "acme", "tenant": "acme"}"#];
    eventually_equals("the follow-ups", read, async || follow_ups(&outbox).await).await;
    let scheduled = admin
        .scheduled(&ScheduledFilter::new())
        .await
        .unwrap()
        .events;
    assert_eq!(
        Vec::from_iter(scheduled[0].headers.keys()),
        ["seen-for", "tenant"]
    );
    relay.shutdown().await.unwrap();
    consumer.shutdown().await.unwrap();
    assert!(
        std::mem::take(&mut *trail.lock().unwrap())
            .ends_with(&["read for acme", "inner", "done"].map(String::from))
    );

    // Schedules are follow-ups too, so this replay brings back none.
    db.execute("DELETE FROM outbox_scheduled_events").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    admin
        .export(&EventFilter::new())
        .await
        .unwrap()
        .write_to(&file, drop)
        .await
        .unwrap();
    group
        .replay_all()
        .publish_follow_ups(false)
        .run(&file, drop)
        .await
        .unwrap();
    assert_eq!(*trail.lock().unwrap(), ["read for acme", "inner", "done"]);
    assert_eq!(db.count("outbox_scheduled_events").await, 0);
}

mod batched {
    use super::*;

    #[event_handler(batch = 100)]
    async fn read_all(
        notes: Batch<NoteWritten>,
        uow: &mut UnitOfWork,
        State(trail): State<Trail>,
    ) -> Result<(), HandlerError> {
        for (note, meta) in notes {
            trail.lock().unwrap().push(format!("{}{}", note.0, note.1));
            if note.1 == 2 {
                uow.caused_by(&meta);
            }
            uow.emit(NoteRead(note.0, note.1))?;
        }
        Ok(())
    }
}

async fn a_batch_is_split_by_its_headers_and_keeps_each_keys_order() {
    let trail = Trail::default();
    let kit = TestOutbox::new()
        .await
        .handlers(handlers_in!(batched))
        .state(trail.clone());
    let mut kit = kit.around(outer).inherit_headers(["tenant"]);
    for (tenant, key, n) in [
        ("x", "a", 1),
        ("y", "b", 1),
        ("x", "c", 1),
        ("y", "d", 1),
        ("x", "d", 2),
    ] {
        write(kit.outbox(), tenant, key, n).await;
    }

    kit.run().await;

    let calls =
        "read_all for x, a1, c1, done, read_all for y, b1, d1, done, read_all for x, d2, done";
    assert_eq!(trail.lock().unwrap().join(", "), calls);
    let read = [
        ("a", 1, "x"),
        ("c", 1, "x"),
        ("b", 1, "y"),
        ("d", 1, "y"),
        ("d", 2, "x"),
    ];
    let read = read
        .map(|(key, n, it)| format!(r#"["{key}",{n}] {{"seen-for": "{it}", "tenant": "{it}"}}"#));
    assert_eq!(follow_ups(kit.outbox()).await, read);
}

async fn a_header_that_is_ours_cannot_be_inherited() {
    let ((_db, outbox), broker) = (
        migrated(Engine::Sqlite, "notes").await,
        Broker::connect("local:").await.unwrap(),
    );
    let group = Consumer::builder("notes", &outbox, &broker).handlers(handlers_in!(single));
    assert_refused(
        group.inherit_headers(["CC"]).start().await,
        "the broker uses it",
    );
}

fn as_tenant(tenant: &str) -> Statement {
    Statement::from_sql_and_values(
        DbBackend::Postgres,
        "SELECT set_config('app.tenant', $1, true)",
        [tenant.into()],
    )
}

async fn name_tenant(
    uow: &mut UnitOfWork,
    meta: &Metadata,
    next: Next<'_>,
) -> Result<(), HandlerError> {
    uow.set_up(as_tenant(
        meta.header("tenant")
            .ok_or_else(|| HandlerError::permanent("no tenant"))?,
    ));
    next.run(uow).await
}

/// No statement here names a tenant.
mod tenants {
    use super::*;

    #[event_handler(batch = 100)]
    async fn count(notes: Batch<NoteWritten>, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
        for (note, _) in notes {
            uow.execute_unprepared(&format!("UPDATE totals SET written = written + {}", note.1))
                .await?;
            uow.emit(NoteRead(note.0, note.1))?;
        }
        Ok(())
    }

    #[event_handler(transaction = "late", concurrency = 50)]
    async fn count_late(
        note: NoteRead,
        uow: &mut UnitOfWork,
        State(calls): State<Trail>,
    ) -> Result<(), HandlerError> {
        // More calls meet here than the pool has connections.
        calls.lock().unwrap().push(note.0);
        while std::collections::BTreeSet::from_iter(calls.lock().unwrap().clone()).len() < 12 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        uow.execute_unprepared(&format!("UPDATE totals SET seen = seen + {}", note.1))
            .await?;
        Ok(())
    }
}

async fn row_level_security_keeps_tenants_apart(engine: Engine) {
    let db = TestDb::new(engine).await;
    let (url, user) = (login(&db).await, user_of(&db));
    db.execute(&format!(
        "CREATE TABLE totals AS SELECT unnest(ARRAY['acme', 'zeta', 'idle']) AS tenant, 0::int8 AS written, 0::int8 AS seen;
         ALTER TABLE totals ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenants ON totals USING (tenant = current_setting('app.tenant'));
         GRANT ALL ON totals TO {user}; GRANT ALL ON SCHEMA public TO {user}"
    ))
    .await;
    let outbox = Outbox::new(outbox_tests::connect(&url, 6).await);
    outbox.migrate().await.unwrap();
    for key in 0..12 {
        let (tenant, n) = [("acme", 1), ("zeta", 100)][key % 2];
        write(&outbox, tenant, &key.to_string(), n).await;
    }

    let broker = Broker::connect("local:").await.unwrap();
    let group = Consumer::builder("notes", &outbox, &broker).handlers(handlers_in!(tenants));
    let group = group
        .state(Trail::default())
        .around(name_tenant)
        .inherit_headers(["tenant"]);
    let _running = (
        group.start().await.unwrap(),
        Relay::builder(&outbox, &broker).start().await.unwrap(),
    );

    let totals = async || {
        db.column::<String>("SELECT concat_ws(' ', tenant, written, seen) FROM totals ORDER BY 1")
            .await
    };
    eventually_equals(
        "the totals",
        ["acme 6 6", "idle 0 0", "zeta 600 600"],
        totals,
    )
    .await;
    let request = outbox.with_set_up(as_tenant("idle")).begin().await.unwrap();
    assert_eq!(
        request
            .execute_unprepared("DELETE FROM totals")
            .await
            .unwrap()
            .rows_affected(),
        1
    );
}

mod optional {
    use super::*;

    pub async fn name_tenant(
        uow: &mut UnitOfWork,
        meta: &Metadata,
        next: Next<'_>,
    ) -> Result<(), HandlerError> {
        if let Some(tenant) = meta.header("tenant") {
            uow.set_up(as_tenant(tenant));
        }
        next.run(uow).await
    }

    #[event_handler(batch = 100)]
    async fn look(notes: Batch<NoteWritten>, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
        for (note, _) in notes {
            let insert = format!(
                "INSERT INTO seen SELECT concat('{}:', current_setting('app.tenant', true))",
                note.0
            );
            uow.execute_unprepared(&insert).await?;
        }
        Ok(())
    }
}

async fn an_event_with_no_tenant_does_not_run_as_its_neighbours(engine: Engine) {
    let db = TestDb::new(engine).await;
    db.execute("CREATE TABLE seen (note text)").await;
    let mut kit = TestOutbox::on(db.connect().await)
        .await
        .handlers(handlers_in!(optional))
        .around(optional::name_tenant);
    write(kit.outbox(), "acme", "a", 1).await;
    let mut uow = kit.outbox().begin().await.unwrap();
    uow.emit(NoteWritten("b".into(), 1)).unwrap();
    uow.commit().await.unwrap();

    kit.run().await;

    assert_eq!(
        db.column::<String>("SELECT note FROM seen ORDER BY 1")
            .await,
        ["a:acme", "b:"]
    );
}
