//! What the dashboard's pages say, on every database.

use outbox_core::Outbox;
use outbox_runtime::{Access, Admin, Broker, Keep, Monitor, ParkedFilter, Relay, Retention};
use outbox_tests::{
    Backlog, Engine, Proxy, TestRabbit, connect, engine_tests, eventually, eventually_equals,
    tier_tests,
};

use super::http::{curl, get, serve};
use super::scene::{MARKUP, Scene, assert_shows, id};
use crate::consuming::handlers::Act;
use crate::operating::on;

tier_tests!(databases [Postgres, Mysql, Sqlite]:
    a_search_finds_an_event_a_key_or_a_correlation,
    an_event_that_only_a_consumer_knows_has_a_page
);
tier_tests!(databases:
    what_cannot_be_understood_gets_a_page_and_changes_nothing,
    held_keys_are_counted_as_in_the_status,
    a_role_that_may_not_read_the_inbox_gets_the_rest_of_a_page
);
tier_tests!(brokers: a_dashboard_apart_from_the_relay_names_a_broker_that_is_down);
engine_tests!(dead_messages_are_grouped_by_handler_and_exact_error);

async fn a_search_finds_an_event_a_key_or_a_correlation(engine: Engine) {
    let scene = Scene::new(engine).await;
    let (consumer, relay) = scene.start().await;
    scene.script.set("422", Act::Fail(MARKUP.into()));
    scene.write(0xa1, "Order", "42", r#"{"n":1}"#).await;
    scene.write(2, "Order", "42", r#"{"n":2}"#).await;
    scene
        .write(3, "Invoice", "42", &format!(r#""{MARKUP}""#))
        .await;
    scene.write(4, "Invoice", "42", "{}").await;
    for (rows, count) in [
        ("outbox_parked_messages WHERE state = 'dead'", 1),
        ("outbox_held_keys", 1),
        ("outbox_events WHERE published_at IS NOT NULL", 3),
    ] {
        eventually_equals(rows, count, async || scene.db.count(rows).await).await;
    }
    consumer.shutdown().await.unwrap();
    relay.shutdown().await.unwrap();

    for archive in [false, true] {
        if archive {
            let at_once = Retention::new().keep_published(Keep::days(0));
            Admin::new(&scene.outbox)
                .clean_events(at_once)
                .await
                .unwrap();
            assert_eq!(scene.db.count("outbox_events_archive").await, 3);
        }
        for query in [
            "q=42",
            "q=42+",
            "q=%C2%A042%0D%0A",
            "q=%EF%BB%BF%2242%22",
            "aggregate_type=&aggregate_id=42+",
        ] {
            let wanted = [
                ">Order 42<",
                ">Invoice 42<",
                ">dead<",
                ">held<",
                "Behind the held",
                "no queue takes",
                "onerror",
                "Discard…",
            ];
            assert_shows(&scene.page(query).await, &wanted);
        }
        let order = scene.page("q=Order++42").await;
        assert!(
            order.contains(">Order 42<") && !order.contains("Invoice"),
            "{order}"
        );
        let first = id(0xa1).to_string();
        for query in [
            format!("q=+{}", first.to_uppercase()),
            format!("event={first}"),
        ] {
            let wanted = [
                ">applied<",
                "move_stock",
                "Published",
                "tenant",
                r#"id="tree""#,
                "StockMoved",
            ];
            assert_shows(&scene.page(&query).await, &wanted);
        }
        assert_shows(
            &scene.page(&format!("correlation={first}")).await,
            &[">Order 42<", "StockMoved"],
        );
    }
    for query in [
        "q=order+42",
        "q=%27%22%5C%00%25",
        "q=%3Cimg+src%3Dx%3E",
        &format!("q={}", id(99)),
    ] {
        assert_shows(&scene.page(query).await, &["Nothing found"]);
    }
    assert_shows(
        &scene.page(&format!("q={}", &id(2).to_string()[..30])).await,
        &["cut or mistyped"],
    );
    for query in [
        "",
        "page=parked",
        "page=held",
        "page=groups",
        &format!("event={}", id(3)),
        &format!("held={}", id(3)),
    ] {
        scene.page(query).await;
    }
    // Exactly two pages.
    Backlog::new(1, 50).insert(&scene.db).await;
    let first = scene.page("q=Order+k0").await;
    let next = first.split(r#"data-key="Next" href="?"#).nth(1).unwrap();
    let second = scene
        .page(&next.split('"').next().unwrap().replace("&#38;", "&"))
        .await;
    assert_eq!(second.matches(">Order k0</a>").count(), 25, "{second}");
    assert!(second.contains(">First<") && !second.contains(">Next<"));

    let retried = scene.post(&format!("action=retry&held={}", id(3))).await;
    assert_shows(
        &scene.page(&retried.headers["location"][1..]).await,
        &["no relay that reaches the broker"],
    );
}

async fn an_event_that_only_a_consumer_knows_has_a_page(engine: Engine) {
    let scene = Scene::new(engine).await;
    scene.add_dead(2..=4, "move_stock", MARKUP).await;
    let inbox = "INSERT INTO processed_events (consumer_group, handler, event_id) VALUES";
    scene
        .db
        .execute(&format!(
            "{inbox} ('stock', 'audit', '{}'), ('stock', 'close', '{}')",
            id(1),
            id(2)
        ))
        .await;
    let admin = Admin::new(&scene.outbox);
    let third = admin
        .parked(&ParkedFilter::new().event_id(id(3)))
        .await
        .unwrap()
        .messages[0]
        .id;
    assert!(admin.discard_parked(third, MARKUP).await.unwrap());

    let content = [
        "north",
        "shop",
        "2025-01-01 00:00:00.000",
        "import-7",
        r#"id="payload""#,
        r#"id="tree""#,
    ];
    for (number, wanted) in [
        (1, &["audit", ">applied<", "no copy of it"][..]),
        (2, &content),
        (
            2,
            &[
                "close",
                ">applied<",
                "move_stock",
                ">dead<",
                "Retry",
                &format!("?event={}", id(1)),
            ],
        ),
        (3, &content),
        (3, &[">discarded<", "In group stock at"]),
    ] {
        assert_shows(&scene.page(&format!("q={}", id(number))).await, wanted);
    }
    assert_shows(&scene.page("q=d2").await, &[">Order d2<", ">dead<"]);
    assert_shows(
        &scene.page("q=Order+d3").await,
        &[">Order d3<", ">discarded<", "onerror"],
    );
    assert_shows(
        &scene.page("page=discards&group=stock").await,
        &[">Order d3<"],
    );
    assert_shows(
        &scene.page("q=import-7").await,
        &[">Order d2<", ">Order d3<", ">Order d4<"],
    );
    for query in ["q=import-", "q=IMPORT-7"] {
        assert_shows(&scene.page(query).await, &["Nothing found"]);
    }
}

async fn dead_messages_are_grouped_by_handler_and_exact_error(engine: Engine) {
    let scene = Scene::new(engine).await;
    scene.add_dead(1..=3, "charge", "Timed out").await;
    scene.add_dead(4..=5, "charge", "timed out").await;
    scene.add_dead(6..=6, "notify", "timed out").await;
    scene.add_dead(7..=7, "", "timed out").await;
    scene
        .db
        .execute("UPDATE outbox_parked_messages SET handler = NULL WHERE handler = ''")
        .await;
    let admin = Admin::new(&scene.outbox);

    let dead = admin.dead_groups().await.unwrap();

    let sizes = Vec::from_iter(dead.groups.iter().map(|it| (&*it.handler, it.messages)));
    assert_eq!(
        sizes,
        [("charge", 3), ("charge", 2), ("notify", 1), ("", 1)]
    );
    assert!(dead.complete);
    for group in dead.groups.iter().rev() {
        assert_eq!(
            admin.retry_dead(&group.filter()).await.unwrap(),
            group.messages
        );
    }
    assert_eq!(admin.dead_groups().await.unwrap().groups, []);
}

async fn what_cannot_be_understood_gets_a_page_and_changes_nothing() {
    let scene = Scene::new(Engine::Sqlite).await;
    scene.add_dead(1..=1, "charge", "declined").await;
    let frame = r#"<form id="search""#;
    for (query, status, cause) in [
        ("event=7", 400, "`event` must be an event id"),
        (
            "event=%3Cimg+src%3Dx%3E",
            400,
            "`event` must be an event id",
        ),
        (&*format!("event={}", id(9)), 404, "does not know the event"),
        ("parked=x", 400, "`parked` must be a whole number"),
        ("parked=9", 404, "no longer held or parked"),
        ("held=", 400, "`held` must be an event id"),
        ("page=nowhere", 400, "one of overview, parked"),
        ("page=parked&state=late", 400, "`state` must be dead"),
        (
            "page=parked&after=99999999999999999999",
            400,
            "a place in the list",
        ),
        ("page=scheduled&after=1", 400, "a place in the list"),
        ("page=held&page=parked", 400, "`page` twice"),
        ("q=+", 400, "The search is empty"),
        ("asset=x", 400, "`asset` must be"),
        ("done=x", 400, "`done` must be"),
        ("evnet=1", 400, "It names no"),
    ] {
        let answer = scene.get(query).await;
        assert_eq!(answer.status, status, "{query}");
        assert_shows(&answer.body, &[frame, cause]);
        assert!(!answer.body.contains("<img src=x"));
    }
    for (form, cause) in [
        ("", "`action` must be"),
        ("action=retry", "names nothing"),
        ("action=retry&parked=one", "a whole number"),
        ("action=discard&parked=1&reason=+", "it is empty"),
        ("action=retry_dead&hanlder=other", "no filter"),
        ("action=retry_dead&parked=1", "`action` must be"),
    ] {
        let answer = scene.post(form).await;
        assert_eq!(answer.status, 400, "{form}");
        assert_shows(&answer.body, &[frame, cause]);
    }
    let forged = ["-H", "Origin: http://other.test", "-d", "action=retry_dead"];
    assert_eq!(curl(&scene.url, &forged).await.status, 403);
    assert_eq!(
        scene
            .db
            .count("outbox_parked_messages WHERE state = 'dead'")
            .await,
        1
    );
    assert_shows(
        &scene.page("parked=1&from=//other.test").await,
        &[r#"action="?%2F%2Fother.test="#],
    );
}

async fn held_keys_are_counted_as_in_the_status() {
    let scene = Scene::new(Engine::Sqlite).await;
    scene.add_dead(1..=300, "charge", "declined").await;
    let parts = "0 by the relay, 300 by parked messages";
    assert_shows(
        &scene.page("").await,
        &["<span>Held keys</span><b>300</b>", parts],
    );
    assert_shows(
        &on(&scene.db, "status").await.ok(),
        &[&format!("300: {parts}")],
    );
}

async fn a_role_that_may_not_read_the_inbox_gets_the_rest_of_a_page() {
    let scene = Scene::new(Engine::Postgres).await;
    scene.add_dead(1..=1, "charge", "declined").await;
    let (url, user) = (
        crate::privileges::login(&scene.db).await,
        crate::privileges::user_of(&scene.db),
    );
    let grant = format!(
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}; REVOKE SELECT ON processed_events, outbox_discards FROM {user}"
    );
    scene.db.execute(&grant).await;
    let monitor = Monitor::new(&Outbox::new(connect(&url, 2).await));
    let url = serve(|address| monitor.dashboard(Access::local(address))).await;

    assert_shows(
        &get(&format!("{url}/?q={}", id(1))).await.body,
        &["declined", "needs SELECT on processed_events"],
    );
    assert_shows(&get(&format!("{url}/?q=d1")).await.body, &["declined"]);
}

async fn a_dashboard_apart_from_the_relay_names_a_broker_that_is_down() {
    let (scene, rabbit) = (Scene::new(Engine::Sqlite).await, TestRabbit::new().await);
    let proxy = Proxy::to(rabbit.url()).await;
    let broker = Broker::connect(proxy.url()).await.unwrap();
    let _relay = Relay::builder(&scene.outbox, &broker)
        .start()
        .await
        .unwrap();
    let says = async |words: &str| scene.page("").await.contains(words);
    eventually("all is well", async || says("All is well").await).await;

    proxy.refuse();

    eventually("the banner", async || {
        says("reach the broker.</strong> Events go to RabbitMQ").await
    })
    .await;
    assert!(!says("All is well").await);
}
