//! Folders and files as people and their tools leave them.

use std::fs;

use outbox_core::contract::{ContractError, check};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::types::{Base, Everything};
use super::{FILE, catalog_of, check_schemas, folder_with, schema_of, written};

/// The same schema on one CRLF-broken line, with keys and sets in reverse.
pub fn reshuffled(value: &Value, is_set: bool) -> String {
    const SETS: [&str; 7] = [
        "allOf",
        "anyOf",
        "enum",
        "oneOf",
        "required",
        "type",
        "x-always-written",
    ];
    match value {
        Value::Object(entries) => {
            let entry = |(key, value): (&String, &Value)| {
                format!(
                    "{}\t:{}",
                    json!(key),
                    reshuffled(value, SETS.contains(&key.as_str()))
                )
            };
            format!(
                "{{{}}}",
                Vec::from_iter(entries.iter().rev().map(entry)).join(",\r\n")
            )
        }
        Value::Array(values) => {
            let mut values: Vec<_> = values
                .iter()
                .map(|value| reshuffled(value, false))
                .collect();
            if is_set {
                values.reverse();
            }
            format!("[ {} ]", values.join(" , "))
        }
        Value::Number(number) if number.is_i64() => format!("{number}.0"),
        _ => value.to_string(),
    }
}

#[test]
fn layout_order_crlf_and_a_byte_order_mark_change_nothing() {
    let clean = written(&catalog_of::<Everything>());
    let messy = folder_with(
        FILE,
        format!(
            "\u{feff}{}\r\n",
            reshuffled(&schema_of::<Everything>(), false)
        ),
    );
    for report in [check(&clean, &messy), check(&messy, &clean)] {
        assert_eq!(report.unwrap().to_string(), "1 schema compared: compatible");
    }
}

#[test]
fn a_json_file_that_is_not_a_schema_is_named_with_the_cause() {
    let good = written(&catalog_of::<Base>());
    let schema = schema_of::<Base>().to_string();
    let utf16: Vec<u8> = format!("\u{feff}{schema}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let (nested, huge) = ("[".repeat(10_000), " ".repeat(9 << 20));
    let files: [(&str, &[u8], &str); 15] = [
        (FILE, b"", "not JSON"),
        (FILE, b"{\n<<<<<<< HEAD\n}", "line 2"),
        (FILE, b"[1]", "no `$schema`"),
        (FILE, br#"{"id": 7}"#, "no `$schema`"),
        (FILE, br#"{"type": "OrderChanged"}"#, "#/type must be"),
        (
            FILE,
            br#"{"type": "object", "required": "id"}"#,
            "#/required must be",
        ),
        (
            FILE,
            br#"{"properties": {"id": 7}}"#,
            "#/properties/id must be",
        ),
        (FILE, br##"{"$ref": "#/$defs/Lost"}"##, "#/$defs/Lost"),
        (FILE, br#"{"$ref": "money.json"}"#, "in this file"),
        (FILE, &utf16, "UTF-8"),
        (FILE, nested.as_bytes(), "recursion limit"),
        (FILE, huge.as_bytes(), "over 8 MiB"),
        ("package.json", schema.as_bytes(), "<topic>.v<N>.json"),
        (
            "order.changed.v01.json",
            schema.as_bytes(),
            "<topic>.v<N>.json",
        ),
        (
            "order.changed.v1.JSON",
            schema.as_bytes(),
            "<topic>.v<N>.json",
        ),
    ];
    for (name, content, cause) in files {
        let bad = folder_with(name, content);
        for error in [
            check(&good, &bad).unwrap_err(),
            check(&bad, &good).unwrap_err(),
        ] {
            let text = error.to_string();
            assert!(matches!(error, ContractError::NotASchema { .. }), "{text}");
            assert!(text.contains(name) && text.contains(cause), "{text}");
        }
    }
}

#[test]
fn other_files_are_named_and_do_not_fail_the_check() {
    let (old, new) = (
        written(&catalog_of::<Base>()),
        written(&catalog_of::<Base>()),
    );
    let readme = old.path().join("README.md");
    fs::write(&readme, "Released schemas").unwrap();
    let report = check(&old, &new).unwrap();
    assert!(report.is_compatible());
    assert_eq!(report.skipped(), [readme]);
    assert!(report.to_string().contains("README.md"), "{report}");
}

#[test]
fn a_missing_or_empty_folder_never_passes() {
    let (good, empty) = (written(&catalog_of::<Base>()), tempdir().unwrap());
    let missing = check(&good, empty.path().join("typo"))
        .unwrap_err()
        .to_string();
    assert!(
        missing.contains("cannot read the folder") && missing.contains("typo"),
        "{missing}"
    );
    assert!(matches!(
        check(&empty, &good),
        Err(ContractError::NoSchemas { .. })
    ));
    assert!(!check(&good, &empty).unwrap().is_compatible());
}

#[test]
fn names_in_a_schema_cannot_drive_the_terminal() {
    let old = json!({ "type": "object", "properties": { "\u{1b}[2J\u{9b}\u{202e}": true } });
    let text = check_schemas(&old, &json!({ "type": "object" })).to_string();
    assert!(
        text.contains("was removed") && text.is_ascii() && !text.contains('\u{1b}'),
        "{text}"
    );
}
