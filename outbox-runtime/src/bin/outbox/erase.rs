//! `outbox erase`.

use clap::Args;
use outbox_runtime::Erasure;

use crate::connect::DatabaseFlags;
use crate::output::{self, Consent};

const UNREACHED: &str = "It cannot reach your own tables, brokers, exports, backups or other databases. \
    Run it on each consumer's database too.";

/// Removes one key's payloads and headers from every table of the outbox, for good
///
/// It first says what it will remove, what has not been delivered yet, and what it cannot reach. Then it asks.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// The aggregate, such as Customer
    #[arg(long, value_name = "NAME")]
    aggregate_type: String,
    /// Its id, as `outbox events` shows it
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    aggregate_id: String,
    #[command(flatten)]
    consent: Consent,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<()> {
        let (admin, name, id) = (
            self.database.admin().await?,
            &self.aggregate_type,
            &self.aggregate_id,
        );
        let found = admin.preview_erase(name, id).await?;
        if found == Erasure::default() {
            output::say(&format!(
                "This database has no payload of the aggregate {name:?} with the id {id:?}. Both must match exactly."
            ))?;
        } else {
            output::say(&format!("This removes, of {name} {id}:"))?;
            describe(&found)?;
        }
        output::say(UNREACHED)?;
        self.consent.ask_at_terminal("Erase it for good?")?;
        match admin.erase(name, id).await? == Erasure::default() {
            true => output::say("No payload was erased."),
            false => output::say("It is erased."),
        }
    }
}

fn describe(found: &Erasure) -> anyhow::Result<()> {
    let waiting = "not delivered yet";
    let kinds = [
        (found.published, "published events", ""),
        (
            found.history,
            "events of its history",
            "the aggregate can no longer be loaded",
        ),
        (found.discarded, "discarded events", ""),
        (found.pending, "pending events", waiting),
        (found.scheduled, "scheduled events", waiting),
        (found.parked, "parked messages", waiting),
        (found.kept, "copies for absent handlers", waiting),
    ];
    let present = kinds.into_iter().filter(|(count, ..)| *count > 0);
    output::table(present.map(|(count, kind, note)| [kind.into(), count.to_string(), note.into()]))
}
