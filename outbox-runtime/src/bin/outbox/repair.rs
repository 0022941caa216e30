//! `outbox retry` and `outbox discard`.

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Args};
use outbox_runtime::text::printable;
use outbox_runtime::{Admin, HeldFilter, HeldKey, ParkedFilter, ParkedMessage};
use serde_json::json;
use uuid::Uuid;

use crate::connect::DatabaseFlags;
use crate::optional::Builder;
use crate::output::{self, Consent};

const MAY_HAVE_ARRIVED: &str = "Some groups may have applied it, and a discard does not undo that.";

/// Says which handlers a discard in a group comes too late for.
pub fn applied_by(handlers: &[String]) -> String {
    match handlers {
        [] => "No handler has committed it.".into(),
        _ => format!(
            "It was already applied by {}, and a discard does not undo that.",
            handlers.join(", ")
        ),
    }
}

/// Tries a held event or a parked message now. A dead message gets a new set of attempts
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Retry {
    /// The event, as `outbox held` lists it
    #[arg(group = "what")]
    event_id: Option<Uuid>,
    /// Retries every dead message
    #[arg(long, group = "what")]
    all_dead: bool,
    #[command(flatten)]
    place: Place,
}

/// Gives up on a held event or a parked message for good, and lets its key go on
///
/// It asks first, and says what may have happened already. The event and the reason are kept in the table outbox_discards.
#[derive(Args)]
pub struct Discard {
    /// The event, as `outbox held` lists it
    event_id: Uuid,
    /// Why, for whoever finds the record
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
struct Place {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Only in this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Prints the count as JSON
    #[arg(long)]
    json: bool,
}

enum Stuck {
    Held(HeldKey),
    Parked(ParkedMessage),
}

impl Place {
    fn parked(&self) -> ParkedFilter {
        ParkedFilter::new().with(&self.group, ParkedFilter::group)
    }

    async fn find(&self, admin: &Admin, event_id: Uuid) -> anyhow::Result<Vec<Stuck>> {
        let parked = admin.parked(&self.parked().event_id(event_id)).await?;
        let mut found: Vec<_> = parked.messages.into_iter().map(Stuck::Parked).collect();
        if self.group.is_none() {
            let held = admin.held(&HeldFilter::new().event_id(event_id)).await?;
            found.extend(held.keys.into_iter().map(Stuck::Held));
        }
        ensure!(
            !found.is_empty(),
            "event {event_id} is neither held nor parked here: `outbox held` lists what is"
        );
        Ok(found)
    }
}

impl Retry {
    pub async fn run(self) -> anyhow::Result<()> {
        let (admin, mut count) = (self.place.database.admin().await?, 0);
        if let Some(event_id) = self.event_id {
            for stuck in self.place.find(&admin, event_id).await? {
                count += u64::from(match stuck {
                    Stuck::Held(_) => admin.retry_held(event_id).await?,
                    Stuck::Parked(message) => admin.retry_parked(message.id).await?,
                });
            }
        } else {
            count = admin.retry_dead(&self.place.parked()).await?;
        }
        match self.place.json {
            true => output::json(&json!({"retried": count})),
            false => output::say(&format!("retried: {count}")),
        }
    }
}

impl Discard {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.place.database.admin().await?;
        let discarded = match &self.place.find(&admin, self.event_id).await?[..] {
            [Stuck::Held(key)] => {
                let HeldKey {
                    event_type,
                    aggregate_type,
                    aggregate_id,
                    ..
                } = key;
                self.consent.ask(&format!(
                    "{MAY_HAVE_ARRIVED} Stop sending {event_type} of {aggregate_type} {aggregate_id} for good?"
                ))?;
                let discarded = admin.discard_held(self.event_id, &self.reason).await?;
                let report = json!({"discarded": 1, "may_have_arrived": true});
                discarded.then(|| (report, MAY_HAVE_ARRIVED.to_owned()))
            }
            [Stuck::Parked(message)] => {
                let ParkedMessage {
                    event_type,
                    aggregate_type,
                    aggregate_id,
                    group,
                    ..
                } = message;
                let applied = applied_by(&admin.applied_by(message).await?);
                self.consent.ask(&format!(
                    "{applied} Give up on {event_type} of {aggregate_type} {aggregate_id} in group {group} for good?"
                ))?;
                let discarded = admin.discard_parked(message.id, &self.reason).await?;
                // A retry can have run while the question was open.
                let handlers = admin.applied_by(message).await?;
                let report = json!({"discarded": 1, "applied_by": handlers});
                discarded.then(|| (report, applied_by(&handlers)))
            }
            _ => bail!("the event is stuck in several places: choose one with --group"),
        };
        let (report, note) =
            discarded.context("the event went on in the meantime, so nothing was discarded")?;
        if self.place.json {
            output::json(&report)?;
        } else {
            output::say("discarded: 1")?;
            tracing::info!("{}", printable(&note));
        }
        Ok(())
    }
}
