//! The verdict on each kind of change.

use std::collections::BTreeMap;

use outbox_core::DomainEvent;
use outbox_core::contract::{Catalog, check};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::types::*;
use super::{Changed, Payload, catalog_of, check_schemas, schema_of, summary, written};

#[track_caller]
pub fn change<Old: Payload, New: Payload>(expected: &[&str]) {
    edit(schema_of::<Old>(), schema_of::<New>(), expected);
}

#[track_caller]
fn edit(old: Value, new: Value, expected: &[&str]) {
    let report = check_schemas(&old, &new);
    assert_eq!(summary(&report), expected, "{report}");
    assert_eq!(report.is_compatible(), expected.is_empty());
}

#[test]
fn a_new_optional_field_passes_wherever_it_is() {
    change::<Base, OptionalNote>(&[]);
    change::<Base, OmittedNote>(&[]);
    change::<Base, DefaultNote>(&[]);
    change::<Base, Flat<OnlyOptionalNote>>(&[]);
    change::<Tree, NotedTree>(&[]);
    change::<Vec<Card>, Vec<NotedCard>>(&[]);
    change::<External, ExternalNoted>(&[]);
    change::<Internal, InternalNoted>(&[]);
    change::<Adjacent, AdjacentNoted>(&[]);
    change::<Untagged, UntaggedNoted>(&[]);
    change::<Flat<External>, Flat<ExternalNoted>>(&[]);
    change::<Flat<Internal>, Flat<InternalNoted>>(&[]);
    change::<(Everything, Card), (Everything, NotedCard)>(&[]);
}

#[test]
fn what_leaves_the_wire_alone_passes() {
    change::<Base, Documented>(&[]);
    change::<Base, SkippedNote>(&[]);
    change::<Color, DocumentedColor>(&[]);
    change::<Option<DocumentedColor>, Option<Color>>(&[]);
    change::<RequiredNote, Flat<OnlyNote>>(&[]);
    change::<Tree, UnrolledTree>(&[]);
    change::<[u8; 2], (u8, u8)>(&[]);
    change::<Strict, Base>(&[]);
}

#[test]
fn a_removed_or_renamed_field_is_reported_even_if_it_was_optional() {
    change::<RequiredNote, Base>(&["$.note FieldRemoved consumers"]);
    change::<OptionalNote, Base>(&["$.note FieldRemoved consumers"]);
    change::<UnreadNote, Base>(&["$.note FieldRemoved consumers"]);
    change::<OptionalNote, OptionalComment>(&["$.note FieldRemoved consumers"]);
    change::<Base, Renamed>(&[
        "$.id FieldRemoved consumers",
        "$.number FieldRequired stored",
    ]);
    change::<Vec<NotedCard>, Vec<Card>>(&["$[*].note FieldRemoved consumers"]);
    change::<Flat<BTreeMap<String, i64>>, Base>(&["$.* FieldRemoved consumers"]);
}

#[test]
fn a_field_may_be_required_only_if_it_was_always_written() {
    change::<Base, RequiredNote>(&["$.note FieldRequired stored"]);
    change::<OmittedDefaultNote, RequiredNote>(&["$.note FieldRequired stored"]);
    change::<RequiredNote, OmittedDefaultNote>(&["$.note FieldLeftOut consumers"]);
    change::<RequiredNote, DefaultNote>(&[]);
    change::<DefaultNote, OmittedDefaultNote>(&[]);
    change::<Internal, InternalNeedy>(&[r#"$[kind="Bank"].bic FieldRequired stored"#]);
}

#[test]
fn a_changed_type_is_reported_with_the_direction_that_it_breaks() {
    change::<Field<i64>, Field<String>>(&["$.value TypeChanged both"]);
    change::<Field<i32>, Field<i64>>(&["$.value TypeChanged consumers"]);
    change::<Field<i64>, Field<u32>>(&["$.value TypeChanged stored"]);
    change::<Field<String>, Field<Uuid>>(&["$.value TypeChanged stored"]);
    change::<Field<String>, Field<Option<String>>>(&["$.value TypeChanged consumers"]);
    change::<Field<f64>, Field<Decimal>>(&["$.value TypeChanged consumers"]);
    change::<External, ExternalWider>(&["$.Split[1] TypeChanged consumers"]);
    change::<Tree, TreeThatChangesBelow>(&["$.children[*].name TypeChanged both"]);
    change::<[u8; 2], Vec<u8>>(&["$ BoundChanged consumers", "$ BoundChanged consumers"]);
}

#[test]
fn a_new_variant_is_reported_however_the_enum_is_tagged() {
    let added = &["$ VariantAdded consumers"];
    change::<Color, MoreColor>(added);
    change::<External, ExternalMore>(added);
    change::<Internal, InternalMore>(added);
    change::<Untagged, UntaggedMore>(added);
    change::<Formula, MoreFormula>(&[added[0], "$.Negated VariantAdded consumers"]);
    change::<Flat<External>, Flat<ExternalMore>>(added);
    change::<Flat<Option<Internal>>, Flat<Option<InternalMore>>>(added);
    change::<Field<MoreColor>, Field<Color>>(&["$.value VariantRemoved stored"]);
}

#[test]
fn a_new_field_is_reported_where_old_consumers_would_not_ignore_it() {
    change::<Strict, StrictNote>(&["$.note FieldRefused consumers"]);
    change::<Flat<BTreeMap<String, String>>, MapAndNote>(&[
        "$ TypeChanged stored",
        "$.note TypeChanged both",
    ]);
    change::<UnwrittenNote, DefaultNote>(&["$.note TypeChanged consumers"]);
}

#[test]
fn a_report_gives_the_file_the_path_the_change_and_the_remedy() {
    let report = check_schemas(
        &schema_of::<Field<(i32, Color)>>(),
        &schema_of::<Field<(String, MoreColor)>>(),
    );
    assert_eq!(
        report.to_string(),
        r#"order.changed.v1.json at $.value[0]: the type changed from int32 to string
  breaks: old consumers reading new events, and new consumers reading stored events
  remedy: keep the type and add an optional field for the new one, or make this version 2 with an upgrade

order.changed.v1.json at $.value[1]: the enum has a new variant "Blue"
  breaks: old consumers reading new events
  remedy: say it in a new optional field or a new event, or make this version 2 with an upgrade

1 schema compared: 2 breaking changes"#
    );
}

#[test]
fn an_event_may_give_way_to_a_later_version_but_not_vanish_or_change_its_name() {
    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    #[event(topic = "order.changed")]
    struct OrderEdited {
        id: u32,
    }
    #[derive(Serialize, Deserialize, JsonSchema, DomainEvent)]
    struct OrderPaid {}

    let first = catalog_of::<Base>();
    let second = Catalog::new().with::<Changed<Renamed, 2>>();
    let paid = Catalog::new().with::<OrderPaid>();
    let verdict = |old: &Catalog, new: &Catalog| check(written(old), written(new)).unwrap();

    let both = verdict(&first, &first.clone().and(second.clone()));
    assert_eq!(
        both.to_string(),
        "new: order.changed.v2.json\n1 schema compared: compatible"
    );
    let raised = verdict(&first, &second);
    assert!(raised.is_compatible());
    assert!(
        raised
            .to_string()
            .contains("superseded: order.changed.v1.json"),
        "{raised}"
    );
    assert_eq!(summary(&verdict(&second, &first)), ["$ EventRemoved both"]);
    assert_eq!(summary(&verdict(&first, &paid)), ["$ EventRemoved both"]);
    let renamed = Catalog::new().with::<OrderEdited>();
    assert_eq!(summary(&verdict(&first, &renamed)), ["$ EventRenamed both"]);
}

fn object_with(keyword: &str, value: Value) -> Value {
    json!({ "type": "object", "properties": { "a": { "type": "string", keyword: value } } })
}

#[test]
fn a_keyword_that_cannot_be_judged_is_reported_when_it_changes_and_only_then() {
    for (keyword, one, other) in [
        ("pattern", json!("^a"), json!("^b")),
        ("not", json!({ "const": "a" }), json!({ "const": "b" })),
        ("contentEncoding", json!("base64"), json!("base32")),
        ("x-unit", json!("cents"), json!("euros")),
    ] {
        let (plain, one) = (object_with("title", json!("")), object_with(keyword, one));
        edit(
            one.clone(),
            object_with(keyword, other),
            &["$.a Unjudged both"],
        );
        edit(plain.clone(), one.clone(), &["$.a Unjudged stored"]);
        edit(one.clone(), plain, &["$.a Unjudged consumers"]);
        let mut extended = one.clone();
        extended["properties"]["b"] = json!({ "type": "integer" });
        edit(one, extended, &[]);
    }

    let [old, new] = ["a", "b"].map(|word| {
        let mut schema = object_with("not", json!({ "$ref": "#/$defs/word" }));
        schema["$defs"] = json!({ "word": { "const": word } });
        schema
    });
    edit(old, new, &["$.a Unjudged both"]);

    let overlapping = json!([{ "type": "string" }, { "type": "string", "maxLength": 3 }]);
    edit(
        json!({ "anyOf": overlapping }),
        json!({ "oneOf": overlapping }),
        &["$ Unjudged stored"],
    );
}

#[test]
fn a_field_that_is_named_like_an_annotation_is_still_a_field() {
    let [old, new] =
        ["string", "integer"].map(|kind| json!({ "properties": { "title": { "type": kind } } }));
    edit(old, new, &["$.title TypeChanged both"]);
}

#[test]
fn a_schema_too_tangled_to_judge_is_reported_and_the_check_ends() {
    let choice = |n: usize| json!({ "anyOf": [{ "required": [format!("a{n}")] }, { "required": [format!("b{n}")] }] });
    let exploding = json!({ "type": "object", "allOf": (0..60).map(choice).collect::<Vec<_>>() });
    let circular = json!({ "type": "object", "anyOf": [{ "$ref": "#" }, { "$ref": "#" }] });
    for old in [exploding, circular] {
        let mut new = old.clone();
        new["properties"] = json!({ "note": true });
        edit(old.clone(), old.clone(), &[]);
        edit(old, new, &["$ Unjudged both"]);
    }
}

#[test]
fn large_schemas_are_judged_in_full() {
    let large = |variants: usize, last: &str| {
        let link = |n: usize| {
            (
                format!("T{n}"),
                json!({ "type": "object", "properties": { "n": { "$ref": format!("#/$defs/T{}", n + 1) } } }),
            )
        };
        let mut types: serde_json::Map<_, _> = (0..1000).map(link).collect();
        types.insert("T1000".into(), json!({ "type": last }));
        let codes: Vec<_> = (0..variants).map(|n| format!("c{n}")).collect();
        json!({ "type": "object", "$defs": types, "properties": { "code": { "enum": codes }, "n": { "$ref": "#/$defs/T0" } } })
    };
    let deep = format!("${} TypeChanged both", ".n".repeat(1001));
    edit(
        large(10_000, "string"),
        large(10_001, "boolean"),
        &["$.code VariantAdded consumers", &deep],
    );
}
