//! `outbox move-in`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use outbox_core::{MappedRow, Mapping, MovePreview, Moved};

use crate::migrate::Target;
use crate::output::{self, Consent, say};

/// Moves a hand-made outbox table of any shape to ours, while its writers go on
///
/// It migrates, copies the unsent rows, and has a trigger copy each new one. Stop the old poller
/// first. It is safe to run again. docs/adoption.md describes the mapping.
#[derive(Args)]
pub struct Flags {
    /// The TOML file that says how the table's rows become events
    #[arg(value_name = "MAPPING")]
    mapping: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Checks the mapping and shows what the first rows would become, and changes nothing
    #[arg(long)]
    dry_run: bool,
    /// Removes the trigger and renames the old table, once its writers are gone
    #[arg(long, conflicts_with = "dry_run")]
    finish: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let mapping = self.read()?;
        let (migrations, table) = (self.target.migrations(), mapping.table());
        let outbox = self.target.database.open().await?;
        if self.dry_run {
            return show(&migrations.preview_move(&outbox, &mapping).await?);
        }
        if self.finish {
            let question = format!(
                "Any program that still writes to the hand-made {table:?} will fail. Finish?"
            );
            self.consent.ask(&question)?;
            let name = migrations.finish_move(&outbox, &mapping).await?;
            return say(&format!(
                "The move is finished. The old table is now {name:?}: drop it when you like."
            ));
        }
        match migrations.move_in(&outbox, &mapping).await? {
            Moved::Started { copied, held, .. } => {
                say(&format!(
                    "Unsent rows copied from {table:?}: {copied}. Its writers' new rows follow as they are inserted."
                ))?;
                if held > 0 {
                    say(&format!(
                        "{held} of them cannot be sent. Once a relay runs, `outbox held` says why."
                    ))?;
                }
                Ok(())
            }
            Moved::Remapped => say(&format!("New rows of {table:?} now follow this mapping.")),
            _ => say(&format!("{table:?} is moving or has moved already.")),
        }
    }

    fn read(&self) -> anyhow::Result<Mapping> {
        let path = self.mapping.display();
        let text = std::fs::read_to_string(&self.mapping)
            .with_context(|| format!("cannot read the mapping {path}"))?;
        toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            let cause = error.message();
            anyhow::anyhow!("the mapping {path} is not valid at line {line}: {cause}")
        })
    }
}

fn show(
    MovePreview {
        unsent, held, rows, ..
    }: &MovePreview,
) -> anyhow::Result<()> {
    say(&match (unsent, rows.len()) {
        (0, 0) => "The mapping fits, and the table is empty.".into(),
        (0, _) => {
            "No row is unsent, so none would be copied. New rows like these would become:".into()
        }
        _ => format!(
            "Unsent rows to copy: {unsent}, of which {held} would be held. The first would become:"
        ),
    })?;
    if !rows.is_empty() {
        let titles = ["EVENT ID", "KEY", "TYPE", "TOPIC", "TIME", "PAYLOAD"];
        output::titled(titles, rows.iter().map(cells))?;
    }
    say("Nothing was changed.")
}

fn cells(row: &MappedRow) -> [String; 6] {
    let held = row.held.as_ref().map(|reason| format!("(held: {reason})"));
    [
        row.event_id
            .map_or("(a new one)".into(), |id| id.to_string()),
        format!("{} {}", row.aggregate_type, row.aggregate_id),
        row.event_type.clone(),
        row.topic.clone(),
        output::time(row.created_at),
        held.unwrap_or_else(|| output::glimpse(row.payload.as_bytes(), 60)),
    ]
}
