//! An operator's work with the dashboard, in Chromium.

use std::time::Duration;

use outbox_tests::{Engine, eventually_equals, tier_tests};
use serde_json::json;

use super::browser::{Browser, OTHER_SITE};
use super::scene::{MARKUP, Scene, assert_shows, id};
use crate::consuming::handlers::{Act, StockMoved};

tier_tests!(release [Postgres, Mysql, Sqlite]: an_operator_follows_an_event_and_mends_it);
tier_tests!(release: many_dead_messages_are_filtered_paged_and_retried_together);

async fn an_operator_follows_an_event_and_mends_it(engine: Engine) {
    let (scene, browser) = (Scene::new(engine).await, Browser::start().await);
    let _running = scene.start().await;
    browser.open(&scene.url).await;
    browser.wait_for("#findings", "All is well").await;
    browser.wait_for("#relays", "32 of 32").await;
    browser.check_layout("empty").await;

    // The page shows it with no reload.
    scene
        .script
        .set("421", Act::Fail(format!("no shelf {MARKUP}")));
    scene.write(1, "Order", "42", r#"{"n":1}"#).await;
    scene.write(2, "Order", "42", r#"{"n":2}"#).await;
    scene
        .write(3, "Invoice", "<b>&7", &format!(r#"{{"to":"{MARKUP}"}}"#))
        .await;
    let held = browser.wait_for("#held", "no queue takes its topic").await;
    assert_shows(&held, &["Invoice <b>&7"]);
    browser.wait_for("#dead", MARKUP).await;
    assert_eq!(browser.count("#charts svg").await, 3);
    browser.check_layout("trouble").await;

    browser.search("42 ").await;
    let history = browser.wait_for("#history", "waiting").await;
    assert_shows(&history, &["Order 42", "dead", MARKUP]);
    assert!(!history.contains("published"), "{history}");
    browser.check_layout("history").await;

    browser.search(&id(1).to_string()).await;
    assert_shows(
        &browser.wait_for("#event", "Published").await,
        &[r#"{"n":1}"#, "tenant", MARKUP, "Written"],
    );
    assert_shows(
        &browser.wait_for("#fate", "dead").await,
        &["move_stock", "no shelf"],
    );
    browser.check_layout("dead-event").await;
    scene.script.clear("421");
    browser.press("#fate", "Retry").await;
    browser
        .wait_for("#done", "due for another attempt now")
        .await;
    browser
        .wait_for("#fate .good ~ span:not(:empty)", "At 20")
        .await;
    browser.wait_for("#follow-ups", "StockMoved").await;
    browser.press("#follow-ups", "StockMoved").await;
    browser
        .wait_for("#tree li li [aria-current]", "StockMoved")
        .await;
    browser.check_layout("event").await;
    browser
        .press("#event [data-key=Cause]", &id(1).to_string())
        .await;
    browser
        .wait_for("#tree > ul > li > [aria-current]", "Order 42")
        .await;

    browser.press("header", "Held").await;
    browser.press("#held", "Retry").await;
    browser
        .wait_for("#done", "due for another attempt now")
        .await;
    browser.press("#held", "Invoice <b>&7").await;
    assert_shows(
        &browser.wait_for("#history", "held").await,
        &["no queue takes its topic", MARKUP],
    );
    browser.press("#history", "Discard…").await;
    browser.wait_for("#discard", MARKUP).await;
    browser.check_layout("discard").await;
    assert_eq!(scene.db.count("outbox_discards").await, 0);
    browser
        .type_into("[name=reason]", "a test <i>invoice")
        .await;
    browser.press("#discard", "Discard for good").await;
    assert_shows(
        &browser.wait_for("#history", "discarded").await,
        &["a test <i>invoice"],
    );
    browser.press("header", "Discards").await;
    browser.wait_for("#discards", "a test <i>invoice").await;
    browser.check_layout("discards").await;

    let mut uow = scene.outbox.begin().await.unwrap();
    let later = uow.schedule(
        "recount",
        StockMoved {
            name: "mugs".into(),
        },
        Duration::from_secs(9000),
    );
    later.await.unwrap();
    uow.commit().await.unwrap();
    browser.press("header", "Scheduled").await;
    assert_shows(
        &browser.wait_for("#scheduled", "recount").await,
        &["in 2 h"],
    );
    browser.press("#scheduled", "StockMoved").await;
    browser.wait_for("#payload", "mugs").await;

    let admin = outbox_runtime::Admin::new(&scene.outbox);
    outbox_tests::eventually("an audit has run", async || {
        admin.audit("stock").run(|_| {}).await.is_ok()
    })
    .await;
    browser.press("header", "Groups").await;
    let group = browser.wait_for(".group", "0 missing").await;
    assert_shows(
        &group,
        &[
            "stock",
            "1 instance",
            "move_stock",
            "Changed of Order",
            "the only one",
        ],
    );
    assert_shows(
        &browser.wait_for("#retention", "archive after").await,
        &["Inbox of stock"],
    );
    browser.check_layout("groups").await;

    browser.press("header", "Overview").await;
    browser.wait_for("#findings", "All is well").await;
    assert_eq!(scene.db.count("effects").await, 2);
    assert_eq!(browser.complaints().await, json!([]));

    browser.open(&format!("{}?event=42", scene.url)).await;
    browser.wait_for("#cause", "must be an event id").await;
    browser.check_layout("failure").await;
    browser
        .open(&scene.url.replace("127.0.0.1", OTHER_SITE))
        .await;
    browser.wait_for("body", "answers only as localhost").await;
}

async fn many_dead_messages_are_filtered_paged_and_retried_together() {
    let (scene, browser) = (Scene::new(Engine::Sqlite).await, Browser::start().await);
    scene
        .add_dead(
            1..=275,
            "move_stock",
            "the warehouse & its <api> timed out ",
        )
        .await;
    scene.add_dead(276..=300, "close", "no such item").await;
    browser.open(&scene.url).await;
    assert_shows(
        &browser.wait_for("#dead", "275 messages").await,
        &["25 messages"],
    );

    // A full last page has no link to an empty one.
    browser.press("#dead", "25 messages").await;
    assert_eq!(
        (
            browser.count("#parked .row").await,
            browser.count(".pager a").await
        ),
        (25, 0)
    );

    browser.press("#filters", "Clear").await;
    browser.type_into("[name=handler]", " move_stock ").await;
    browser.press("#filters", "Filter").await;
    for (link, first) in [
        ("Next", "d26"),
        ("Next", "d51"),
        ("Next", "d76"),
        ("Previous", "d51"),
    ] {
        browser.press(".pager", link).await;
        browser.wait_for("#parked .key", first).await;
    }
    browser.check_layout("parked").await;

    // Each action leads back to this page.
    browser.press("#parked", "Discard…").await;
    browser.type_into("[name=reason]", "a double").await;
    browser.press("#discard", "Discard for good").await;
    browser.wait_for("#parked .key", "d52").await;
    browser.press("#parked", "Retry").await;
    browser
        .wait_for("#done", "no consumer of the group is running")
        .await;
    browser.wait_for("#parked .key", "d53").await;
    browser.press("#parked", "Changed").await;
    browser.wait_for("#payload", r#"{"n":1}"#).await;

    browser.open(&scene.url).await;
    browser.press("#dead", "Retry all").await;
    browser.wait_for("#done", "273 messages are due").await;
    browser
        .wait_for("#findings .bad ~ .bad", "No consumer of stock is running")
        .await;
    let dead = "outbox_parked_messages WHERE state = 'dead'";
    assert_eq!(scene.db.count(dead).await, 25);

    let _running = scene.start().await;
    browser.press("#dead", "25 messages").await;
    browser.press("#tools", "Retry all that match").await;
    browser
        .wait_for("#done", "25 messages are due for another attempt now")
        .await;
    eventually_equals("the effects", 299, async || scene.db.count("effects").await).await;
    assert_eq!(browser.complaints().await, json!([]));
}
