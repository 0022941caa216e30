//! `outbox schema check`, as a CI job runs it.

use std::path::Path;

use outbox_tests::program;

use super::files::reshuffled;
use super::types::{Base, OptionalNote, Renamed};
use super::{FILE, catalog_of, folder_with, schema_of, written};

/// The exit status, standard output and standard error.
fn schema_check(old: impl AsRef<Path>, new: impl AsRef<Path>) -> (i32, String, String) {
    let output = program("outbox")
        .args(["schema", "check"])
        .args([old.as_ref(), new.as_ref()])
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

#[test]
fn it_exits_1_on_a_breaking_change_however_the_files_were_saved() {
    let clean = written(&catalog_of::<Base>());
    let messy = format!("\u{feff}{}\r\n", reshuffled(&schema_of::<Base>(), false));
    for old in [clean, folder_with(FILE, messy)] {
        assert_eq!(
            schema_check(&old, written(&catalog_of::<OptionalNote>())),
            (0, "1 schema compared: compatible\n".into(), String::new())
        );
        let (status, report, errors) = schema_check(&old, written(&catalog_of::<Renamed>()));
        assert_eq!((status, errors.as_str()), (1, ""));
        assert!(
            report.starts_with("order.changed.v1.json at $.id: the field was removed or renamed\n")
                && report.ends_with("1 schema compared: 2 breaking changes\n"),
            "{report}"
        );
    }
}

#[test]
fn it_exits_2_and_names_what_it_cannot_read() {
    let good = written(&catalog_of::<Base>());
    let payload = folder_with(FILE, r#"{"id": 7}"#);
    let no_schemas = folder_with("README.md", "Released schemas");
    for (old, cause) in [
        (payload.path(), "v1.json is not an event's schema"),
        (no_schemas.path(), "nothing to check against"),
        (&good.path().join("typo"), "cannot read the folder"),
        (&good.path().join(FILE), "cannot read the folder"),
    ] {
        let (status, report, errors) = schema_check(old, &good);
        assert_eq!((status, report.as_str()), (2, ""));
        assert!(
            errors.contains(old.to_str().unwrap()) && errors.contains(cause),
            "{errors}"
        );
    }
}
