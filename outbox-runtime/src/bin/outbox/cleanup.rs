//! `outbox cleanup`, and the flags that it shares with `outbox relay`.

use std::process::ExitCode;

use clap::Args;
use outbox_runtime::{Keep, Retention};

use crate::connect::DatabaseFlags;
use crate::output;

#[derive(Args)]
#[command(next_help_heading = "Retention")]
pub struct RetentionFlags {
    /// How long published events stay in the outbox: 7d, 36h, "90 days" or forever. With none of
    /// these flags, the policy that the database stores holds: at first 7d, and 90d in the archive
    #[arg(long, value_name = "TIME")]
    keep_published: Option<Keep>,
    /// How long after publishing they are deleted from the archive
    #[arg(long, value_name = "TIME")]
    keep_archived: Option<Keep>,
    /// Deletes events where they would move to the archive
    #[arg(long)]
    no_archive: bool,
    /// Deletes each event as soon as it is published, whatever --keep-published says
    #[arg(long)]
    delete_on_publish: bool,
}

impl RetentionFlags {
    /// The policy that the flags make of this one, if any is given.
    pub fn over(&self, base: Retention) -> Option<Retention> {
        let retention = self
            .keep_published
            .into_iter()
            .fold(base, Retention::keep_published);
        let retention = self
            .keep_archived
            .into_iter()
            .fold(retention, Retention::keep_archived);
        match (self.delete_on_publish, self.no_archive) {
            (true, _) => Some(retention.delete_on_publish()),
            (_, true) => Some(retention.no_archive()),
            _ => self
                .keep_published
                .or(self.keep_archived)
                .map(|_| retention),
        }
    }
}

/// Archives and deletes old rows, once
///
/// Relays and consumers do this by themselves. It follows the policy that the database stores,
/// and its flags change that for this one pass.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Prints the counts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    retention: RetentionFlags,
    /// How long every group's inbox rows stay [default: each group's own time]
    #[arg(long, value_name = "TIME")]
    keep_inbox: Option<Keep>,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let admin = self.database.admin().await?;
        let forever = Retention::new()
            .keep_published(Keep::FOREVER)
            .keep_archived(Keep::FOREVER);
        let events = match self
            .retention
            .over(admin.retention().await?.unwrap_or(forever))
        {
            Some(named) => admin.clean_events(named).await?,
            None => admin.clean_events_as_stored().await?,
        };
        let inbox = match self.keep_inbox {
            Some(named) => admin.clean_inbox(named).await?,
            None => admin.clean_inbox_as_stored().await?,
        };
        let (archived, deleted) = (events.archived, events.deleted);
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
