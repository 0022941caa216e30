//! Talking to the operator: tables, JSON and confirmations.

use std::io::{IsTerminal, Write, stdin, stdout};

use anyhow::bail;
use chrono::{DateTime, SecondsFormat, Utc};
use clap::Args;
use comfy_table::{Table, presets};
use outbox_runtime::text::printable;
use serde::Serialize;

/// Control characters are escaped, since the text may quote an event.
pub fn say(line: &str) -> anyhow::Result<()> {
    Ok(writeln!(stdout(), "{}", printable(line))?)
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(stdout(), "{}", json_text(value)?)?)
}

pub fn json_text(value: &impl Serialize) -> anyhow::Result<String> {
    // Escapes keep the value, and keep it from driving a terminal.
    let mut line = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => line += &format!("\\u{:04x}", u32::from(c)),
            _ => line.push(c),
        }
    }
    Ok(line)
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    Ok(writeln!(stdout(), "{}", table.trim_fmt())?)
}

pub fn titled<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    table([titles.map(String::from)].into_iter().chain(rows))
}

pub fn time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The start of a payload.
pub fn glimpse(payload: &[u8], bytes: usize) -> String {
    let more = if payload.len() > bytes { "…" } else { "" };
    format!(
        "{}{more}",
        String::from_utf8_lossy(&payload[..payload.len().min(bytes)])
    )
}

#[derive(Args)]
pub struct Consent {
    /// Does not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// As `ask`, but an answer from a pipe does not count.
    pub fn ask_at_terminal(&self, question: &str) -> anyhow::Result<()> {
        if !self.yes && !stdin().is_terminal() {
            bail!("nothing was changed: a script confirms with --yes");
        }
        self.ask(question)
    }

    pub fn ask(&self, question: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(std::io::stderr(), "{} [y/N] ", printable(question))?;
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ if stdin().is_terminal() => bail!("nothing was changed"),
            _ => bail!("nothing was changed: a script confirms with --yes"),
        }
    }
}
