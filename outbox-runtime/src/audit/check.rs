//! One run of an audit: walking the producer's new events, and keeping the list of missing ones.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::lease::Lease;
use super::missing::MissingEvents;
use super::producer::{EventHead, ProducerEvents};
use super::progress::{Audited, Checkpoint, InboxMarks, Location};
use super::rules::{EventState, Offset, Rules};
use super::{Audit, AuditReport, MissingEvent};
use crate::cleanup::PublishedEvents;
use crate::db::{Db, Micros, RowId, Schema};
use crate::group::GroupRecord;
use crate::message::Route;
use crate::{Error, Position, text};

/// The events in one statement.
pub(super) const PAGE: usize = 2000;

/// How long it waits for a running group to take what is on its way.
const CATCH_UP: Duration = Duration::from_secs(15);

pub(super) struct Check<'a> {
    pub audit: &'a Audit,
    pub inbox: &'a Db,
    pub producer: ProducerEvents<'a>,
    pub audited: Audited,
    pub service: String,
    /// Whether the producer's tables record what cleanup deletes, and what is erased.
    has_format_2: bool,
    offset: Offset,
    /// By the group's clock.
    began: Micros,
    last_run: Option<Micros>,
}

/// An event that some handler takes, and where it is in the group's tables.
pub(super) struct Located {
    pub event: EventHead,
    pub route: Route,
    pub found: Location,
}

/// Says whose database it was, since an audit has two.
pub(super) fn unreadable(error: outbox_core::Error) -> Error {
    let reason = text::reason_of(&error);
    Error::audit(format!("the producer's database cannot be read: {reason}"))
}

impl<'a> Check<'a> {
    /// With `is_named`, a producer that has no event for the group is an error.
    pub async fn open(audit: &'a Audit, is_named: bool) -> Result<Self, Error> {
        let inbox = audit.outbox.database();
        Schema::of(inbox).check_inbox().await?;
        let roster = GroupRecord(inbox, &audit.group).known_roster().await?;
        let (producer, began) = (
            audit.producer.as_ref().map_or(inbox, |it| it.database()),
            roster.group.now,
        );
        let (service, id) = match Schema::of(producer).format().await {
            Ok(format) => (format.service, Some(format.database_id.to_string())),
            Err(outbox_core::Error::SchemaVersion { found, needed, .. }) if found < needed => (
                Schema::of(producer).service().await.map_err(unreadable)?,
                None,
            ),
            Err(error) if audit.producer.is_none() => return Err(error.into()),
            Err(error) => return Err(unreadable(error)),
        };
        if audit
            .since
            .is_some_and(|since| Micros::at(since) > began + Micros(60_000_000))
        {
            return Err(Error::setting(
                "the time to audit from",
                "it is in the future",
            ));
        }
        let mut offset = Offset::default();
        if audit.producer.is_some() {
            let before = inbox.clock().await?;
            let theirs = producer.clock().await.map_err(unreadable)?;
            (offset.least, offset.most) = (theirs - inbox.clock().await?, theirs - before);
        }
        let audited = Audited {
            group: audit.group.clone(),
            producer: id.clone().unwrap_or(service.clone()),
        };
        let last = Checkpoint::read(inbox, &audited).await?;
        let aggregates =
            BTreeSet::from_iter(roster.current().map(|row| row.entry.route.aggregate()));
        if is_named
            && last.is_none_or(|last| last.checked == 0)
            && !(ProducerEvents(producer)
                .has_events_of(&Vec::from_iter(aggregates))
                .await)
                .map_err(unreadable)?
        {
            let types = BTreeSet::from_iter(roster.current().map(|row| &row.aggregate_type));
            return Err(Error::audit(format!(
                "the database of service {service:?} has no event of {types:?}, which group {:?} takes: \
                 name its producer's with `--producer-url`",
                audit.group
            )));
        }
        Ok(Self {
            audit,
            inbox,
            producer: ProducerEvents(producer),
            audited,
            service,
            has_format_2: id.is_some(),
            offset,
            began,
            last_run: last.map(|last| last.audited_at),
        })
    }

    pub fn ran_within(&self, time: Micros) -> bool {
        let age = self.last_run.map(|last| self.began - last);
        age.is_some_and(|age| (Micros(0)..time).contains(&age))
    }

    /// With `waits`, it waits for what is on its way.
    pub async fn run(
        &self,
        lease: &Lease,
        waits: bool,
        mut missing: impl FnMut(&MissingEvent),
    ) -> Result<AuditReport, Error> {
        let since = self.audit.since.map(Micros::at);
        let (mut report, mut rules) = self.check(since).await?;
        if waits && report.unchecked > report.too_old && self.await_progress().await? {
            (report, rules) = self.check(since).await?;
        }
        if let Some(order) = self.audit.delivery {
            lease.hold_keys(true).await?;
            report.delivered = self.deliver(&mut rules, order).await?;
            lease.hold_keys(false).await?;
        }
        let mut after = RowId(i64::MIN);
        while let page @ [.., last] = &self.missing_after(after).await?[..] {
            page.iter().for_each(|event| missing(&describe(event)));
            (report.missing, after) = (report.missing + page.len() as u64, last.at.row);
        }
        // What only `since` asked for is not kept, and the status gets the count after a delivery.
        if since.is_some() || report.delivered > 0 {
            self.check(None).await?;
        }
        Ok(report)
    }

    /// Whether a running group has caught up with the start of this audit.
    async fn await_progress(&self) -> Result<bool, Error> {
        let deadline = Instant::now() + CATCH_UP;
        loop {
            let group = GroupRecord(self.inbox, &self.audited.group)
                .row()
                .await?
                .unwrap_or_default();
            let has_caught_up = group.caught_up_at > Some(self.began + Micros(100_000));
            if has_caught_up || group.instances == 0 || Instant::now() > deadline {
                return Ok(has_caught_up);
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Brings the list of missing events up to date. The report lacks their count.
    async fn check(&self, since: Option<Micros>) -> Result<(AuditReport, Rules), Error> {
        let roster = GroupRecord(self.inbox, &self.audited.group)
            .known_roster()
            .await?;
        let mut rules = Rules::new(&roster, self.offset, since);
        rules.marks = InboxMarks::read(self.inbox, &self.audited.group).await?;
        if let Some(limit) = rules.since_must_follow() {
            return Err(Error::audit(format!(
                "the inbox of group {:?} has been cleaned, and vouches only for events after {:?}: \
                 ask for a later time, or replay an export",
                self.audited.group,
                limit.time()
            )));
        }
        let before = Checkpoint::read(self.inbox, &self.audited)
            .await?
            .unwrap_or_default();
        let start = before.checked_through.max(rules.first_owed());
        // A mark that commits late has an earlier time than this, so its event must be read again.
        let marking = self.producer.oldest_unheld().await.map_err(unreadable)?;
        let through = marking.map_or(Micros::MAX, |created| created - Micros(2000));
        let mut after = Checkpoint {
            checked_through: through
                .min(rules.arrived_through)
                .max(before.checked_through),
            audited_at: roster.group.now,
            ..before
        };
        let mut report = AuditReport::default();
        if since.is_none() {
            (report.checked, report.too_old) = (before.checked, before.unvouched);
        }
        let start = since.map_or(start, |since| start.min(since - Micros(1)));

        self.recheck(&mut rules).await?;
        let ids = match start < Micros::MAX {
            true => self
                .producer
                .published_since(start)
                .await
                .map_err(unreadable)?,
            false => None,
        };
        let mut rest = ids;
        while let Some(ids) = rest.take() {
            let mut page = self
                .producer
                .heads(ids.clone(), PAGE)
                .await
                .map_err(unreadable)?;
            let next = page.last().filter(|last| last.at.row < *ids.end());
            rest = next.map(|last| RowId(last.at.row.0 + 1)..=*ids.end());
            page.retain(|event| event.published_at > Some(start));
            let classified = self.classify(&mut rules, page).await?;
            for (event, state) in &classified {
                let is_final = u64::from(event.published_at <= Some(after.checked_through));
                match state {
                    EventState::Unwanted => {}
                    EventState::OnItsWay => report.unchecked += 1,
                    EventState::TooOld => {
                        (report.too_old, after.unvouched) =
                            (report.too_old + 1, after.unvouched + is_final)
                    }
                    EventState::Settled | EventState::Missing => {
                        (report.checked, after.checked) =
                            (report.checked + 1, after.checked + is_final)
                    }
                }
            }
            let missing = classified
                .iter()
                .filter(|(_, state)| *state == EventState::Missing);
            let missing = Vec::from_iter(missing.map(|(event, _)| event));
            self.missing().add(&missing).await?;
        }
        report.unchecked += report.too_old;
        let deleted = self
            .deleted_through(&rules)
            .await?
            .filter(|time| *time > start);
        after.deleted_through = deleted.max(before.deleted_through);
        report.deleted_through = after.deleted_through.map(Micros::time);
        let from = rules.first_owed().min(since.unwrap_or(Micros::MAX));
        report.from = (from < Micros::MAX).then(|| from.time());
        if since.is_none() {
            after
                .write(self.inbox, &self.audited, &self.service)
                .await?;
        }
        Ok((report, rules))
    }

    /// Drops from the list what is no longer missing.
    async fn recheck(&self, rules: &mut Rules) -> Result<(), Error> {
        let mut after = RowId(i64::MIN);
        loop {
            let mut page = self.missing_after(after).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.at.row;
            let mut resolved = BTreeSet::from_iter(page.iter().map(|event| event.at.row));
            if self.has_format_2 {
                let erased =
                    BTreeSet::from_iter(self.producer.erased(&page).await.map_err(unreadable)?);
                page.retain(|event| !erased.contains(&event.at.event_id));
            }
            for (event, state) in self.classify(rules, page).await? {
                // The offset between the clocks is measured anew, which must not undo a finding.
                if matches!(state, EventState::Missing | EventState::OnItsWay) {
                    resolved.remove(&event.at.row);
                }
            }
            self.missing().remove(Vec::from_iter(resolved)).await?;
        }
    }

    pub fn missing(&self) -> MissingEvents<'_> {
        MissingEvents(self.inbox, &self.audited)
    }

    pub async fn missing_after(&self, after: RowId) -> Result<Vec<EventHead>, Error> {
        Ok(self.missing().after(None, after, PAGE).await?)
    }

    /// Leaves out the events that no handler takes.
    async fn classify(
        &self,
        rules: &mut Rules,
        events: Vec<EventHead>,
    ) -> Result<Vec<(EventHead, EventState)>, Error> {
        let located = self.locate(rules, events).await?;
        let classify =
            |rules: &Rules, it: &Located| rules.classify(&it.event, &it.route, &it.found);
        if located
            .iter()
            .any(|it| classify(rules, it) == EventState::Missing)
        {
            rules.marks = InboxMarks::read(self.inbox, &self.audited.group).await?;
        }
        let states = Vec::from_iter(located.iter().map(|it| classify(rules, it)));
        Ok(located.into_iter().map(|it| it.event).zip(states).collect())
    }

    /// Leaves out the events that no handler takes.
    pub async fn locate(
        &self,
        rules: &Rules,
        events: Vec<EventHead>,
    ) -> Result<Vec<Located>, Error> {
        let mut routes = HashMap::new();
        let mut taken = Vec::with_capacity(events.len());
        for event in events {
            let types = (event.key.aggregate_type.clone(), event.event_type.clone());
            let route = routes
                .entry(types)
                .or_insert_with_key(|(of, name)| Route::of(of, name));
            if rules.wants(route) {
                taken.push((event, route.clone()));
            }
        }
        let ids = Vec::from_iter(taken.iter().map(|(event, _)| event.at.event_id));
        let found = Location::of(self.inbox, &self.audited.group, ids).await?;
        let place = |(event, route): (EventHead, _)| Located {
            found: found.get(&event.at.event_id).cloned().unwrap_or_default(),
            event,
            route,
        };
        Ok(taken.into_iter().map(place).collect())
    }

    async fn deleted_through(&self, rules: &Rules) -> Result<Option<Micros>, Error> {
        let deletions = match self.has_format_2 {
            true => PublishedEvents(self.producer.0)
                .deletions()
                .await
                .map_err(unreadable)?,
            false => Vec::new(),
        };
        let wanted = deletions
            .into_iter()
            .filter(|(route, _)| rules.wants(route));
        Ok(wanted.map(|(_, time)| time).max())
    }
}

fn describe(event: &EventHead) -> MissingEvent {
    MissingEvent {
        id: Position::of(event.at.row),
        event_id: event.at.event_id,
        aggregate_type: event.key.aggregate_type.clone(),
        aggregate_id: event.key.aggregate_id.clone(),
        event_type: event.event_type.clone(),
        published_at: event.published_at.unwrap_or_default().time(),
    }
}
