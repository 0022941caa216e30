//! `outbox cleanup`, and the flags that it shares with `outbox relay`.

use clap::Args;
use outbox_runtime::{Keep, RelayBuilder, Retention};

use crate::connect::DatabaseFlags;
use crate::optional::Builder;
use crate::output;

#[derive(Args)]
#[command(next_help_heading = "Retention")]
pub struct RetentionFlags {
    /// How long published events stay in the outbox: 7d, 36h, "90 days" or forever. A time that
    /// no flag names stays as the database stores it: at first 7d, and 90d in the archive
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
    /// Names them for a relay, if any is given.
    pub fn name(&self, relay: RelayBuilder) -> RelayBuilder {
        let published = self.delete_on_publish.then_some(Keep::days(0));
        let archive = !self.delete_on_publish && !self.no_archive;
        relay.when(self.is_given(), |relay| {
            relay.retention_flags(
                published.or(self.keep_published),
                self.keep_archived,
                archive,
            )
        })
    }

    /// The policy that the flags make of this one.
    fn over(&self, base: Retention) -> Retention {
        base.with(self.keep_published, Retention::keep_published)
            .with(self.keep_archived, Retention::keep_archived)
            .when(self.no_archive, Retention::no_archive)
            .when(self.delete_on_publish, Retention::delete_on_publish)
    }

    fn is_given(&self) -> bool {
        let time = self.keep_published.or(self.keep_archived);
        time.is_some() || self.no_archive || self.delete_on_publish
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
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.database.admin().await?;
        let forever = Retention::new()
            .keep_published(Keep::FOREVER)
            .keep_archived(Keep::FOREVER);
        let stored = admin.retention().await?.unwrap_or(forever);
        let events = match self.retention.is_given() {
            true => admin.clean_events(self.retention.over(stored)).await?,
            false => admin.clean_events_as_stored().await?,
        };
        let inbox = match self.keep_inbox {
            Some(named) => admin.clean_inbox(named).await?,
            None => admin.clean_inbox_as_stored().await?,
        };
        let (archived, deleted) = (events.archived, events.deleted);
        match self.json {
            true => output::json(
                &serde_json::json!({"archived": archived, "deleted": deleted, "inbox": inbox}),
            ),
            false => output::say(&format!(
                "Archived {archived} events, and deleted {deleted} events and {inbox} inbox rows."
            )),
        }
    }
}
