//! What a consumer does beside its messages: cleaning its inbox, and keeping its gauges.

use std::convert::Infallible;

use super::group::Group;
use crate::cleanup::keep_inbox_clean;
use crate::monitor::gauges::{Gauges, INTERVAL};
use crate::monitor::metrics;
use crate::{Broker, Keep};

pub(super) async fn run(
    group: &Group,
    broker: &Broker,
    gauges: &Gauges,
    inbox: Keep,
) -> Infallible {
    let name = group.name();
    let watch_queue = async {
        let report = |queue| metrics::queue(name, queue);
        loop {
            // The intake reports the outage.
            let Err(_) = broker
                .transport()
                .watch_queue(name, INTERVAL, &report)
                .await;
            report(None);
            tokio::time::sleep(INTERVAL).await;
        }
    };
    tokio::select! {
        never = watch_queue => never,
        never = keep_inbox_clean(group.store(), name, inbox) => never,
        never = gauges.keep(Some(name), |_| {}) => never,
    }
}
