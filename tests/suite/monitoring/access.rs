//! Who gets to see payloads, and who gets to change something.

use outbox_runtime::{Access, Monitor};
use outbox_tests::{Engine, tier_tests};

use super::http::{curl, get, serve};
use super::listening;
use crate::operating::{migrated, on, outbox};

tier_tests!(brokers:
    beyond_loopback_only_metrics_and_health_are_open,
    other_sites_and_rebound_names_are_refused
);

const TOKEN: &str = "0123456789abcdef";

async fn beyond_loopback_only_metrics_and_health_are_open() {
    let (db, service) = migrated(Engine::Sqlite, "orders").await;
    let public = "192.0.2.1:9464".parse().unwrap();
    let url = serve(|_| Monitor::new(&service).dashboard(Access::local(public))).await;
    assert_eq!(get(&url).await.status, 403);

    on(&db, "dashboard --listen 127.0.0.1:0 --token short")
        .await
        .fails_with("16 characters");
    let (_server, url) = listening(outbox(db.url(), &format!("dashboard --token {TOKEN}"))).await;
    let (login, bearer) = (
        format!("any:{TOKEN}"),
        format!("Authorization: Bearer {TOKEN}"),
    );
    for (path, arguments, status) in [
        ("/metrics", &[][..], 200),
        ("/healthz", &[], 200),
        ("/", &[], 401),
        ("/?aggregate_type=Order&aggregate_id=a", &[], 401),
        ("/", &["-d", "action=retry&parked=1"], 401),
        ("/", &["-u", "any:0123456789abcde"], 401),
        ("/", &["-u", &login], 200),
        ("/", &["-H", &bearer], 200),
        ("/?after=x", &["-H", &bearer], 400),
    ] {
        assert_eq!(
            curl(&format!("{url}{path}"), arguments).await.status,
            status,
            "{path} {arguments:?}"
        );
    }
}

async fn other_sites_and_rebound_names_are_refused() {
    let (_db, outbox) = migrated(Engine::Sqlite, "orders").await;
    let url = serve(|address| Monitor::new(&outbox).dashboard(Access::local(address))).await;
    for (header, reading, changing) in [
        (&*format!("Origin: {url}"), 200, 303),
        ("Origin: http://other.test", 200, 403),
        ("Origin: null", 200, 403),
        ("Sec-Fetch-Site: same-site", 200, 403),
        ("Host: other.test", 403, 403),
        ("X-Forwarded-For: 192.0.2.1", 403, 403),
    ] {
        let (read, changed) = (
            curl(&url, &["-H", header]).await,
            curl(&url, &["-H", header, "-d", "action=retry&parked=1"]).await,
        );
        assert_eq!(
            (read.status, changed.status),
            (reading, changing),
            "{header}"
        );
        assert!(read.headers["content-security-policy"].contains("default-src 'none'"));
    }
}
