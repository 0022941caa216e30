//! An open page while things change, in Chromium.

use outbox_core::Outbox;
use outbox_runtime::{Access, Monitor};
use outbox_tests::{Engine, Proxy, connect, eventually, tier_tests};
use serde_json::json;

use super::browser::Browser;
use super::http::{get, serve};
use super::scene::{Scene, assert_shows};

tier_tests!(release:
    a_page_updates_in_place_and_rows_stay_under_the_pointer,
    a_page_that_cannot_update_names_the_cause_and_is_dimmed
);

async fn a_page_updates_in_place_and_rows_stay_under_the_pointer() {
    let (scene, browser) = (Scene::new(Engine::Sqlite).await, Browser::start().await);
    scene
        .add_dead(1..=4, "move_stock", &"a long error ".repeat(150))
        .await;
    browser.open(&format!("{}?page=parked", scene.url)).await;
    let (row, other) = ("#parked [data-key='2']", "#parked [data-key='3']");
    browser.point_at(row).await;
    browser.evaluate(&format!(
        "(window.row = document.querySelector({row:?}), window.error = document.querySelector({other:?} + ' .reason'), \
         error.scrollTop = 30, error.closest('.row').querySelector('button').focus(), \
         getSelection().setBaseAndExtent(error.firstChild, 2, error.firstChild, 12))"
    )).await;
    let state = "[Math.round(row.getBoundingClientRect().top), error.scrollTop, getSelection().getRangeAt(0).toString(), \
                 document.activeElement.closest('.row')?.dataset.key]";
    let before = browser.evaluate(state).await;
    assert_eq!(
        before.as_array().unwrap()[1..],
        [json!(30), json!("long error"), json!("3")]
    );

    let change = "DELETE FROM outbox_parked_messages WHERE id < 3; UPDATE outbox_parked_messages SET attempts = 11";
    scene.db.execute(change).await;
    browser.wait_for(other, "11 attempts").await;
    assert_eq!(browser.evaluate(state).await, before);
    assert_eq!(browser.count(&format!("{row}.gone")).await, 1);
    assert_eq!(browser.count("#parked .row").await, 3);

    browser.point_at("#search").await;
    eventually("the row goes", async || browser.count(row).await == 0).await;

    // Banners and a section appear above the row.
    browser.open(&scene.url).await;
    browser.point_at(other).await;
    let top = format!("Math.round(document.querySelector({other:?}).getBoundingClientRect().top)");
    let before = browser.evaluate(&top).await;
    scene.write(9, "Order", "a", "{}").await;
    scene.add_dead(5..=5, "close", "no such item").await;
    browser.wait_for("#findings", "No relay is live").await;
    browser.wait_for("#dead", "no such item").await;
    assert_eq!(browser.evaluate(&top).await, before);
    assert_eq!(browser.complaints().await, json!([]));
}

async fn a_page_that_cannot_update_names_the_cause_and_is_dimmed() {
    let (scene, browser) = (Scene::new(Engine::Postgres).await, Browser::start().await);
    let database = Proxy::to(scene.db.url()).await;
    let monitor = Monitor::new(&Outbox::new(connect(database.url(), 2).await));
    let [old, new] = ["0123456789abcdef", "fedcba9876543210"]
        .map(|token| monitor.dashboard(Access::token(token).unwrap()));
    // One address, whose token can change as it does in a restart.
    let has_changed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let (first, second, is_new) = (
        serve(|_| old).await,
        serve(|_| new).await,
        has_changed.clone(),
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let forward = tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let server = if is_new.load(std::sync::atomic::Ordering::SeqCst) {
                &second
            } else {
                &first
            };
            let mut server = tokio::net::TcpStream::connect(&server["http://".len()..])
                .await
                .unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let front = Proxy::to(&format!("http://{address}")).await;
    let url = front
        .url()
        .replace("http://", "http://any:0123456789abcdef@");
    browser.open(&url).await;
    browser.wait_for("#findings", "All is well").await;
    let is_dimmed = async || {
        browser
            .evaluate("getComputedStyle(document.querySelector('main')).opacity < 1")
            .await
            == json!(true)
    };
    assert!(!is_dimmed().await);

    database.refuse();
    let (_, fresh) = tokio::join!(
        browser.wait_for("#cut-off", "The database cannot be read"),
        get(&url)
    );
    assert!(is_dimmed().await);
    assert_shows(
        &fresh.body,
        &[
            "The database cannot be read",
            "These figures are from",
            r#"id="charts" class="stale""#,
        ],
    );
    database.restore();
    eventually("it is current again", async || !is_dimmed().await).await;

    has_changed.store(true, std::sync::atomic::Ordering::SeqCst);
    front.cut();
    browser.wait_for("#cut-off", "The token has changed").await;
    assert!(is_dimmed().await);

    forward.abort();
    front.refuse();
    browser
        .wait_for("#cut-off", "The server does not answer")
        .await;
}
