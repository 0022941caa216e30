//! Real Kafka Connect and Debezium, from the hand-over to the way back.

mod binlog;

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbox_core::{Metadata, Migrations, Outbox};
use outbox_runtime::{Admin, ConnectorState, Error, Part, Relay};
use outbox_tests::{
    Backlog, Connect, Engine, Record, Server, TestDb, TestKafka, eventually, eventually_equals,
    password_of, tier_tests,
};
use tokio_util::sync::CancellationToken;

use crate::consuming::Bench;
use crate::kafka::assert_in_order;
use crate::monitoring::http::get;
use crate::monitoring::listening;
use crate::operating::{outbox, run};
use crate::relaying::{problem, recovery};

tier_tests!(faults:
    a_hand_over_waits_for_older_events_and_leaves_nothing_if_it_gives_up,
    outboxes_in_two_schemas_leave_each_other_alone,
    its_messages_equal_ours_and_only_what_it_sent_is_marked,
);
tier_tests!(faults [Postgres, Mysql]:
    the_table_moves_there_and_back_under_load,
    what_it_passes_over_is_sent_in_order_or_held_for_the_operator,
);

/// Three events, which use every column between them.
const VARIED: &str = r#"
    INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', 'a', 'Changed', '{"n":1}');
    INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, aggregate_version, correlation_id, causation_id, traceparent, tracestate, headers)
    VALUES ('Order', 'a', 'Changed', '{ "z": 1e3,  "n":2, "é😀": "\u0000"}', 9, '0042', 'null', '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01', 'a=b', '{"tenant":"nörth"}');
    INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, event_version) VALUES ('Order', 'vü😀 ', 'Painted', '[]', 3)"#;

/// A producer on a server of its own, and a group on Kafka.
struct Stage {
    db: TestDb,
    outbox: Outbox,
    group: Bench,
    server: Server,
}

impl Stage {
    async fn new(engine: Engine) -> Self {
        let server = match engine {
            Engine::Mysql => Server::mysql_with(binlog::OPTIONS).await,
            _ => Server::start(engine).await,
        };
        Self::on(TestDb::on(&server).await, server).await
    }

    async fn on(db: TestDb, server: Server) -> Self {
        let outbox = Outbox::new(db.connect().await);
        Migrations::new().service("007").run(&outbox).await.unwrap();
        Self {
            db,
            outbox,
            group: Bench::kafka(Engine::Postgres).await,
            server,
        }
    }

    fn kafka(&self) -> &TestKafka {
        self.group.kafka.as_ref().unwrap()
    }

    async fn poller(&self) -> Result<Relay, Error> {
        let relay = Relay::builder(&self.outbox, &self.group.broker);
        relay.poll_interval(Duration::from_millis(50)).start().await
    }

    /// Gives the connector's configuration.
    async fn hand_over(&self) -> String {
        self.hand_over_as(self.db.url()).await
    }

    async fn hand_over_as(&self, url: &str) -> String {
        let words = format!("debezium start --broker-url {}", self.kafka().url());
        let ran = run(outbox(url, &words)).await;
        assert!(
            ran.code == 0 && !ran.out.contains(&password_of(self.db.url())),
            "{ran:?}"
        );
        ran.out
    }

    /// `outbox relay` beside Debezium.
    fn marker(&self, flags: &str) -> Command {
        let broker = self.kafka().url();
        let words = format!("relay --mode debezium --broker-url {broker} {flags}");
        outbox(self.db.url(), &words)
    }

    /// A relay that leaves the sending to Debezium, however slow that is.
    async fn patient_marker(&self) -> Relay {
        let relay = Relay::beside_debezium(&self.outbox, &self.group.broker);
        relay.lease(outbox_tests::PATIENCE).start().await.unwrap()
    }

    /// Commits a `Changed` for each name, such as `a1` for number 1 of the key `a`.
    async fn write(&self, names: &[&str]) {
        for name in names {
            self.db.execute(&insert(name)).await;
        }
    }

    /// Commits events that the connector never gets, while it moves past them.
    async fn write_unseen(&self, names: &[&str]) {
        if self.db.engine() == Engine::Mysql {
            // Until then it would find them in the table.
            self.wait_for_connector(ConnectorState::Connected).await;
            let inserts = Vec::from_iter(names.iter().copied().map(insert)).join("; ");
            let unlogged = format!("SET sql_log_bin = 0; {inserts}; SET sql_log_bin = 1");
            self.db.execute(&unlogged).await;
            return;
        }
        let name: String = (self.db.scalar("SELECT pubname::text FROM pg_publication")).await;
        let publish = |what| format!("ALTER PUBLICATION {name} SET (publish = '{what}')");
        self.db.execute(&publish("")).await;
        self.write(names).await;
        self.db.execute(&publish("insert")).await;
    }

    /// Waits until this event of the key `c` holds it, and returns the event's id.
    async fn wait_for_overtaken(&self, number: u32) -> String {
        let held = format!(
            r#"SELECT h.event_id FROM outbox_held_keys h JOIN outbox_events e ON e.id = event_row
             WHERE h.aggregate_id = 'c' AND cause = 'overtaken' AND CONCAT(payload) = '{{"n":{number}}}'"#
        );
        let ids = async || -> Vec<String> { self.db.column(&held).await };
        eventually("it holds its key", async || ids().await.len() == 1).await;
        ids().await.remove(0)
    }

    /// Sends the rows once more, by our relay and to a group with an empty inbox. `theirs` is what
    /// Debezium sent of [`VARIED`].
    async fn assert_the_relay_sends_the_same(&self, theirs: Vec<Record>) {
        self.db
            .execute("UPDATE outbox_events SET published_at = NULL")
            .await;
        let again = Bench::kafka(Engine::Sqlite).await;
        let (_consumer, _relay) = (
            again.consumer().await,
            Relay::builder(&self.outbox, &again.broker)
                .start()
                .await
                .unwrap(),
        );
        again.expect("a", &["a1", "a2"]).await;
        eventually_equals("the pending events", 0, async || self.pending().await).await;
        let metadata = |group: &Bench| -> [Vec<Metadata>; 2] {
            ["a1", "a2"].map(|name| group.script.calls(name))
        };
        assert_eq!(metadata(&self.group), metadata(&again));

        let comparable = |mut records: Vec<Record>| {
            records.retain(|record| record.key != "k0");
            records.sort_by_key(|record| record.key.clone());
            // The handlers have compared the time, which may be spelt otherwise, and the user's header.
            let same = |(name, value): &(String, String)| {
                !["ce_time", "ce_outboxheaders", "tenant"].contains(&&**name)
                    && (&**name, &**value) != ("ce_eventversion", "1")
            };
            records
                .iter_mut()
                .for_each(|record| record.headers.retain(same));
            records
        };
        assert_eq!(
            comparable(theirs),
            comparable(again.kafka.as_ref().unwrap().read("Order").await)
        );
    }

    async fn take_back(&self) {
        let stopped = async || run(outbox(self.db.url(), "debezium stop")).await.code == 0;
        eventually("the connector has let go", stopped).await;
    }

    async fn pending(&self) -> i64 {
        self.db
            .count("outbox_events WHERE published_at IS NULL")
            .await
    }

    async fn wait_for_connector(&self, state: ConnectorState) {
        let connector = async || {
            Admin::new(&self.outbox)
                .status()
                .await
                .unwrap()
                .slots
                .unwrap()
                .connector
        };
        eventually_equals("the connector", Some(state), connector).await;
    }
}

fn insert(name: &str) -> String {
    let (key, number) = name.split_at(1);
    format!(
        r#"INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload)
        VALUES ('Order', '{key}', 'Changed', '{{"n":{number}}}')"#
    )
}

async fn a_hand_over_waits_for_older_events_and_leaves_nothing_if_it_gives_up() {
    let stage = Stage::new(Engine::Postgres).await;
    Backlog::new(2, 2).insert(&stage.db).await;
    let ran = run(outbox(stage.db.url(), "debezium start --wait 3s")).await;
    assert!(
        ran.code == 2 && ran.err.contains("keep a relay running"),
        "{ran:?}"
    );
    eventually_equals("the slots", 0, async || {
        stage.db.count("pg_replication_slots").await
    })
    .await;
    let ran = run(stage.marker("")).await;
    assert!(
        ran.code == 2 && ran.err.contains("outbox debezium start"),
        "{ran:?}"
    );

    let _poller = stage.poller().await.unwrap();
    let ran = run(outbox(stage.db.url(), "debezium start --namespace a/b")).await;
    assert!(
        ran.code == 2 && stage.db.count("outbox_debezium").await == 0,
        "{ran:?}"
    );
    assert_eq!(stage.hand_over().await, stage.hand_over().await);
    let words = format!("debezium start --namespace {}", stage.kafka().namespace());
    let ran = run(outbox(stage.db.url(), &words)).await;
    let topics = stage.kafka().topic("${routedByValue}");
    assert!(
        ran.out.contains(&topics) && ran.err.contains("--broker-url"),
        "{ran:?}"
    );
    let ran = run(outbox(stage.db.url(), "relay --mode debezium")).await;
    assert!(ran.code == 2 && ran.err.contains("--broker-url"), "{ran:?}");
    let local = outbox_runtime::Broker::connect("local:").await.unwrap();
    let refusal = Relay::beside_debezium(&stage.outbox, &local).start().await;
    assert!(refusal.unwrap_err().to_string().contains("kafka://"));
    assert_eq!(stage.pending().await, 0);
    assert!(matches!(stage.poller().await, Err(Error::DebeziumOwns)));
    let cdc = Relay::builder(&stage.outbox, &stage.group.broker).cdc();
    assert!(matches!(cdc.start().await, Err(Error::DebeziumOwns)));
    let status = run(outbox(stage.db.url(), "status")).await.out;
    assert!(
        status.contains("WAL kept") && status.contains("not reading its slot"),
        "{status}"
    );
}

async fn outboxes_in_two_schemas_leave_each_other_alone() {
    let stage = Stage::new(Engine::Postgres).await;
    stage.db.execute("CREATE SCHEMA other").await;
    let url = format!("{}?options=-c%20search_path%3Dother", stage.db.url());
    stage.hand_over().await;
    for words in ["migrate", "debezium start", "debezium stop"] {
        assert_eq!(run(outbox(&url, words)).await.code, 0, "{words}");
    }
    stage.wait_for_connector(ConnectorState::Down).await;

    // Without its publication, a connector would pass events by.
    let own = "SELECT pubname::text FROM pg_publication_tables WHERE schemaname = 'public'";
    let own: String = stage.db.scalar(own).await;
    let again = format!("DROP PUBLICATION {own}; CREATE PUBLICATION {own} FOR TABLE outbox_events");
    stage.db.execute(&again).await;
    stage.wait_for_connector(ConnectorState::SlotLost).await;
    let ran = run(outbox(stage.db.url(), "debezium start")).await;
    assert!(ran.code == 2 && ran.err.contains("slot is lost"), "{ran:?}");

    stage
        .db
        .execute("DROP SCHEMA other CASCADE; ALTER SCHEMA public RENAME TO other")
        .await;
    assert_eq!(run(outbox(&url, "debezium stop")).await.code, 0);
    assert_eq!(stage.db.count("pg_replication_slots").await, 0);
}

async fn the_table_moves_there_and_back_under_load(engine: Engine) {
    const KEYS: usize = 5;
    let stage = Stage::new(engine).await;
    let connect = Connect::start(stage.kafka(), &stage.db).await;
    let _consumer = stage.group.consumer().await;
    let poller = stage.poller().await.unwrap();
    Backlog {
        aggregate: "History",
        ..Backlog::new(2, 2)
    }
    .insert(&stage.db)
    .await;
    stage.kafka().create("History", 1).await;
    eventually_equals("the history", 0, async || stage.pending().await).await;

    let (written, enough) = (AtomicUsize::new(0), CancellationToken::new());
    let load = async {
        let mut pace = tokio::time::interval(Duration::from_millis(100));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while enough.run_until_cancelled(pace.tick()).await.is_some() {
            // On a busy machine, the consumer would otherwise fall behind without limit.
            let sent = stage
                .db
                .count("outbox_events WHERE published_at IS NOT NULL");
            if sent.await - stage.group.db.count("effects").await > 100 {
                continue;
            }
            let next = written.load(Relaxed) + 1;
            Backlog {
                numbers: next..=next,
                ..Backlog::new(KEYS, 0)
            }
            .insert(&stage.db)
            .await;
            written.store(next, Relaxed);
        }
    };
    let flows = async |by: &str| {
        let goal = (KEYS * (written.load(Relaxed) + 5)) as i64;
        eventually(&format!("events are sent by {by}"), async || {
            let marked = stage
                .db
                .count("outbox_events WHERE aggregate_type = 'Order' AND published_at IS NOT NULL");
            marked.await >= goal && stage.group.db.count("effects").await >= goal
        })
        .await;
    };
    let moves = async {
        flows("the poller").await;
        let configuration = stage.hand_over().await;
        assert!(
            problem(&poller, Part::Relays)
                .await
                .contains("Debezium owns")
        );
        poller.shutdown().await.unwrap();
        let connector = connect.add(&configuration).await;
        let (mut marker, url) = listening(stage.marker("")).await;
        flows("Debezium").await;
        eventually("its marks count as published", async || {
            let page = get(&format!("{url}/metrics")).await.body;
            let counts = |line: &str| line.starts_with("outbox_published_events_total");
            page.lines()
                .any(|line| counts(line) && !line.ends_with(" 0"))
        })
        .await;

        stage.wait_for_connector(ConnectorState::Connected).await;
        let ran = run(outbox(stage.db.url(), "debezium stop")).await;
        assert!(
            ran.code == 2 && ran.err.contains("delete it from Kafka Connect"),
            "{ran:?}"
        );
        connect.call("DELETE", &connector, "").await;
        stage.take_back().await;
        let poller = stage.poller().await.unwrap();
        marker.terminate();
        assert!(marker.wait().await.success());
        flows("the poller again").await;
        enough.cancel();
        poller
    };
    let ((), _poller) = tokio::join!(load, moves);

    let written = written.into_inner();
    stage.group.expect_backlog(KEYS, written).await;
    assert_in_order(stage.kafka(), "Order", KEYS, written as u64).await;
    assert_eq!(assert_in_order(stage.kafka(), "History", 2, 2).await, 0);
    if engine == Engine::Postgres {
        assert_eq!(stage.db.count("pg_replication_slots").await, 0);
    }
}

async fn its_messages_equal_ours_and_only_what_it_sent_is_marked() {
    let stage = Stage::new(Engine::Postgres).await;
    let connect = Connect::start(stage.kafka(), &stage.db).await;

    // A connector with no offsets yet must not make a lost slot again.
    let connector = connect
        .add(
            &stage
                .hand_over()
                .await
                .replacen('{', r#"{"initial_state": "STOPPED","#, 1),
        )
        .await;
    stage
        .db
        .execute("SELECT pg_drop_replication_slot(slot) FROM outbox_debezium")
        .await;
    connect
        .call("PUT", &format!("{connector}/resume"), "")
        .await;
    let refused = async || {
        connect
            .server
            .log()
            .contains("ERROR: the slot of the outbox is lost")
    };
    eventually("the connector finds no slot", refused).await;
    assert_eq!(stage.db.count("pg_replication_slots").await, 0);
    connect.call("DELETE", &connector, "").await;
    stage.take_back().await;

    let connector = connect.add(&stage.hand_over().await).await;
    let marker = stage.patient_marker().await;
    let consumer = stage.group.consumer().await;
    stage.db.execute(VARIED).await;
    stage.group.expect("a", &["a1", "a2"]).await;
    eventually_equals("the pending events", 0, async || stage.pending().await).await;
    recovery(&marker).await;
    consumer.shutdown().await.unwrap();
    let theirs = stage.kafka().read("Order").await;

    // Its heartbeat keeps an idle outbox from holding other tables' WAL.
    stage
        .db
        .execute("CREATE TABLE other AS SELECT repeat('x', 1000) FROM generate_series(1, 20000)")
        .await;
    eventually("the slot keeps up", async || {
        stage.db.execute("CHECKPOINT").await;
        Admin::new(&stage.outbox)
            .status()
            .await
            .unwrap()
            .slots
            .unwrap()
            .wal_bytes
            < 1_000_000
    })
    .await;

    connect.call("PUT", &format!("{connector}/stop"), "").await;
    stage.wait_for_connector(ConnectorState::Down).await;
    assert!(
        problem(&marker, Part::Connector)
            .await
            .contains("not reading its slot")
    );
    marker.shutdown().await.unwrap();

    // With nobody watching, the slot is lost and made again, past an event that was never sent.
    Backlog::new(1, 1).insert(&stage.db).await;
    let slot: String = stage.db.scalar("SELECT slot FROM outbox_debezium").await;
    stage
        .db
        .execute(&format!("SELECT pg_drop_replication_slot('{slot}')"))
        .await;
    stage
        .db
        .execute(&format!(
            "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        ))
        .await;
    let marker = stage.patient_marker().await;
    connect
        .call("PUT", &format!("{connector}/resume"), "")
        .await;
    let task = async || {
        connect
            .call("GET", &format!("{connector}/status"), "")
            .await["tasks"][0]["state"]
            .clone()
    };
    eventually_equals("the connector's task", serde_json::json!("FAILED"), task).await;
    connect.call("DELETE", &connector, "").await;
    stage.wait_for_connector(ConnectorState::Down).await;
    stage
        .db
        .execute(&format!("SELECT pg_drop_replication_slot('{slot}')"))
        .await;
    eventually_equals("the loss is noted", 1, async || {
        stage.db.count("outbox_debezium WHERE lost = 1").await
    })
    .await;
    assert_eq!(stage.pending().await, 1);
    drop(marker);

    stage.take_back().await;
    stage.assert_the_relay_sends_the_same(theirs).await;
}

async fn what_it_passes_over_is_sent_in_order_or_held_for_the_operator(engine: Engine) {
    let stage = Stage::new(engine).await;
    let connect = Connect::start(stage.kafka(), &stage.db).await;
    let connector = connect.add(&stage.hand_over().await).await;
    let _consumer = stage.group.consumer().await;
    stage.write(&["a1", "b1", "c0"]).await;
    stage.write_unseen(&["b2", "b3", "c1", "c2", "c3"]).await;
    stage.write(&["c4"]).await;
    stage.group.expect("c", &["c0", "c4"]).await;

    // Published rows are deleted, so the table itself cannot tell that `c4` went ahead.
    let flags = "--lease 2s --delete-on-publish";
    let (mut marker, _) = listening(stage.marker(flags)).await;
    let settled = async || stage.pending().await <= 3;
    eventually("all but the overtaken events are published", settled).await;
    assert_eq!(stage.pending().await, 3, "unsent events were marked");
    stage.group.expect("b", &["b1", "b2", "b3"]).await;
    let first = stage.wait_for_overtaken(1).await;
    let held = run(outbox(stage.db.url(), "held")).await.out;
    assert!(
        held.contains(&first) && held.contains("overtaken"),
        "{held}"
    );

    // Another relay goes on, and each overtaken event needs a decision of its own.
    let (_successor, _) = listening(stage.marker(flags)).await;
    marker.kill();
    let discard = format!("discard {first} --reason late --yes");
    assert_eq!(run(outbox(stage.db.url(), &discard)).await.code, 0);
    let retry = format!("retry {}", stage.wait_for_overtaken(2).await);
    assert_eq!(run(outbox(stage.db.url(), &retry)).await.code, 0);
    stage.wait_for_overtaken(3).await;
    stage.write(&["c5"]).await;
    stage.group.expect("c", &["c0", "c4", "c2", "c5"]).await;
    eventually_equals("the pending events", 1, async || stage.pending().await).await;

    // A polling relay leaves it to the operator too.
    connect.call("DELETE", &connector, "").await;
    stage.take_back().await;
    let _poller = stage.poller().await.unwrap();
    stage.write(&["a2"]).await;
    stage.group.expect("a", &["a1", "a2"]).await;
    let retry = format!("retry {}", stage.wait_for_overtaken(3).await);
    assert_eq!(run(outbox(stage.db.url(), &retry)).await.code, 0);
    stage
        .group
        .expect("c", &["c0", "c4", "c2", "c5", "c3"])
        .await;
}
