//! The dashboard's pages and the listing commands, with a million rows in each large table.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use outbox_core::Outbox;
use outbox_tests::{Engine, Process, TestDb};

use crate::figures::Figures;

/// Each page's name, its query, and what it must show. `#n` stands for the id of event n.
const PAGES: [(&str, &str, &str); 26] = [
    ("overview", "", "250,000 dead messages"),
    ("groups", "page=groups", "1,000,000"),
    ("parked", "page=parked", "error 19"),
    (
        "parked, last page",
        "page=parked&state=all&after=999990",
        "Item 499999",
    ),
    (
        "parked, one error",
        "page=parked&state=dead&group=billing&handler=charge&error=error+7",
        "Item 250007",
    ),
    (
        "parked, no such state",
        "page=parked&state=too_new",
        "Nothing matches",
    ),
    (
        "parked, no such group",
        "page=parked&state=all&group=other",
        "Nothing matches",
    ),
    ("held", "page=held", "Order 225000"),
    (
        "held, no such type",
        "page=held&aggregate_type=Other",
        "Nothing matches",
    ),
    ("scheduled", "page=scheduled", "reminder"),
    (
        "scheduled, no such name",
        "page=scheduled&name=other",
        "Nothing matches",
    ),
    ("discards", "page=discards", "Item 749999"),
    (
        "discards, no such group",
        "page=discards&group=other",
        "Nothing matches",
    ),
    ("published event", "event=#500001", "in group reports"),
    ("held event", "event=#999996", "the queue is full"),
    ("parked event", "event=#1500000", "import-375000"),
    ("discarded event", "event=#2500000", "a test"),
    ("scheduled event", "event=#3099999", "reminder"),
    (
        "question before a discard",
        "held=#999996",
        "Discard for good",
    ),
    ("search for an event id", "q=#500001", "request-125000"),
    (
        "search for a key",
        "q=Order+125000",
        "The latest event first",
    ),
    ("search for an aggregate id", "q=375000", "Item 375000"),
    (
        "search for a correlation id",
        "q=request-125000",
        "Order 125000",
    ),
    (
        "search for a parked correlation id",
        "q=import-375000",
        "Item 375000",
    ),
    ("search for an unknown id", "q=#9000000", "Nothing found"),
    ("search for unknown words", "q=no+such", "Nothing found"),
];

/// Each command, and what it must print.
const COMMANDS: [(&str, &str); 8] = [
    ("status", "1000000"),
    ("held --dead", "error 19"),
    ("discards", "a test"),
    ("scheduled", "reminder"),
    ("events --newest-first", "Order 249999"),
    ("events --aggregate-id 125000", "Order 125000"),
    ("events --correlation-id request-125000", "Order 125000"),
    ("events --event-id #500001", "Order 125000"),
];

/// As in a database of format 1 that has grown large.
const DROP_INDEXES: &str = "DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT indexname FROM pg_indexes WHERE indexname LIKE 'outbox%\\_find\\_%' LOOP
        EXECUTE 'DROP INDEX ' || name;
    END LOOP; END $$";

pub async fn round(figures: &mut Figures) {
    let db = TestDb::new(Engine::Postgres).await;
    let outbox = Outbox::new(db.connect().await);
    outbox.migrate().await.expect("the tables");
    db.execute(DROP_INDEXES).await;
    for statement in include_str!("lookups.sql").split(";\n\n") {
        db.execute(statement).await;
    }
    let began = Instant::now();
    // Unlike the library, the program waits for every index.
    let migrated = program(&db, "migrate").output().expect("the program");
    assert!(migrated.status.success(), "{migrated:?}");
    figures.add(
        "building the indexes",
        began.elapsed().as_secs_f64(),
        "s",
        None,
    );
    db.execute("VACUUM ANALYZE").await;
    db.execute("CHECKPOINT").await;

    for (words, wanted) in COMMANDS {
        let began = Instant::now();
        let output = program(&db, &with_ids(words))
            .output()
            .expect("the program");
        figures.add(
            format!("outbox {words}").replace("#500001", "ID"),
            millis(began),
            "ms",
            None,
        );
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(wanted),
            "{words}: {output:?}"
        );
    }

    // The overview and the groups use the last reading of the status. `outbox status` has its full cost.
    let mut server = Process::spawn(&mut program(
        &db,
        "dashboard --listen 127.0.0.1:0 --log info",
    ));
    let line = server.wait_for_line("listening on http://").await;
    let port = line.trim().rsplit(':').next().expect("a port");
    for (name, query, wanted) in PAGES {
        let began = Instant::now();
        let page = get(port, &with_ids(query));
        figures.add(name, millis(began), "ms", None);
        assert!(page.contains(wanted), "{name}: {page}");
    }
}

fn millis(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

fn with_ids(text: &str) -> String {
    match text.split_once('#') {
        Some((start, n)) => format!(
            "{start}{}",
            uuid::Uuid::from_u128(n.parse().expect("a number"))
        ),
        None => text.into(),
    }
}

fn program(db: &TestDb, words: &str) -> Command {
    let own = std::env::current_exe().expect("its own path");
    let mut command = Command::new(own.with_file_name("outbox"));
    command.args(words.split(' ')).env("DATABASE_URL", db.url());
    command
}

fn get(port: &str, query: &str) -> String {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).expect("the dashboard");
    let request = format!("GET /?{query} HTTP/1.0\r\nHost: localhost\r\n\r\n");
    stream.write_all(request.as_bytes()).expect("a request");
    let mut answer = String::new();
    stream.read_to_string(&mut answer).expect("an answer");
    answer
}
