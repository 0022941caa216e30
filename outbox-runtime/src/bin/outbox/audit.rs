//! `outbox audit`.

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use chrono::{DateTime, Utc};
use clap::Args;
use outbox_runtime::{Admin, Audit, AuditReport, MissingEvent, Monitor};

use crate::connect::DatabaseFlags;
use crate::events::parse_time;
use crate::optional::Builder;
use crate::output;
use crate::serve::{Server, TokenFlag};
use crate::signals::stop_signal;

/// Lists the events that a group should have applied and has not, and exits 1 if there are any
///
/// It compares the producer's table with the group's inbox, and needs no broker. Run it on the
/// group's database. A repeated audit reads only what is new.
#[derive(Args)]
pub struct Flags {
    /// The group's name
    group: String,
    #[command(flatten)]
    database: DatabaseFlags,
    /// The producer's database, which is only read [default: the group's]
    #[arg(long, hide_env_values = true, value_name = "URL")]
    producer_url: Option<String>,
    /// The PostgreSQL schema of the producer's outbox tables
    #[arg(long, requires = "producer_url", value_name = "NAME")]
    producer_schema: Option<String>,
    /// Hands the missing events to the group. A key whose later events were applied is left
    #[arg(long)]
    deliver: bool,
    /// Delivers those keys' events too, which gives up their order
    #[arg(long, requires = "deliver")]
    out_of_order: bool,
    /// Reaches back before a handler existed: 2026-03-01, "2026-03-01 14:00:00" (UTC), RFC 3339, or a time ago such as 2h
    #[arg(long, value_parser = parse_time, conflicts_with = "every", value_name = "TIME")]
    since: Option<DateTime<Utc>>,
    /// Keeps checking at this interval, until SIGTERM or Ctrl-C [default with --listen: 30s]
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    every: Option<Duration>,
    /// Serves /metrics, /healthz and the dashboard, such as on 127.0.0.1:9464
    #[arg(long, conflicts_with = "since", value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    token: TokenFlag,
    /// Prints one JSON object for each run
    #[arg(long)]
    json: bool,
}

impl Flags {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let outbox = self.database.open().await?;
        let mut audit = Admin::new(&outbox).audit(self.group.trim());
        if let Some(url) = &self.producer_url {
            anyhow::ensure!(
                !url.trim().is_empty(),
                "--producer-url is empty: name a database, or leave the flag out"
            );
            let producer = self.database.other(url, self.producer_schema.as_deref());
            audit = audit.producer(&producer.open().await.context("the producer's database")?);
        }
        let audit = audit
            .with(self.since, Audit::since)
            .when(self.deliver, Audit::deliver)
            .when(self.out_of_order, Audit::deliver_out_of_order);
        let serving = self.listen.as_ref().map(|_| Duration::from_secs(30));
        match self.every.or(serving) {
            Some(every) => self.watch(&audit, every, &Monitor::new(&outbox)).await,
            None => self.once(&audit).await,
        }
    }

    /// The list is printed as it is read, since it can be long.
    async fn once(&self, audit: &Audit) -> anyhow::Result<ExitCode> {
        let (mut listed, mut written) = (false, Ok(()));
        let list = |event: &MissingEvent| {
            if written.is_ok() {
                written = self.list(event, !std::mem::replace(&mut listed, true));
            }
        };
        let report = audit.run(list).await?;
        written?;
        if self.json {
            let start = if listed { "" } else { r#"{"events":["# };
            let counts = serde_json::to_string(&report)?;
            writeln!(stdout(), "{start}],{}", &counts[1..])?;
        } else {
            self.summary(&report)
                .iter()
                .try_for_each(|line| output::say(line))?;
        }
        Ok(if report.missing > 0 {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }

    fn list(&self, event: &MissingEvent, is_first: bool) -> anyhow::Result<()> {
        if self.json {
            let before = if is_first { r#"{"events":["# } else { "," };
            return Ok(write!(stdout(), "{before}{}", output::json_text(event)?)?);
        }
        if is_first {
            output::say(&format!("{:38}{:22}TYPE AND KEY", "EVENT ID", "PUBLISHED"))?;
        }
        let MissingEvent {
            event_id,
            event_type,
            aggregate_type,
            aggregate_id,
            ..
        } = event;
        let time = output::time(event.published_at);
        output::say(&format!(
            "{event_id}  {time}  {event_type} of {aggregate_type} {aggregate_id}"
        ))
    }

    fn summary(&self, report: &AuditReport) -> Vec<String> {
        let AuditReport {
            checked,
            missing,
            unchecked,
            too_old,
            delivered,
            ..
        } = *report;
        let mut lines = vec![format!(
            "{checked} checked, {missing} missing, {unchecked} unchecked."
        )];
        if self.deliver {
            lines.push(format!(
                "Handed {delivered} to the group, as parked messages."
            ));
        }
        lines.extend((missing > 0).then(|| match (self.deliver, self.out_of_order) {
            (false, _) => "Add --deliver to hand the missing events to the group.".into(),
            (_, false) => "Later events of their keys were applied already, or the producer has deleted one. --out-of-order delivers the rest anyway.".into(),
            _ => "The producer has deleted the events that are left.".into(),
        }));
        lines.extend((unchecked > too_old).then(|| format!(
            "{} may still be on their way: they can be judged once a consumer has caught up with them.",
            unchecked - too_old
        )));
        lines.extend(
            (too_old > 0).then(|| format!("{too_old} are older than the inbox can vouch for.")),
        );
        lines.extend(report.deleted_through.map(|time| {
            format!("The producer has deleted events that were published until {}, so those were not checked.", output::time(time))
        }));
        lines.extend(
            report.from.filter(|_| report.is_complete() && delivered == 0 && checked > 0).map(|from| {
                format!("The group is complete: it has received all that was published for it since {}.", output::time(from))
            }),
        );
        lines.extend((checked + unchecked == 0 && self.since.is_none()).then(|| {
            "Nothing was published for the group since its handlers were recorded. --since reaches further back.".into()
        }));
        lines
    }

    async fn watch(
        &self,
        audit: &Audit,
        every: Duration,
        monitor: &Monitor,
    ) -> anyhow::Result<ExitCode> {
        let stop = stop_signal()?;
        let server = match &self.listen {
            Some(address) => Some(Server::bind(address, &self.token).await?),
            None => None,
        };
        let serve = async {
            match server {
                Some(server) => tokio::select! {
                    served = server.run(monitor) => served,
                    never = monitor.watch() => match never {},
                },
                None => std::future::pending().await,
            }
        };
        // A reader that has left is no reason to stop auditing.
        let show = |report: &AuditReport| {
            let _ = match self.json {
                true => output::json(report),
                false => output::say(&self.summary(report).join(" ")),
            };
        };
        tokio::select! {
            () = stop => {}
            served = serve => served?,
            Err(error) = audit.watch(every, show) => return Err(error.into()),
        }
        Ok(ExitCode::SUCCESS)
    }
}
