//! Bad mappings, bad rows, and the notice of a table that has not moved.

use outbox_core::{Migrations, Moved};
use outbox_tests::{Engine, Logs, TestRabbit, engine_tests, tier_tests};

use super::{JOBS, job, jobs, move_in, objects, payloads, spelled, with_table};
use crate::operating::on;
use crate::relaying::{Bench, QUEUE};
use crate::writing::open;

engine_tests!(
    a_bad_mapping_is_refused_with_its_cause_and_changes_nothing,
    a_table_with_our_name_is_refused_where_its_writers_would_break,
    an_expression_that_fails_never_breaks_a_writer,
    odd_names_and_binary_ids_are_kept,
    migrating_names_other_outbox_tables,
);
tier_tests!(brokers [Postgres, Mysql, Sqlite]: a_row_that_is_no_event_holds_its_key_until_it_is_mended);

const MAPPING: &str = r#"table = "jobs"
aggregate_type = "'Order'"
aggregate_id = "account"
event_type = "kind"
payload = "body"
order_by = "id"
sent = "done = 1"
mark_sent = { done = "1" }
"#;

async fn a_bad_mapping_is_refused_with_its_cause_and_changes_nothing(engine: Engine) {
    let db = with_table(engine, JOBS).await;
    db.execute(&format!("{}; {}", job("a", 1), job("a", 2)))
        .await;
    let before = objects(&db, "").await;
    for (good, bad, cause) in [
        ("payload =", "paylaod =", "line 5: unknown field `paylaod`"),
        (r#""body""#, "body", "not valid at line 5"),
        ("payload =", "#", "it has no payload"),
        ("order_by =", "#", "it has no order_by"),
        ("mark_sent =", "#", "it has no mark_sent"),
        (r#""kind""#, r#"" ""#, "event_type is empty"),
        (r#""jobs""#, r#""job""#, "no hand-made table of that name"),
        (r#""account""#, r#""acount""#, "acount"),
        (r#""account""#, r#"'"acount"'"#, "aggregate_id: "),
        (r#""body""#, r#""body;""#, "payload: "),
        (r#""body""#, r#""max(body)""#, "payload: "),
        (
            r#""id""#,
            r#""kind""#,
            r#"two unsent rows with the aggregate id "a""#,
        ),
        (
            "order_by =",
            "created_at = '1700000000'\norder_by =",
            "created_at",
        ),
        ("done = 1", "true", "sent names no column"),
        ("{ done", "{ gone", "mark_sent: "),
        (r#""1""#, r#""2""#, "sent is still not true"),
    ] {
        move_in(&db, &MAPPING.replace(good, bad), "")
            .await
            .fails_with(cause);
    }
    move_in(&db, MAPPING, "--finish").await.fails_with("--yes");
    move_in(&db, MAPPING, "--finish --yes")
        .await
        .fails_with("not moving in");
    on(&db, "move-in nowhere.toml")
        .await
        .fails_with("cannot read the mapping nowhere.toml");
    assert_eq!(objects(&db, "").await, before);

    // This one shows only once rows are copied, which is then undone.
    let wrong_mark = MAPPING.replace(r#""1""#, r#""NULL""#);
    move_in(&db, &wrong_mark, "")
        .await
        .fails_with("sent is still not true");
    assert_eq!(objects(&db, "outbox_move").await, 0);
    assert_eq!(db.count("outbox_events").await, 0);

    let from_windows = format!("\u{feff}{}", MAPPING.replace('\n', " \r\n"));
    move_in(&db, &from_windows, "").await.ok();
    // A row that is sent as it is inserted never goes.
    db.execute("INSERT INTO jobs (account, kind, body, done) VALUES ('a', 'Changed', '3', 1)")
        .await;
    assert_eq!(payloads(&db, "1 = 1").await, ["1", "2"]);
    db.execute("UPDATE jobs SET done = 0 WHERE id = 1").await;
    move_in(&db, MAPPING, "--finish --yes")
        .await
        .fails_with("not marked as sent");
}

async fn a_table_with_our_name_is_refused_where_its_writers_would_break(engine: Engine) {
    let db = with_table(engine, &JOBS.replace("jobs", "outbox_events")).await;
    let before = objects(&db, "").await;
    on(&db, "migrate")
        .await
        .fails_with("`outbox move-in` in docs/adoption.md");
    let ran = move_in(&db, &MAPPING.replace("jobs", "outbox_events"), "").await;
    ran.fails_with(match engine {
        Engine::Postgres => "add `--schema events`",
        _ => "aggregate_type is not simply the column of that name",
    });
    if engine == Engine::Postgres {
        let own = format!(
            "--schema {}",
            db.scalar::<String>("SELECT current_user::text").await
        );
        let ran = move_in(&db, &MAPPING.replace("jobs", "outbox_events"), &own).await;
        ran.fails_with("would find ours first");
    }
    assert_eq!(objects(&db, "").await, before);
}

async fn a_row_that_is_no_event_holds_its_key_until_it_is_mended(engine: Engine) {
    let bench = Bench::on(with_table(engine, JOBS).await, TestRabbit::new().await).await;
    let db = &bench.db;
    db.execute(&[job("a", 1), job("a", "{oops"), job("b", 2)].join("; "))
        .await;
    let preview = Migrations::new()
        .preview_move(&bench.outbox, &jobs())
        .await
        .unwrap();
    let held = Vec::from_iter(preview.rows.iter().map(|row| row.held.as_deref()));
    assert_eq!(held, [None, Some("moving in: payload is not JSON"), None]);
    let moved = Migrations::new()
        .move_in(&bench.outbox, &jobs())
        .await
        .unwrap();
    assert!(
        matches!(
            moved,
            Moved::Started {
                copied: 3,
                held: 1,
                ..
            }
        ),
        "{moved:?}"
    );
    let later = [
        job("a", 3),
        job("c", ""),
        job(&"é".repeat(200), 4),
        job("b", 5),
    ];
    db.execute(&later.join("; ")).await;
    db.execute("INSERT INTO jobs (kind, body) VALUES ('Changed', '6')")
        .await;

    let _relay = bench.builder().await.start().await.unwrap();
    bench.wait_for_held_keys(4).await;
    bench.wait_for_pending(5).await;
    let bodies = async || {
        let arrived = bench.rabbit.drain(QUEUE).await.into_iter();
        Vec::from_iter(arrived.map(|it| String::from_utf8(it.body).unwrap()))
    };
    let mut first = bodies().await;
    first.sort();
    assert_eq!(first, ["1", "2", "5"]);
    let listed = on(db, "held --json").await.ok();
    for reason in [
        "payload is not JSON",
        "aggregate_id is over 255 bytes",
        "aggregate_id is NULL",
    ] {
        assert!(listed.contains(&format!("moving in: {reason}")), "{listed}");
    }
    let is_held = "aggregate_id = 'a' AND headers IS NOT NULL";
    let whole: serde_json::Value = serde_json::from_str(&payloads(db, is_held).await[0]).unwrap();
    assert_eq!(
        (&whole["body"], &whole["account"]),
        (&"{oops".into(), &"a".into())
    );

    let mend = format!("UPDATE outbox_events SET payload = '7', headers = NULL WHERE {is_held}");
    db.execute(&mend).await;
    bench.wait_for_pending(3).await;
    assert_eq!(bodies().await, ["7", "3"]);
}

async fn an_expression_that_fails_never_breaks_a_writer(engine: Engine) {
    let db = with_table(engine, JOBS).await;
    let outbox = open(db.url(), 1).await;
    if engine == Engine::Sqlite {
        let mapping = jobs().aggregate_id("json_extract(body, '$.id')");
        let error = Migrations::new()
            .move_in(&outbox, &mapping)
            .await
            .unwrap_err();
        assert!(error.to_string().contains("guard it"), "{error}");
        let guarded =
            jobs().aggregate_id("CASE WHEN json_valid(body) THEN json_extract(body, '$.id') END");
        Migrations::new().move_in(&outbox, &guarded).await.unwrap();
        db.execute(&job("a", "{oops")).await;
        return assert_eq!(
            db.count("outbox_events WHERE headers LIKE '%moving in%'")
                .await,
            1
        );
    }
    db.execute("CREATE TABLE names (code varchar(9), name varchar(9)); INSERT INTO names VALUES ('a', 'x'), ('a', 'y')")
        .await;
    let two_rows = "(SELECT name FROM names WHERE code = account)";
    for (mapping, key) in [
        (jobs().event_type(two_rows), "a"),
        (jobs().aggregate_id(two_rows), "?"),
    ] {
        Migrations::new().move_in(&outbox, &mapping).await.unwrap();
        db.execute(&job("a", 1)).await;
        let failed = format!(
            "aggregate_id = '{key}' AND CONCAT(headers) LIKE '%moving in: the mapping failed: %more than%'"
        );
        let whole = payloads(&db, &failed).await;
        assert!(
            matches!(&whole[..], [row] if row.contains("Changed")),
            "{whole:?}"
        );
    }
    assert_eq!(db.count("jobs WHERE done = 1").await, 2);
}

async fn odd_names_and_binary_ids_are_kept(engine: Engine) {
    let digits = "ABCDEF0000004000800000000000000F";
    let (kind, id, rest) = match engine {
        Engine::Postgres => ("uuid", format!("'{digits}'"), ""),
        Engine::Mysql => ("BINARY(16)", format!("X'{digits}'"), ""),
        Engine::Sqlite => ("BLOB", format!("X'{digits}'"), "WITHOUT ROWID"),
    };
    let create = format!(
        "CREATE TABLE `it's a.b $$` (id {kind} PRIMARY KEY, `select` text, `is ``done`` ?` int) {rest}"
    );
    let db = with_table(engine, &create).await;
    let mapping = outbox_core::Mapping::new("it's a.b $$")
        .aggregate_type("'Order'")
        .aggregate_id("'$$ ?'")
        .event_type("'Changed'")
        .payload(spelled(engine, "`select`"))
        .order_by("id")
        .sent(spelled(engine, "`is ``done`` ?` = 1"))
        .mark_sent(spelled(engine, "is `done` ?"), "1");
    Migrations::new()
        .move_in(&open(db.url(), 1).await, &mapping)
        .await
        .unwrap();
    db.execute(&spelled(
        engine,
        &format!("INSERT INTO `it's a.b $$` VALUES ({id}, '[1.50,  2]', 0)"),
    ))
    .await;
    let kept = "event_id = 'abcdef00-0000-4000-8000-00000000000f' AND aggregate_id = '$$ ?'";
    assert_eq!(payloads(&db, kept).await, ["[1.50,  2]"]);
    assert_eq!(
        db.count(&spelled(engine, "`it's a.b $$` WHERE `is ``done`` ?` = 1"))
            .await,
        1
    );
}

async fn migrating_names_other_outbox_tables(engine: Engine) {
    let create = "CREATE TABLE `OutboxEvent` (id int); CREATE TABLE outbox_messages (id int); CREATE TABLE orders (id int)";
    let (db, logs) = (with_table(engine, create).await, Logs::capture());
    let said = on(&db, "migrate").await.ok();
    open(db.url(), 1).await.migrate().await.unwrap();
    let printed = said
        .lines()
        .filter(|line| line.contains("docs/adoption.md"));
    for notices in [
        Vec::from_iter(printed.map(String::from)),
        logs.containing("docs/adoption.md"),
    ] {
        assert_eq!(notices.len(), 2, "{notices:?}");
        for table in ["OutboxEvent", "outbox_messages"] {
            assert!(notices.concat().contains(table), "{notices:?}");
        }
    }
}
