//! The dashboard in Chromium.

use outbox_runtime::{Access, Broker, Consumer, Monitor, Relay};
use outbox_tests::{Backlog, Engine, tier_tests};
use serde_json::json;

use super::browser::{Browser, OTHER_SITE};
use super::http::serve;
use crate::consuming::handlers::{self, Act, Script};
use crate::operating::migrated;

tier_tests!(release: an_operator_sees_trouble_and_mends_it);

const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn an_operator_sees_trouble_and_mends_it() {
    let (db, outbox) = migrated(Engine::Sqlite, "orders").await;
    handlers::create_effects(&db).await;
    let (broker, script) = (Broker::connect("local:").await.unwrap(), Script::default());
    let group = Consumer::builder("stock", &outbox, &broker)
        .handlers(handlers::usual())
        .max_attempts(1);
    let consumer = group.state(script.clone()).start().await.unwrap();
    let relay = Relay::builder(&outbox, &broker)
        .allow_unrouted("stock.#")
        .start()
        .await
        .unwrap();
    let monitor = Monitor::new(&outbox).relay(&relay).consumer(&consumer);
    let url = serve(|address| {
        axum::Router::new().nest("/outbox", monitor.dashboard(Access::local(address)))
    })
    .await
        + "/outbox";

    let browser = Browser::start().await;
    browser.open(&url).await;
    browser.wait_for("#findings", "All is well").await;
    browser.wait_for("#relays", "32 of 32").await;
    browser.check_layout("empty").await;

    // The page shows it with no reload.
    script.set("k11", Act::Fail(format!("no shelf {MARKUP}")));
    Backlog::new(2, 2).insert(&db).await;
    db.execute(&format!(
        "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ('Invoice', '<b>&7', 'InvoiceSent', '{{\"to\":\"{MARKUP}\"}}')"
    ))
    .await;
    assert!(
        browser
            .wait_for("#held", "no queue takes its topic")
            .await
            .contains("Invoice <b>&7")
    );
    browser.wait_for("#parked", MARKUP).await;
    assert_eq!(
        browser
            .evaluate("document.querySelectorAll('#charts svg').length")
            .await,
        3
    );
    browser.check_layout("trouble").await;

    browser.click("#held a.key").await;
    browser.wait_for("#history", MARKUP).await;
    browser.check_layout("history").await;

    browser.open(&url).await;
    script.clear("k11");
    browser.click("#parked button").await;
    browser.wait_for("#parked", "None.").await;
    assert_eq!(db.count("effects").await, 4);

    browser.click("#held a.bad").await;
    browser.wait_for("#discard", MARKUP).await;
    browser.check_layout("discard").await;
    assert_eq!(db.count("outbox_discards").await, 0);
    browser.type_into("[name=reason]", "a test invoice").await;
    browser.click("#discard button").await;
    browser.wait_for("#findings", "All is well").await;
    assert_eq!(
        db.count("outbox_discards WHERE reason = 'a test invoice'")
            .await,
        1
    );
    assert_eq!(browser.complaints().await, json!([]));

    browser.open(&url.replace("127.0.0.1", OTHER_SITE)).await;
    browser.wait_for("body", "answers only as localhost").await;
}
