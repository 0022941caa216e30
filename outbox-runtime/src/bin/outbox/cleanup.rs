//! `outbox cleanup`, and the flags that it shares with `outbox relay`.

use std::process::ExitCode;

use clap::Args;
use outbox_runtime::{Keep, Retention};

use crate::connect::DatabaseFlags;
use crate::output;

#[derive(Args)]
#[command(next_help_heading = "Retention")]
pub struct RetentionFlags {
    /// How long published events stay in the outbox: 7d, 36h, "90 days" or forever
    #[arg(long, default_value = "7d", value_name = "TIME")]
    keep_published: Keep,
    /// How long after publishing they are deleted from the archive
    #[arg(long, default_value = "90d", value_name = "TIME")]
    keep_archived: Keep,
    /// Deletes events where they would move to the archive
    #[arg(long)]
    no_archive: bool,
    /// Deletes each event as soon as it is published, whatever --keep-published says
    #[arg(long)]
    delete_on_publish: bool,
}

impl RetentionFlags {
    pub fn build(&self) -> Retention {
        let retention = Retention::new()
            .keep_published(self.keep_published)
            .keep_archived(self.keep_archived);
        match (self.delete_on_publish, self.no_archive) {
            (true, _) => retention.delete_on_publish(),
            (_, true) => retention.no_archive(),
            _ => retention,
        }
    }
}

/// Archives and deletes old rows, once
///
/// Relays and consumers do this by themselves. It knows only the times given here, not theirs.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Prints the counts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    retention: RetentionFlags,
    /// How long every group's inbox rows stay
    #[arg(long, default_value = "14d", value_name = "TIME")]
    keep_inbox: Keep,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let admin = self.database.admin().await?;
        let events = admin.clean_events(self.retention.build()).await?;
        let (archived, deleted, inbox) = (
            events.archived,
            events.deleted,
            admin.clean_inbox(self.keep_inbox).await?,
        );
        match self.json {
            true => output::json(
                &serde_json::json!({"archived": archived, "deleted": deleted, "inbox": inbox}),
            )?,
            false => output::say(&format!(
                "Archived {archived} events, and deleted {deleted} events and {inbox} inbox rows."
            ))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
