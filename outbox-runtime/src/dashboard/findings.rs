//! What is wrong, in the words of the overview's banners.

use std::time::Duration;

use super::link::Link;
use super::page::Tab;
use super::rows::Tone;
use super::show::{self, count};
use crate::{GroupStatus, Health, LiveRelay, Part, Status};

/// These three are as in the alert rules.
const HIGH_LAG: Duration = Duration::from_secs(10);
const OVERDUE: Duration = Duration::from_secs(60);
const FAR_BEHIND: Duration = Duration::from_secs(900);

pub(super) struct Finding {
    pub tone: Tone,
    pub headline: String,
    pub detail: String,
    pub link: Option<Link>,
}

/// The severe ones come first.
#[derive(Default)]
pub(super) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(
        &mut self,
        tone: Tone,
        headline: impl Into<String>,
        detail: impl Into<String>,
        link: Option<Link>,
    ) {
        self.0.push(Finding {
            tone,
            headline: headline.into(),
            detail: detail.into(),
            link,
        });
        self.0.sort_by_key(|finding| finding.tone != Tone::Bad);
    }

    /// What the relays and consumers of this process report, less the parts that are known otherwise.
    pub fn of_process(&mut self, health: &Health, known: Option<Part>) {
        for problem in health.problems().iter().filter(|it| Some(it.part) != known) {
            let headline = match problem.part {
                Part::Topics => "The broker has lost events, or can lose or reorder them.".into(),
                Part::Task => "A background task has ended.".into(),
                part => format!("Waiting for the {part} for {}.", show::since(problem.since)),
            };
            self.add(Tone::Bad, headline, &problem.reason, None);
        }
    }

    pub fn of(health: &Health, status: &Status, relays: &[LiveRelay]) -> Self {
        let mut findings = Self::default();
        let connector =
            (status.slots.as_ref()).and_then(|slots| Some((slots.problem()?, slots.wal_bytes)));
        if let Some((state, wal_bytes)) = connector {
            let headline = match wal_bytes / 1_000_000 {
                0 => "Debezium sends nothing.".into(),
                size => format!("Debezium sends nothing, and {size} MB of WAL are kept."),
            };
            findings.add(Tone::Bad, headline, state.to_string(), None);
        }
        findings.of_process(health, connector.map(|_| Part::Connector));
        findings.of_sending(status, relays);
        findings.of_stuck(status);
        for group in &status.groups {
            findings.of_group(group);
        }
        findings
    }

    fn of_sending(&mut self, status: &Status, relays: &[LiveRelay]) {
        if let Some(relay) = relays.iter().find(|relay| !relay.ready) {
            let (tone, who) = match relays.iter().any(|relay| relay.ready) {
                true => (Tone::Warn, "A relay cannot"),
                false => (Tone::Bad, "No relay can"),
            };
            let detail = format!(
                "Events go to {}. The relay's log has the cause.",
                relay.destination
            );
            self.add(tone, format!("{who} reach the broker."), detail, None);
        }
        if status.relays == 0 && status.pending > 0 {
            self.add(
                Tone::Bad,
                "No relay is live.",
                "Pending events wait until one starts.",
                None,
            );
        }
        if status.max_lag > HIGH_LAG {
            let headline = format!(
                "The oldest pending event has waited {}.",
                show::span(status.max_lag)
            );
            self.add(Tone::Bad, headline, "", None);
        }
        if status.scheduled_overdue > OVERDUE {
            let headline = format!(
                "A scheduled event is overdue by {}.",
                show::span(status.scheduled_overdue)
            );
            self.add(
                Tone::Bad,
                headline,
                "A relay moves it into the outbox.",
                Some(Tab::Scheduled.link()),
            );
        }
    }

    fn of_stuck(&mut self, status: &Status) {
        if status.dead > 0 {
            let (headline, link) = (
                count(status.dead, "dead message"),
                Tab::Parked.link().with("state", "dead"),
            );
            self.add(
                Tone::Bad,
                headline + ".",
                "Each waits for you to retry or discard it.",
                Some(link),
            );
        }
        if status.relay_held_keys > 0 {
            let headline = count(status.relay_held_keys, "held event");
            let detail = "Each keeps its key waiting until the broker takes it.";
            self.add(Tone::Warn, headline + ".", detail, Some(Tab::Held.link()));
        }
        if status.parked > status.dead {
            let (headline, link) = (
                count(status.parked, "parked message"),
                Tab::Parked.link().with("state", "all"),
            );
            self.add(
                Tone::Warn,
                headline + ".",
                "Those that are not dead are tried in their turn.",
                Some(link),
            );
        }
    }

    fn of_group(&mut self, group: &GroupStatus) {
        let (name, mut add) = (&group.group, |tone, headline: String, detail: &str| {
            self.add(tone, headline, detail, Some(Tab::Groups.link()));
        });
        if group.instances == 0 {
            let headline = format!("No consumer of {name} is running.");
            match group.parked > group.dead {
                true => add(
                    Tone::Bad,
                    headline,
                    "Its parked messages are not tried until one starts.",
                ),
                false => add(Tone::Warn, headline, "Its events wait until one starts."),
            }
        } else if group.unread_shards > 0 {
            let headline = format!(
                "No instance of {name} reads {}.",
                count(group.unread_shards, "shard")
            );
            add(Tone::Bad, headline, "Their events wait in the broker.");
        } else if let Some(behind) = group.behind.filter(|behind| *behind > FAR_BEHIND) {
            let headline = format!("Group {name} last caught up {} ago.", show::span(behind));
            add(
                Tone::Warn,
                headline,
                "It is slow, or cannot reach its broker.",
            );
        }
        if let Some(missing @ 1..) = group.missing {
            let headline = format!("{} never reached {name}.", count(missing, "event"));
            add(
                Tone::Bad,
                headline,
                "`outbox audit` lists them, and can deliver them.",
            );
        }
        if group.dead_letters > 0 {
            let headline = format!(
                "RabbitMQ has taken {} from the queue of {name}.",
                count(group.dead_letters, "message")
            );
            add(
                Tone::Bad,
                headline,
                "`outbox audit` lists them, and can deliver them.",
            );
        }
    }
}
