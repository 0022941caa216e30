//! HTTP requests to the servers that these tests start, through curl.

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::process::Command;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// By names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub async fn get(url: &str) -> Answer {
    curl(url, &[]).await
}

pub async fn curl(url: &str, arguments: &[&str]) -> Answer {
    let output = Command::new("curl")
        .args([
            "-q",
            "-sSig",
            "--noproxy",
            "*",
            "--max-time",
            "120",
            "-H",
            "Expect:",
        ])
        .args(arguments)
        .arg(url)
        .kill_on_drop(true)
        .output()
        .await
        .expect("curl starts");
    assert!(
        output.status.success(),
        "{url}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8_lossy(&output.stdout);
    let (head, body) = text.split_once("\r\n\r\n").expect("an HTTP answer");
    let headers = head.lines().filter_map(|line| line.split_once(':'));
    Answer {
        status: head[9..12].parse().expect("a status"),
        headers: headers
            .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
            .collect(),
        body: body.to_owned(),
    }
}

/// Serves a router on a free port of loopback until the test ends, and gives its URL.
pub async fn serve(router: impl FnOnce(std::net::SocketAddr) -> axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router(address)).into_future());
    format!("http://{address}")
}
