//! Saying, in health and the gauges, that a group's topics have lost messages or can.
//!
//! A loss or a change of partitions cannot end as an outage does. It is shown until the consumer
//! is restarted.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::instance::Instance;
use crate::broker::seam::TopicProblem;
use crate::group::InboxRows;
use crate::telemetry::metrics;
use crate::{Broker, Part};

/// An inbox row that is this much older than the consumer is from an earlier run of its group.
const EARLIER: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Known {
    gaps: u64,
    last_gap: Option<String>,
    repartitioned: BTreeMap<String, String>,
    hazards: BTreeSet<(String, String)>,
}

impl Known {
    fn add_gap(&mut self, reason: String) {
        self.gaps += 1;
        self.last_gap = Some(reason);
    }

    fn show(&self, group: &Instance) {
        let hazards = self.hazards.iter().map(|(topic, reason)| (topic, reason));
        let unsafe_topics = BTreeMap::from_iter(self.repartitioned.iter().chain(hazards));
        metrics::topics(group.name(), self.gaps, unsafe_topics.len());
        let reasons = self.last_gap.iter().chain(unsafe_topics.into_values());
        let reasons = Vec::from_iter(reasons.map(String::as_str));
        let reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        group.health.show(Part::Topics, reason);
    }
}

pub(super) async fn watch(group: &Instance, broker: &Broker) -> Infallible {
    let (began, (sender, mut heard)) = (Instant::now(), mpsc::channel(16));
    let keep = async {
        let mut known = Known::default();
        known.show(group);
        while let Some(problem) = heard.recv().await {
            match problem {
                TopicProblem::Gap(reason) => known.add_gap(reason),
                TopicProblem::StartsLate(reason) => {
                    let age = || began.elapsed() + EARLIER;
                    let ran_before = || InboxRows(group.db(), group.name()).any_older_than(age());
                    if let Ok(true) = group.persist("looking back", ran_before).await {
                        tracing::error!("group {}: {reason}", group.name());
                        known.add_gap(reason);
                    }
                }
                TopicProblem::Repartitioned { topic, reason } => {
                    known.repartitioned.insert(topic, reason);
                }
                TopicProblem::Hazards(hazards) => {
                    for (_, reason) in hazards.difference(&known.hazards) {
                        tracing::error!("group {}: {reason}", group.name());
                    }
                    known.hazards = hazards;
                }
            }
            known.show(group);
        }
        std::future::pending().await
    };
    let reads = || group.record.routes().subscription.clone();
    tokio::select! {
        never = keep => never,
        never = broker.transport().watch_topics(&reads, &sender) => never,
    }
}
