//! Handing missing events to the group, through its parked messages.
//!
//! The keys with missing events are held first. A second walk then finds what has become of their
//! later events, which can no longer change, and each key's events are parked in their places.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use backon::ConstantBuilder;
use uuid::Uuid;

use super::Order;
use super::check::{Check, PAGE, unreadable};
use super::producer::EventHead;
use super::progress::InboxMarks;
use super::rules::Rules;
use crate::Error;
use crate::db::{Micros, RowId};
use crate::group::{NewParked, ParkedMessages};
use crate::message::{Envelope, Key, Route};

/// The most events, and about the most bytes of payloads, that are parked at once.
const CHUNK: usize = 32;
const CHUNK_BYTES: usize = 512 << 10;

/// What follows a key's first missing event.
#[derive(Default)]
struct Later {
    /// Only handlers that were recorded at this time or later can overtake that event.
    not_before: Option<Micros>,
    is_overtaken: bool,
    /// The events that are parked or not applied, and not missing, in their order.
    open: Vec<EventHead>,
}

impl Check<'_> {
    /// Gives the number of events that it has parked.
    pub async fn deliver(&self, rules: &mut Rules, order: Order) -> Result<u64, Error> {
        let held_at = self.inbox.clock().await?;
        // A hash stands for each key, of which there can be millions.
        let hasher = RandomState::new();
        let mut keys = self.survey(rules, |key| hasher.hash_one(key)).await?;
        let (mut after, mut delivered) = (RowId(i64::MIN), 0);
        while let page @ [.., last] = &self.missing_after(after).await?[..] {
            for event in page {
                let Some(later) = keys.remove(&hasher.hash_one(&event.key)) else {
                    continue;
                };
                if order == Order::GivenUp || !self.is_overtaken(rules, &event.key, &later).await? {
                    delivered += self
                        .deliver_key(rules, &event.key, &later, held_at, order)
                        .await?;
                }
            }
            after = last.at.row;
        }
        Ok(delivered)
    }

    async fn survey(
        &self,
        rules: &Rules,
        hash: impl Fn(&Key) -> u64,
    ) -> Result<HashMap<u64, Later>, Error> {
        let mut keys = HashMap::<_, Later>::new();
        let Some(mut next) = self
            .missing_after(RowId(i64::MIN))
            .await?
            .first()
            .map(|event| event.at.row)
        else {
            return Ok(keys);
        };
        let mut missing = std::collections::VecDeque::new();
        let mut listed = Some(RowId(i64::MIN));
        loop {
            let page = self
                .producer
                .heads(next..=RowId(i64::MAX), PAGE)
                .await
                .map_err(unreadable)?;
            let last = page
                .last()
                .filter(|_| page.len() >= PAGE)
                .map(|event| event.at.row);
            while let Some(after) = listed.filter(|after| last.is_none_or(|last| *after < last)) {
                let more = self.missing_after(after).await?;
                listed = more.last().map(|event| event.at.row);
                missing.extend(more);
            }
            // Each key's first missing event, which the producer may have deleted since.
            let mut firsts = HashMap::new();
            let mut missing_rows = HashSet::new();
            while let Some(event) =
                missing.pop_front_if(|event| last.is_none_or(|last| event.at.row <= last))
            {
                missing_rows.insert(event.at.row);
                keys.entry(hash(&event.key)).or_insert_with_key(|key| {
                    firsts.insert(*key, event.at.row);
                    let route = Route::of(&event.key.aggregate_type, &event.event_type);
                    Later {
                        not_before: rules.newcomer(&event, &route),
                        ..Later::default()
                    }
                });
            }
            let is_later = |event: &EventHead| {
                let key = hash(&event.key);
                keys.contains_key(&key)
                    && firsts.get(&key).is_none_or(|first| event.at.row > *first)
            };
            for it in self
                .locate(rules, page.into_iter().filter(is_later).collect())
                .await?
            {
                let later = keys.entry(hash(&it.event.key)).or_default();
                let has_had = rules.has_had(&it.route, &it.found, later.not_before);
                later.is_overtaken |= has_had;
                if !missing_rows.contains(&it.event.at.row)
                    && (it.found.parked || it.found.applied.is_empty())
                {
                    later.open.push(it.event);
                }
            }
            match last.and_then(|last| last.0.checked_add(1)) {
                Some(row) => next = RowId(row),
                None => return Ok(keys),
            }
        }
    }

    /// A handler that was running when its key was held may have committed since.
    async fn is_overtaken(&self, rules: &Rules, key: &Key, later: &Later) -> Result<bool, Error> {
        if later.is_overtaken || later.open.is_empty() {
            return Ok(later.is_overtaken);
        }
        self.between_handlers(|| {
            ParkedMessages(self.inbox, &self.audited.group).change_between_handlers(key, Vec::new())
        })
        .await?;
        let oldest = later.open.iter().take(PAGE).cloned().collect();
        let located = self.locate(rules, oldest).await?;
        Ok(located
            .iter()
            .any(|it| rules.has_had(&it.route, &it.found, later.not_before)))
    }

    async fn deliver_key(
        &self,
        rules: &mut Rules,
        key: &Key,
        later: &Later,
        held_at: Micros,
        order: Order,
    ) -> Result<u64, Error> {
        let open = HashMap::<Uuid, RowId>::from_iter(
            later.open.iter().map(|it| (it.at.event_id, it.at.row)),
        );
        let (mut after, mut last_earlier, mut delivered) = (RowId(i64::MIN), RowId(0), 0);
        let mut just_placed = HashSet::new();
        loop {
            let mut chunk = self.missing().after(Some(key), after, CHUNK).await?;
            let Some(first) = chunk.first().map(|event| event.at.row) else {
                return Ok(delivered);
            };
            // No other event of the key may lie between those of a chunk.
            let next_open = later
                .open
                .get(later.open.partition_point(|it| it.at.row < first));
            chunk.retain(|event| next_open.is_none_or(|open| event.at.row <= open.at.row));
            let located = self.locate(rules, chunk).await?;
            let wanted = Vec::from_iter(located.iter().map(|it| it.event.at));
            if wanted.is_empty() {
                return Ok(delivered);
            }
            let loaded = self
                .producer
                .load(&wanted, &self.service, CHUNK_BYTES)
                .await
                .map_err(unreadable)?;
            let loaded = HashMap::<_, _>::from_iter(
                loaded
                    .into_iter()
                    .map(|(event, payload)| (event.at, (Envelope::from(&event.meta), payload))),
            );
            rules.marks = InboxMarks::read(self.inbox, &self.audited.group).await?;

            let (mut messages, mut bytes, mut is_cut) = (Vec::new(), 0, false);
            for it in &located {
                if bytes >= CHUNK_BYTES {
                    break;
                }
                after = it.event.at.row;
                let Some((envelope, payload)) = loaded.get(&it.event.at) else {
                    // The producer has deleted it, so the key's later events would pass it.
                    is_cut = order == Order::Kept;
                    match is_cut {
                        true => break,
                        false => continue,
                    }
                };
                bytes += payload.len();
                let message = NewParked {
                    event_id: it.event.at.event_id,
                    event_type: &it.event.event_type,
                    envelope,
                    payload,
                    handlers: rules.to_skip(&it.event, &it.route, &it.found),
                    disposition: None,
                };
                messages.push((it.event.at.row, message));
            }
            if !messages.is_empty() {
                let places = ParkedMessages(self.inbox, &self.audited.group)
                    .places(key, last_earlier)
                    .await?;
                let earlier = places
                    .iter()
                    .rfind(|place| match open.get(&place.event_id) {
                        Some(row) => *row < first,
                        None => just_placed.contains(&place.event_id) || place.parked_at < held_at,
                    });
                last_earlier = earlier.map_or(last_earlier, |place| place.row);
                self.between_handlers(|| self.missing().park(key, last_earlier, &messages))
                    .await?;
                just_placed = messages
                    .iter()
                    .map(|(_, message)| message.event_id)
                    .collect();
                delivered += messages.len() as u64;
            }
            if is_cut {
                return Ok(delivered);
            }
        }
    }

    /// Waits up to two minutes for a handler that has the key.
    async fn between_handlers<F: Future<Output = Result<(), outbox_core::Error>>>(
        &self,
        work: impl FnMut() -> F,
    ) -> Result<(), Error> {
        let pauses = ConstantBuilder::new()
            .with_delay(Duration::from_millis(100))
            .with_max_times(1200);
        Ok(self.inbox.retry_contention(pauses, work).await?)
    }
}
