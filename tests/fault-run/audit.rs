//! `outbox audit`, run as an operator would.

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::process::Command;

use crate::consumer::GROUP;
use crate::stage::Stage;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub events: Vec<Event>,
    pub unchecked: u64,
    pub delivered: u64,
}

#[derive(Debug, Deserialize)]
pub struct Event {
    pub id: i64,
}

pub async fn audit(stage: &Stage, flags: &[&str]) -> anyhow::Result<Report> {
    let output = Command::new(std::env::current_exe()?.with_file_name("outbox"))
        .args([
            "audit",
            GROUP,
            "--json",
            "--database-url",
            &stage.consumers_url,
        ])
        .args(["--producer-url", &stage.writers_url])
        .args(flags)
        .env_clear()
        .kill_on_drop(true)
        .output()
        .await?;
    let said = || String::from_utf8_lossy(&output.stderr).into_owned();
    let report: Report = serde_json::from_slice(&output.stdout).with_context(said)?;
    let code = i32::from(!report.events.is_empty());
    ensure!(
        output.status.code() == Some(code),
        "the audit ended with {}",
        output.status
    );
    Ok(report)
}
