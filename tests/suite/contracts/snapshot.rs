//! The one-line test, run in a child as a user would run it.

use std::ffi::OsStr;
use std::path::Path;
use std::{env, fs};

use outbox_core::contract::Catalog;
use tempfile::tempdir;

use super::files::reshuffled;
use super::types::{Base, Documented, Everything, OptionalNote, Renamed};
use super::{Changed, FILE, catalog_of, file_names, folder_with, rerun, schema_of};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, outbox_core::DomainEvent)]
#[event(name = "OrderChanged", version = 2, upgrades = Changed<OptionalNote>)]
struct Raised {}

impl From<Changed<OptionalNote>> for Raised {
    fn from(_: Changed<OptionalNote>) -> Self {
        Self {}
    }
}

fn events_at(stage: &str) -> Catalog {
    match stage {
        "first" => catalog_of::<Base>(),
        "documented" => catalog_of::<Documented>(),
        "extended" => catalog_of::<OptionalNote>(),
        "broken" => catalog_of::<Renamed>().with::<Changed<Base, 7>>(),
        "stranded" => Catalog::new().with::<Changed<Renamed, 2>>(),
        "raised" => Catalog::new().with::<Raised>(),
        _ => catalog_of::<Everything>(),
    }
}

/// `Err` holds the failed test's output.
fn run(stage: &str, dir: &Path, update: &str) -> Result<(), String> {
    let (passed, output) = rerun(
        "contracts::snapshot::a_folder_follows_safe_changes_and_refuses_breaking_ones",
        &[
            ("STAGE", OsStr::new(stage)),
            ("SCHEMAS", dir.as_os_str()),
            ("OUTBOX_UPDATE_SCHEMAS", OsStr::new(update)),
        ],
    );
    if passed { Ok(()) } else { Err(output) }
}

#[track_caller]
fn fails_with(outcome: Result<(), String>, expected: &str) {
    let output = outcome.unwrap_err();
    assert!(output.contains(expected), "{output}");
}

#[test]
fn a_folder_follows_safe_changes_and_refuses_breaking_ones() {
    if let (Ok(stage), Some(dir)) = (env::var("STAGE"), env::var_os("SCHEMAS")) {
        return events_at(&stage).assert_matches(dir);
    }
    let temporary = tempdir().unwrap();
    let dir = &temporary.path().join("schemas");
    let content = || fs::read_to_string(dir.join(FILE)).unwrap();

    fails_with(run("first", dir, ""), "OUTBOX_UPDATE_SCHEMAS=1");
    fails_with(run("first", dir, "0"), "out of date: order.changed.v1.json");
    fails_with(run("first", dir, "please"), "set it to 1");
    assert!(!dir.exists());
    run("first", dir, "1").unwrap();
    run("first", dir, "").unwrap();

    fails_with(run("documented", dir, ""), "out of date");
    fails_with(run("extended", dir, ""), "out of date");
    run("extended", dir, "1").unwrap();
    run("extended", dir, "").unwrap();
    let released = content();
    assert!(released.contains("note"));

    for update in ["", "1"] {
        fails_with(
            run("broken", dir, update),
            "at $.id: the field was removed or renamed",
        );
        fails_with(
            run("stranded", dir, update),
            "no event can read order.changed.v1.json",
        );
    }
    assert_eq!(file_names(dir), [FILE]);

    fails_with(run("raised", dir, ""), "out of date: order.changed.v2.json");
    run("raised", dir, "true").unwrap();
    run("raised", dir, "").unwrap();
    assert_eq!(file_names(dir), [FILE, "order.changed.v2.json"]);
    assert_eq!(content(), released);

    fails_with(
        run("extended", dir, "1"),
        "order.changed.v2.json at $: the event was removed",
    );
}

#[test]
fn a_reformatted_folder_still_matches_and_is_left_as_it_is() {
    let messy = format!("\u{feff}{}", reshuffled(&schema_of::<Everything>(), false));
    let dir = folder_with(FILE, &messy);
    for update in ["", "1"] {
        run("everything", dir.path(), update).unwrap();
    }
    assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), messy);
}

#[test]
fn a_damaged_file_is_not_overwritten_while_updating() {
    let dir = folder_with(FILE, "<<<<<<< HEAD");
    fails_with(
        run("first", dir.path(), "1"),
        "order.changed.v1.json is not an event's schema",
    );
    assert_eq!(
        fs::read_to_string(dir.path().join(FILE)).unwrap(),
        "<<<<<<< HEAD"
    );
}
