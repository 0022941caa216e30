//! Schemas and verdicts, held against what serde and an independent validator really do.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDate, Utc};
use outbox_core::contract::check;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rust_decimal::Decimal;
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use super::samples::Sample;
use super::types::*;
use super::{Payload, catalog_of, schema_in, written};

const VALUES: usize = 200;

struct Case {
    name: String,
    folder: TempDir,
    payloads: Vec<String>,
    decode: fn(&str) -> serde_json::Result<()>,
}

pub fn payloads_of<T: Payload + Sample>() -> Vec<String> {
    let mut rng = StdRng::seed_from_u64(202_012);
    let one = |_| serde_json::to_string(&T::sample(&mut rng)).unwrap();
    (0..VALUES).map(one).collect()
}

fn case<T: Payload + Sample>() -> Case {
    Case {
        name: type_name::<T>().replace("suite::contracts::types::", ""),
        folder: written(&catalog_of::<T>()),
        payloads: payloads_of::<T>(),
        decode: |payload| serde_json::from_str::<T>(payload).map(drop),
    }
}

fn cases() -> Vec<Case> {
    macro_rules! cases {
        ($($type:ty),* $(,)?) => { vec![$(case::<$type>()),*] };
    }
    cases![
        Everything, Base, Documented, Renamed, OptionalNote, OptionalComment, OptionalNumberNote,
        OmittedNote, RequiredNote, DefaultNote, OmittedDefaultNote, SkippedNote, UnreadNote,
        UnwrittenNote, Strict, StrictNote, MapAndNote, OnlyOptionalNote,
        Tree, NotedTree, NumberedTree, UnrolledTree, TreeThatChangesBelow, Formula, MoreFormula,
        Color, DocumentedColor, MoreColor, LowerColor,
        External, ExternalNoted, ExternalMore, ExternalWider,
        Internal, InternalNoted, InternalMore, InternalNeedy, InternalRetagged,
        Adjacent, AdjacentNoted, AdjacentSigned, Untagged, UntaggedNoted, UntaggedMore,
        Flat<OnlyNote>, Flat<OnlyOptionalNote>, Flat<Option<OnlyNote>>, Flat<Color>,
        Flat<External>, Flat<ExternalNoted>, Flat<ExternalMore>,
        Flat<Internal>, Flat<InternalNoted>, Flat<InternalMore>, Flat<Option<Internal>>,
        Flat<BTreeMap<String, i64>>, Flat<BTreeMap<String, String>>, Flat<BTreeMap<String, Value>>,
        (), bool, u8, i16, i32, u32, i64, u64, f32, f64, char, String, Value,
        Uuid, Decimal, DateTime<Utc>, NaiveDate, Option<String>, Option<Color>, Option<Decimal>,
        Vec<u8>, Vec<u32>, Vec<Card>, Vec<NotedCard>, BTreeSet<u8>, [u8; 2], (u8, u8), (u8, String),
        BTreeMap<String, i64>, BTreeMap<String, String>, BTreeMap<u32, String>, BTreeMap<i32, String>,
        BTreeMap<u64, String>, BTreeMap<Uuid, String>,
    ]
}

#[test]
fn generated_values_validate_against_their_schemas() {
    for case in cases() {
        let (name, schema) = (&case.name, schema_in(&case.folder));
        jsonschema::draft202012::meta::validate(&schema)
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        let options = jsonschema::draft202012::options().should_validate_formats(true);
        let validator = options.build(&schema).unwrap();
        for payload in &case.payloads {
            if let Err(error) = validator.validate(&serde_json::from_str(payload).unwrap()) {
                panic!("{name} wrote {payload}: {error}\n{schema:#}");
            }
        }
        let refuses_something = [json!([[[]]]), json!(true)]
            .iter()
            .any(|value| !validator.is_valid(value));
        assert!(
            refuses_something || name.ends_with("::Value"),
            "{name}: {schema}"
        );
    }
}

#[test]
fn whenever_the_check_passes_each_side_decodes_the_others_values() {
    let cases = cases();
    let (mut passed, mut really_broken) = (0, 0);
    for old in &cases {
        for new in &cases {
            let report = check(&old.folder, &new.folder).unwrap();
            let findings = report.findings();
            assert!(old.name != new.name || report.is_compatible(), "{report}");
            passed += usize::from(old.name != new.name && report.is_compatible());

            // Stronger than the verdict: each direction that really fails is named.
            for (writer, reader, is_reported) in [
                (
                    new,
                    old,
                    findings.iter().any(|one| one.breaks_old_consumers()),
                ),
                (
                    old,
                    new,
                    findings.iter().any(|one| one.breaks_stored_events()),
                ),
            ] {
                let failure = |payload| Some((payload, (reader.decode)(payload).err()?));
                if let Some((payload, error)) =
                    writer.payloads.iter().map(String::as_str).find_map(failure)
                {
                    really_broken += 1;
                    let (old, new, reader) = (&old.name, &new.name, &reader.name);
                    // A decimal's schema states no range, so only the other direction shows there.
                    let out_of_range = reader.contains("Decimal") && !report.is_compatible();
                    assert!(
                        is_reported || out_of_range,
                        "from {old} to {new}, {reader} fails on {payload}: {error}\n{report}"
                    );
                }
            }
        }
    }
    println!(
        "{} types: {passed} changes passed, {really_broken} directions really break",
        cases.len()
    );
    assert!(
        passed >= 80 && really_broken >= 10_000,
        "{passed}, {really_broken}"
    );
}
