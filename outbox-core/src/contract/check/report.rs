//! The verdict on two sets of schemas.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::compare::compare;
use super::finding::{Difference, Direction, Finding};
use super::{Document, Schemas};
use crate::contract::error::shown;
use crate::contract::folder::SchemaId;
use crate::contract::keywords::EVENT;
use crate::event::same_name;
use crate::text::printable;

const BOTH_WAYS: [Direction; 2] = [Direction::NewToOld, Direction::OldToNew];

/// What [`check`](super::check) found. `Display` gives it as text for a terminal.
#[derive(Clone, Debug)]
#[must_use = "a breaking change is a finding in the report, not an error"]
pub struct Report {
    findings: Vec<Finding>,
    compared: usize,
    added: Vec<SchemaId>,
    /// Old schemas of which only a later version is left.
    superseded: Vec<SchemaId>,
    skipped: Vec<PathBuf>,
}

impl Report {
    /// Whether there is no finding.
    pub fn is_compatible(&self) -> bool {
        self.findings.is_empty()
    }

    /// The breaking changes, in order of topic, version and path.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What the folders hold besides `.json` files. None of it was read.
    pub fn skipped(&self) -> &[PathBuf] {
        &self.skipped
    }

    pub(in crate::contract) fn of(old: &Schemas, new: &Schemas) -> Self {
        let added = new
            .documents
            .keys()
            .filter(|id| !old.documents.contains_key(id));
        let mut report = Self {
            findings: Vec::new(),
            compared: 0,
            added: added.cloned().collect(),
            superseded: Vec::new(),
            skipped: [old.skipped.as_slice(), &new.skipped].concat(),
        };
        for (id, before) in &old.documents {
            let same_or_later = new.documents.range(id..).next();
            let mut found = Found::default();
            match same_or_later.filter(|(next, _)| next.topic == id.topic) {
                Some((next, after)) => {
                    found.compare_names(before, after);
                    if next == id {
                        report.compared += 1;
                        found.compare_payloads(before, after);
                    } else {
                        report.superseded.push(id.clone());
                    }
                }
                None => found.add_to_event(Difference::EventRemoved),
            }
            report.findings.extend(found.into_findings(id));
        }
        report
    }
}

/// The differences in one schema, each with the directions in which it matters.
#[derive(Default)]
struct Found(BTreeMap<(String, Difference), [bool; 2]>);

impl Found {
    fn add_to_event(&mut self, difference: Difference) {
        self.0.insert(("$".into(), difference), [true; 2]);
    }

    fn compare_names(&mut self, old: &Document, new: &Document) {
        for name in ["aggregate", "type"] {
            let [old, new] = [old, new].map(|side| side.source[EVENT][name].as_str());
            if let (Some(old), Some(new)) = (old, new)
                && !same_name(old, new)
            {
                let (old, new) = (old.to_owned(), new.to_owned());
                self.add_to_event(Difference::EventRenamed { old, new });
            }
        }
    }

    fn compare_payloads(&mut self, old: &Document, new: &Document) {
        if let [Some(old), Some(new)] = [old, new].map(|side| side.source.get("$schema"))
            && old != new
        {
            self.add_to_event(Difference::Unjudged("$schema".into()));
        }
        if old.root == new.root {
            return;
        }
        for (index, direction) in BOTH_WAYS.into_iter().enumerate() {
            for difference in compare(old, new, direction) {
                self.0.entry(difference).or_default()[index] = true;
            }
        }
    }

    fn into_findings(self, schema: &SchemaId) -> impl Iterator<Item = Finding> {
        self.0
            .into_iter()
            .map(|((path, difference), directions)| Finding {
                schema: schema.clone(),
                path,
                difference,
                breaks_old_consumers: directions[0],
                breaks_stored_events: directions[1],
            })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{finding}\n")?;
        }
        for id in &self.added {
            writeln!(f, "new: {}", printable(&id.to_string()))?;
        }
        for id in &self.superseded {
            let name = printable(&id.to_string());
            writeln!(
                f,
                "superseded: {name} (events of this version that are still stored need an upgrade)"
            )?;
        }
        for path in &self.skipped {
            writeln!(f, "skipped, not a schema: {}", shown(path))?;
        }
        let counted = |count: usize, what: &str| match count {
            1 => format!("1 {what}"),
            _ => format!("{count} {what}s"),
        };
        let compared = counted(self.compared, "schema");
        match self.findings.len() {
            0 => write!(f, "{compared} compared: compatible"),
            count => write!(
                f,
                "{compared} compared: {}",
                counted(count, "breaking change")
            ),
        }
    }
}
