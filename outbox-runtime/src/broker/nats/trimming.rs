//! Deleting the messages that every consumer of the stream has acknowledged.
//!
//! The server can do that itself, with its `interest` retention. But it then also acknowledges and drops
//! whatever arrives while a consumer is missing: as it is being made, or after someone has deleted it.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::json;

use super::durables::Info;
use super::link::Link;
use super::stream::{Stream, next_stored};
use crate::BrokerError;

pub(super) async fn trim(link: &Link) -> Result<(), BrokerError> {
    // The stream comes first: what a later subject or consumer needs is past its present end.
    let found = Stream::find(link).await?;
    let Some(stream) = found.filter(|stream| stream.state.messages > 0) else {
        return Ok(());
    };
    let mut floors = BTreeMap::new();
    for info in Info::all(link).await? {
        let (floor, filter) = (info.floor(), info.config.filter_subject);
        let lowest = floors.entry(filter.unwrap_or(">".into())).or_insert(floor);
        *lowest = floor.min(*lowest);
    }
    // Such a subject's messages wait for the consumer that is yet to be made.
    if let Some(subject) = stream.subjects().find(|it| !floors.contains_key(*it)) {
        return Err(BrokerError::refusal(format!(
            "no consumer has exactly its subject {subject:?}. Declare a group for it, or take it from the stream"
        )));
    }
    // NATS 2.9 empties a stream in two steps, and would drop a message that arrived between them.
    let mut last = (stream.state.last_seq).saturating_sub(u64::from(!stream.may_be_full()));
    if floors.values().any(|floor| *floor > stream.state.last_seq) {
        // Either more has arrived since, or the stream has lost its end and those floors mean nothing.
        let now = Stream::find(link).await?.map_or(0, |it| it.state.last_seq);
        if floors.values().any(|floor| *floor > now) {
            return Ok(());
        }
    }
    for (filter, floor) in floors {
        if let Some(needed) = next_stored(link, &filter, (floor, last)).await? {
            last = needed.seq.saturating_sub(1);
        }
    }
    // The server takes a `seq` of 1 for "all".
    if last >= stream.state.first_seq.max(1) {
        let purged = link.call::<IgnoredAny>(("STREAM.PURGE", None), json!({ "seq": last + 1 }));
        (purged.await?).map_err(|error| error.during("trim the stream"))?;
    }
    Ok(())
}
