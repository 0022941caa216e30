//! The one-line test that holds a service's events against a checked-in folder.

use std::env;
use std::path::Path;

use super::check::{Document, Schemas};
use super::error::shown;
use super::folder::SchemaId;
use super::{Catalog, ContractError, Report, folder, schema};

const UPDATE: &str = "OUTBOX_UPDATE_SCHEMAS";

impl Catalog {
    /// Fails a test unless the folder holds the schemas of these events.
    ///
    /// ```no_run
    /// // In a `#[test]`. Cargo runs it in the package's folder.
    /// outbox_core::events_in!(crate).assert_matches("schemas");
    /// ```
    ///
    /// With `OUTBOX_UPDATE_SCHEMAS=1` it writes new and changed schemas instead. A breaking change
    /// fails all the same and nothing is written: raise the event's version. So does a version in
    /// the folder that has neither a type nor an upgrade. No file is ever deleted.
    ///
    /// # Panics
    ///
    /// With the findings, or with the files that are out of date.
    #[track_caller]
    pub fn assert_matches(&self, dir: impl AsRef<Path>) {
        let dir = dir.as_ref();
        let folder = shown(dir);
        let setting = env::var_os(UPDATE).unwrap_or_default();
        let update = match setting.to_string_lossy().trim().to_lowercase().as_str() {
            "" | "0" | "false" => false,
            "1" | "true" => true,
            other => panic!("{UPDATE} is {other:?}: set it to 1, or leave it out"),
        };
        match self.hold_against(dir, update) {
            Ok(Outcome::Current) => {}
            Ok(Outcome::Breaking(report)) => {
                panic!("the events break the schemas in {folder}\n\n{report}")
            }
            Ok(Outcome::Stranded(file)) => panic!(
                "no event can read {file} in {folder} any more, so stored events of that version would die: \
                 keep its type and name it in `#[event(upgrades = ..)]`, or delete the file once none is left"
            ),
            Ok(Outcome::Stale(files)) => panic!(
                "nothing breaks, but {folder} is out of date: {}\n\
                 Run this test with {UPDATE}=1, and commit the folder.",
                files.join(", ")
            ),
            Err(error) => panic!("{error}"),
        }
    }

    fn hold_against(&self, dir: &Path, update: bool) -> Result<Outcome, ContractError> {
        let mut new = Schemas::default();
        let events = self.checked()?;
        for (id, event) in &events {
            let document = Document::new(schema::of(event), Path::new(&id.to_string()))?;
            new.documents.insert(id.clone(), document);
        }
        let old = match dir
            .try_exists()
            .map_err(ContractError::io("read the folder", dir))?
        {
            true => Schemas::read(dir)?,
            false => Schemas::default(),
        };
        let report = Report::of(&old, &new);
        if !report.is_compatible() {
            return Ok(Outcome::Breaking(report));
        }
        for released in old.documents.keys().filter(|id| !events.contains_key(id)) {
            let mut later = events
                .range(released..)
                .take_while(|(id, _)| id.topic == released.topic);
            if !later.any(|(_, event)| event.upgrades(released.version)) {
                return Ok(Outcome::Stranded(released.clone()));
            }
        }
        let mut stale = Vec::new();
        for (id, document) in &new.documents {
            let mut terse = document.source.clone();
            if !update {
                schema::omit_text_keys(&mut terse);
            }
            let terse = Document::new(terse, Path::new(&id.to_string()))?;
            let is_current =
                |old: &Document| old.says_the_same_as(document) || old.says_the_same_as(&terse);
            if old.documents.get(id).is_some_and(is_current) {
                continue;
            }
            if update {
                folder::write(dir, id, &document.source)?;
            } else {
                stale.push(id.to_string());
            }
        }
        Ok(if stale.is_empty() {
            Outcome::Current
        } else {
            Outcome::Stale(stale)
        })
    }
}

enum Outcome {
    Current,
    Breaking(Report),
    /// A released version that nothing reads.
    Stranded(SchemaId),
    /// The names of the files that are missing, or differ in a way that breaks nobody.
    Stale(Vec<String>),
}
