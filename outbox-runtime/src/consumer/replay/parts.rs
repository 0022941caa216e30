//! Following the marks of a file's lines, to find lines that are lost or out of order. No I/O.
//!
//! A *run* is the output of one export. A *part* is a run with those that continue it: the same
//! database and filter, from an id that the part has reached. A file can hold several parts.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::line::Event;
use super::wanted::Wanted;
use crate::Error;
use crate::history::EventKind;
use crate::history::HistoryQuery;
use crate::history::mark::{Mark, Start};
use crate::message::Route;

/// The most parts in a file, and the most runs that do not end.
const LIMIT: usize = 10_000;

pub(super) struct Part {
    pub database: Uuid,
    /// That of its first run.
    pub filter: HistoryQuery,
    /// Of the kinds that the handlers take, those that the filter leaves out.
    pub left_out: BTreeMap<Route, EventKind>,
    /// One of those kinds that cleanup has cut.
    pub deleted: Option<EventKind>,
    pub unrecorded_cleanup: bool,
    last_id: Option<i64>,
    /// The matches up to `last_id` that it has, or that its filter passes over.
    events: u64,
    /// Its last line, if that says that more follow.
    cut_at: Option<u64>,
    /// For each aggregate, the highest id that the handlers take.
    reached: BTreeMap<String, i64>,
}

struct Run {
    part: usize,
    line: u64,
    /// Earlier runs gave the part's events up to this id.
    repeats_through: Option<i64>,
    /// For a continuation that has yet to pass that id, how many of those its database had.
    earlier: Option<u64>,
}

#[derive(Default)]
pub(super) struct Parts {
    pub parts: Vec<Part>,
    runs: HashMap<Uuid, Run>,
    /// The id of the last line that had no mark, as in an export of version 0.1.
    pub last_unmarked: Option<i64>,
}

impl Parts {
    /// Takes the next line. Returns false if an earlier run had its event.
    pub fn add(&mut self, event: &Event, wanted: &Wanted<'_>) -> Result<bool, Error> {
        let Some(mark) = &event.mark else {
            self.last_unmarked = Some(event.id);
            return Ok(true);
        };
        (self.follow(event, mark, wanted)).map_err(|reason| Error::replay_at(event.line, &reason))
    }

    /// Fails if a part is cut short.
    pub fn end(&self) -> Result<(), Error> {
        let cut = |part: &Part| {
            let rest = HistoryQuery {
                after: part.last_id,
                ..part.filter.clone()
            };
            let reason = format!(
                "the export is cut short, since more events follow this one. Export again, or append the output of `{rest}`"
            );
            Some(Error::replay_at(part.cut_at?, &reason))
        };
        self.parts.iter().find_map(cut).map_or(Ok(()), Err)
    }

    fn follow(&mut self, event: &Event, mark: &Mark, wanted: &Wanted<'_>) -> Result<bool, String> {
        if let Some(start) = &mark.start {
            self.begin(mark.id, start, wanted)?;
        }
        let Some(run) = self.runs.get_mut(&mark.id) else {
            return Err(format!(
                "it is line {} of an export that has lost its first line, or whose lines are out of order. Export again",
                mark.line
            ));
        };
        if mark.line != run.line + 1 {
            return Err(format!(
                "it is line {} of its export and follows line {}, so the file has lost lines or has them out of order. Export again",
                mark.line, run.line
            ));
        }
        run.line = mark.line;

        let (index, is_new) = (run.part, Some(event.id) > run.repeats_through);
        let part = &mut self.parts[index];
        if !is_new {
            run.earlier = run.earlier.map(|events| events.saturating_add(1));
        } else if run.earlier.take().is_some_and(|had| had > part.events) {
            let reason = "it continues an export that lacks an earlier event, which was committed later. Export again from the start";
            return Err(reason.into());
        }
        part.events = part.events.saturating_add(is_new.into());
        if is_new || !mark.more {
            part.last_id = part.last_id.max(Some(event.id));
            part.cut_at = mark.more.then_some(event.line);
        }
        let mut deleted = mark.deleted.iter();
        if let Some(kind) = deleted.find(|kind| wanted.route_of(kind).is_some()) {
            part.deleted.get_or_insert_with(|| kind.clone());
        }
        if !mark.more {
            self.runs.remove(&mark.id);
        }
        if is_new && !wanted.recipients(&event.meta).is_empty() {
            self.check_order(index, event)?;
        }
        Ok(is_new)
    }

    fn begin(&mut self, id: Uuid, start: &Start, wanted: &Wanted<'_>) -> Result<(), String> {
        if self.parts.len().max(self.runs.len()) >= LIMIT {
            return Err(format!("the file holds more than {LIMIT} exports"));
        }
        let continued = (self.parts.iter()).rposition(|part| part.is_continued_by(start));
        let index = continued.unwrap_or(self.parts.len());
        if continued.is_none() {
            let mut filter = start.filter.clone();
            filter.after = (filter.after).filter(|&id| id > 0 && Some(id) != self.last_unmarked);
            self.parts.push(Part {
                database: start.database,
                filter,
                left_out: BTreeMap::new(),
                deleted: None,
                unrecorded_cleanup: false,
                last_id: None,
                events: start.preceding,
                cut_at: None,
                reached: BTreeMap::new(),
            });
        }
        let part = &mut self.parts[index];
        let routed = |kind: &EventKind| Some((wanted.route_of(kind)?, kind.clone()));
        part.left_out
            .extend(start.left_out.iter().filter_map(routed));
        part.unrecorded_cleanup |= start.unrecorded_cleanup;
        let run = Run {
            part: index,
            line: 0,
            repeats_through: part.last_id,
            earlier: start.filter.after.map(|_| start.preceding),
        };
        self.runs.insert(id, run);
        Ok(())
    }

    /// Each part is in order, but two of one database can have events of the same key.
    fn check_order(&mut self, index: usize, event: &Event) -> Result<(), String> {
        let (part, aggregate) = (&self.parts[index], event.meta.aggregate_type());
        let is_ahead = |other: &Part| {
            let only_key = other.filter.aggregate_id.as_deref();
            other.database == part.database
                && only_key.is_none_or(|key| key == event.meta.aggregate_id())
                && other.reached.get(aggregate) > Some(&event.id)
        };
        if let Some(other) = self.parts.iter().find(|other| is_ahead(other)) {
            return Err(format!(
                "it comes after later events of {aggregate} from `{}`. Take all of an aggregate's events in one export",
                other.filter
            ));
        }
        let reached = &mut self.parts[index].reached;
        reached.insert(aggregate.into(), event.id);
        Ok(())
    }
}

impl Part {
    fn is_continued_by(&self, start: &Start) -> bool {
        let mut filter = HistoryQuery {
            after: self.filter.after,
            ..start.filter.clone()
        };
        // A time such as `2h` has moved on since the first run.
        if start.filter.after.is_some() {
            filter.since = filter.since.and(self.filter.since);
            filter.until = filter.until.and(self.filter.until);
        }
        start.database == self.database
            && filter == self.filter
            && (self.filter.after..=self.last_id).contains(&start.filter.after)
    }
}
