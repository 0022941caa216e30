//! Copies that were kept for absent handlers: parking this instance's, and deleting retired ones'.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use outbox_core::Error;
use tokio::time::sleep;

use super::instance::{Instance, RESTORING};
use crate::db::{Micros, RowId};
use crate::group::{HandlerRoute, KeptMessages, Roster};

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn run(group: &Instance) -> Infallible {
    loop {
        // Only a group whose handlers have changed can have copies.
        let routes = group.record.routes();
        if let Some(roster) = routes.roster.as_ref().filter(|it| it.sets.len() > 1) {
            let restored = restore_and_delete(group, roster).await;
            group.health.note_lasting(group.db(), RESTORING, &restored);
        }
        sleep(INTERVAL).await;
    }
}

async fn restore_and_delete(group: &Instance, roster: &Roster) -> Result<(), Error> {
    let (kept, own) = (KeptMessages(group.db(), group.name()), group.record.own());
    let with_copies = kept.handlers().await?;
    let returned = Vec::from_iter(with_copies.iter().filter(|entry| own.contains(entry)));
    for entry in &returned {
        restore(group, entry, &returned).await?;
    }
    for row in &roster.handlers {
        let Some(retired_at) = row.retired_at else {
            continue;
        };
        if with_copies.contains(&row.entry) {
            kept.delete(&row.entry).await?;
        }
        // By then its inbox rows have gone, so it no longer stands for a successor.
        let keep = roster.group.keep_inbox.map_or(Micros::MAX, Micros::of);
        if roster.group.now - retired_at > keep + keep + Micros::of(Duration::from_secs(3600)) {
            group.record.table().forget_retired(&row.entry).await?;
        }
    }
    Ok(())
}

/// Parks the copies of each key that has one for this handler, with those for the others.
async fn restore(
    group: &Instance,
    entry: &HandlerRoute,
    all: &[&HandlerRoute],
) -> Result<(), Error> {
    let (kept, mut after) = (KeptMessages(group.db(), group.name()), RowId(0));
    while let page @ [.., (last, _)] = &kept.after(entry, after).await?[..] {
        for key in BTreeSet::from_iter(page.iter().filter_map(|(_, key)| key.as_ref())) {
            kept.restore(key, all).await?;
        }
        after = *last;
    }
    Ok(())
}
