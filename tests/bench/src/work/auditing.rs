//! `outbox audit` of a group against another database, in which one event in 1,000 is missing.

use std::process::Stdio;
use std::time::{Duration, Instant};

use outbox_core::Outbox;
use outbox_tests::{Engine, TestDb, eventually};

use crate::contender::Contender;
use crate::event::Shape;
use crate::figures::Figures;
use crate::stage::{GROUP, Stage};
use crate::usage::peak_megabytes_if_running;

pub async fn round(figures: &mut Figures) {
    for (events, name) in [(100_000, "100,000"), (1_000_000, "1,000,000")] {
        let (stage, producer) = (
            Stage::new(Engine::Postgres).await,
            TestDb::new(Engine::Postgres).await,
        );
        stage.load(Contender::Outbox, Shape::new(0, 1)).await;
        let outbox = Outbox::new(producer.connect().await);
        outbox.migrate().await.expect("the producer's tables");
        let _consumer = stage.start(&mut Contender::Outbox.command("consume"));
        let is_bound = async || {
            stage
                .db
                .count("outbox_handlers WHERE bound_at IS NOT NULL")
                .await
                > 0
        };
        eventually("the group is recorded", is_bound).await;

        add(&stage, &producer, 1, events).await;
        let (seconds, megabytes) = audit(&stage, &producer, events).await;
        figures.add(name, seconds, "s", Some("100,000"));
        figures.add(format!("{name}, peak memory"), megabytes, "MB", None);

        add(&stage, &producer, events + 1, events + 1000).await;
        let (seconds, _) = audit(&stage, &producer, events + 1000).await;
        figures.add(format!("1,000 more after {name}"), seconds, "s", Some(name));
    }
}

/// The ids rise, as those of a unit of work do.
async fn add(stage: &Stage, producer: &TestDb, first: u32, last: u32) {
    let (id, numbers) = (
        "lpad(to_hex(n), 32, '0')::uuid",
        format!("generate_series({first}, {last}) n"),
    );
    let events = format!(
        "INSERT INTO outbox_events (event_id, aggregate_type, aggregate_id, event_type, payload, published_at) \
         SELECT {id}, 'Order', n % 10000, 'OrderChanged', json_build_object('note', repeat('x', 200)), clock_timestamp() FROM {numbers}"
    );
    let inbox = format!(
        "INSERT INTO processed_events (consumer_group, handler, event_id) \
         SELECT '{GROUP}', 'apply', {id} FROM {numbers} WHERE n % 1000 <> 0"
    );
    producer.execute(&events).await;
    stage.db.execute(&inbox).await;
    for db in [producer, &stage.db] {
        db.execute("VACUUM ANALYZE").await;
    }
    producer.execute("CHECKPOINT").await;
    let now: i64 = stage
        .db
        .scalar("SELECT (date_part('epoch', now()) * 1e6)::int8")
        .await;
    let caught_up = format!("outbox_groups WHERE caught_up_at > {now}");
    eventually("the group has caught up", async || {
        stage.db.count(&caught_up).await > 0
    })
    .await;
}

/// Gives the seconds and the peak memory of the whole process.
async fn audit(stage: &Stage, producer: &TestDb, events: u32) -> (f64, f64) {
    let report = tempfile::NamedTempFile::new().expect("a file");
    let program = std::env::current_exe()
        .expect("its own path")
        .with_file_name("outbox");
    let began = Instant::now();
    let mut audit = std::process::Command::new(program)
        .args(["audit", GROUP, "--json", "--database-url", stage.db.url()])
        .args(["--producer-url", producer.url()])
        .stdout(Stdio::from(report.reopen().expect("the file")))
        .spawn()
        .expect("the program");
    let mut megabytes = 0.0;
    while audit.try_wait().expect("its state").is_none() {
        megabytes = peak_megabytes_if_running(audit.id()).unwrap_or(megabytes);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    let report: serde_json::Value =
        serde_json::from_reader(std::io::BufReader::new(report)).expect("a report");
    let counts = ["checked", "missing", "unchecked"].map(|name| report[name].as_u64());
    assert_eq!(
        counts,
        [events, events / 1000, 0].map(|count| Some(count.into()))
    );
    (seconds, megabytes)
}
