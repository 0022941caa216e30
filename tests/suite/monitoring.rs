//! Metrics, alerts, health, traces and the dashboard.

mod access;
mod browser;
mod dashboard;
pub mod http;
mod live;
pub(crate) mod metrics;
mod pages;
mod scene;
mod traces;

use std::process::Command;

use outbox_tests::Process;

/// Starts the program on a free port of loopback, and gives its URL.
pub async fn listening(mut command: Command) -> (Process, String) {
    let mut process = Process::spawn(command.env("OUTBOX_LISTEN", "127.0.0.1:0"));
    let line = process.wait_for_line("listening on http://").await;
    let port = line.trim().rsplit(':').next().unwrap();
    (process, format!("http://127.0.0.1:{port}"))
}
