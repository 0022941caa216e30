//! Copies that were kept for absent handlers: parking this instance's, and deleting retired ones'.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use outbox_core::__private::store::{Micros, Roster, RowId, Take, Trouble};
use outbox_core::Error;
use tokio::time::sleep;

use super::group::{Group, RESTORING};
use crate::Part;

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn run(group: &Group) -> Infallible {
    loop {
        // Only a group whose handlers have changed can have copies.
        if let Some(roster) = group
            .record
            .routes()
            .roster
            .as_ref()
            .filter(|it| it.sets.len() > 1)
        {
            match tend(group, roster).await {
                // The consumer's other work reports these.
                Err(error)
                    if matches!(
                        group.store().trouble_in(&error),
                        Trouble::Outage | Trouble::Contention
                    ) => {}
                ended => group.troubles.note(Part::Database, RESTORING, &ended),
            }
        }
        sleep(INTERVAL).await;
    }
}

async fn tend(group: &Group, roster: &Roster) -> Result<(), Error> {
    let (store, name, own) = (group.store(), group.name(), group.record.own());
    let with_copies = store.handlers_with_copies(name).await?;
    let returned = Vec::from_iter(with_copies.iter().filter(|take| own.contains(take)));
    for take in &returned {
        restore(group, take, &returned).await?;
    }
    for row in &roster.handlers {
        let Some(retired_at) = row.retired_at else {
            continue;
        };
        while with_copies.contains(&row.take) && store.drop_copies(name, &row.take).await? {}
        // By then its inbox rows have gone, so it no longer stands for a successor.
        let keep = roster.group.keep_inbox.map_or(Micros::MAX, Micros::of);
        if roster.group.now - retired_at > keep + keep + Micros::of(Duration::from_secs(3600)) {
            store.forget_retired(name, &[&row.take]).await?;
        }
    }
    Ok(())
}

/// Parks the copies of each key that has one for this handler, with those for the others.
async fn restore(group: &Group, take: &Take, all: &[&Take]) -> Result<(), Error> {
    let (store, name, mut after) = (group.store(), group.name(), RowId(0));
    while let page @ [.., (last, _)] = &store.kept_after(name, take, after).await?[..] {
        for key in BTreeSet::from_iter(page.iter().filter_map(|(_, key)| key.as_ref())) {
            store.restore(name, key, all).await?;
        }
        after = *last;
    }
    Ok(())
}
