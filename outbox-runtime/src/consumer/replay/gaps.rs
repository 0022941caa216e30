//! What an undamaged file lacks of the events that the handlers take. No I/O.

use super::parts::{Part, Parts};
use super::wanted::{Wanted, admits};
use crate::history::EventKind;
use crate::message::Route;

/// The first reason why the history is partial, if there is one.
pub(super) fn find(file: &Parts, wanted: &Wanted<'_>) -> Option<String> {
    let parts = &file.parts;
    if let Some(kind) = parts.iter().find_map(|part| part.deleted.as_ref()) {
        return Some(format!("cleanup has deleted {}", name(kind)));
    }
    for (route, kind) in wanted.kinds() {
        let left_out =
            |part: &Part, kind| Some(format!("`{}` leaves out {}", part.filter, name(kind)));
        for part in parts.iter().filter(|part| misses(part, route)) {
            let mut same_database = parts.iter().filter(|p| p.database == part.database);
            if !same_database.any(|other| admits(&other.filter, route) && !misses(other, route)) {
                return left_out(part, part.left_out.get(route).unwrap_or(&kind));
            }
        }
        // Another producer may have them. Lines without a mark do not say what they leave out.
        if file.last_unmarked.is_none() && !parts.iter().any(|part| admits(&part.filter, route)) {
            return left_out(parts.first()?, &kind);
        }
    }
    parts.iter().any(|part| part.unrecorded_cleanup).then(|| {
        "some of the producer's ids are missing, and a program that records no deletions may have deleted their events".into()
    })
}

fn misses(part: &Part, route: &Route) -> bool {
    let picks = part.filter.is_narrow() || part.filter.after.is_some();
    part.left_out.contains_key(route) || (picks && admits(&part.filter, route))
}

fn name((aggregate_type, event_type): &EventKind) -> String {
    format!("{event_type} events of {aggregate_type}")
}
