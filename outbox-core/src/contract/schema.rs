//! An event's JSON Schema: what serde writes, with notes on where reading differs.
//!
//! schemars describes writing or reading, and the check needs both. The two are laid over each other
//! so that a validator sees what is written, and either can be recovered.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Map, Value, json};

use super::check::add_demands;
use super::keywords::{ALWAYS_WRITTEN, ANY_KEY, EVENT, KEYS, WHEN_READ};
use crate::EventInfo;

pub(super) fn of(event: &EventInfo) -> Value {
    let settings = SchemaSettings::draft2020_12();
    let dialect = settings.meta_schema.clone();
    let written = generate(event, settings.clone().for_serialize());
    let mut read = generate(event, settings.for_deserialize());
    add_demands(&mut read, event.reader());
    let mut schema = steady(written);
    overlay(&mut schema, steady(read));

    schema["$schema"] = json!(dialect);
    if schema.get("title").is_none() {
        schema["title"] = event.event_type().into();
    }
    schema[EVENT] = json!({ "aggregate": event.aggregate_type(), "type": event.event_type() });
    // Any crate in the build can turn on serde_json's `preserve_order`.
    schema.sort_all_objects();
    schema
}

fn generate(event: &EventInfo, settings: SchemaSettings) -> Value {
    let mut generator = settings.into_generator();
    let mut schema = event.json_schema(&mut generator);
    let definitions = generator.take_definitions(false);
    let root = schema.ensure_object();
    if !definitions.is_empty() {
        root.insert("$defs".into(), definitions.into());
    }
    schema.to_value()
}

/// The same on every run.
fn steady(mut schema: Value) -> Value {
    let mut steady = RecursiveTransform(|schema: &mut Schema| {
        // A default such as `Uuid::new_v4` differs on every run.
        schema.remove("default");
        if let Some(Value::Array(names)) = schema.get_mut("required") {
            names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
            names.dedup();
        }
    });
    if let Ok(schema) = <&mut Schema>::try_from(&mut schema) {
        steady.transform(schema);
    }
    schema
}

/// Removes the note that a map's keys are any text, which a schema that lacks it implies.
pub(super) fn omit_text_keys(schema: &mut Value) {
    match schema {
        Value::Array(values) => values.iter_mut().for_each(omit_text_keys),
        Value::Object(keywords) => {
            keywords.retain(|keyword, value| keyword != KEYS || value != ANY_KEY);
            keywords.values_mut().for_each(omit_text_keys);
        }
        _ => {}
    }
}

/// Notes in `written` how `read` differs, as deep down as the two have the same structure.
fn overlay(written: &mut Value, read: Value) {
    if *written == read {
        return;
    }
    let mut read = keywords(read);
    let mut both = keywords(written.take());
    let mut differences = Map::new();
    // An event is recorded only if its own type reads it back.
    both.extend(read.get(KEYS).map(|keys| (KEYS.into(), keys.clone())));

    let [always, needed] = [&mut both, &mut read].map(|side| match side.remove("required") {
        Some(Value::Array(names)) => names,
        _ => Vec::new(),
    });
    let (required, spare): (Vec<_>, _) = always.into_iter().partition(|name| needed.contains(name));
    if required != needed {
        differences.insert("required".into(), needed.into());
    }

    for keyword in both.keys().filter(|&keyword| !read.contains_key(keyword)) {
        if keyword != "$defs" {
            differences.insert(keyword.clone(), Value::Null);
        }
    }
    for (keyword, theirs) in read {
        if keyword == "$defs" {
            both.entry("$defs").or_insert_with(|| json!({}));
        }
        let left_over = match both.get_mut(&keyword) {
            Some(ours) => overlay_keyword(&keyword, ours, theirs),
            None => Some(theirs),
        };
        differences.extend(left_over.map(|value| (keyword, value)));
    }

    for (keyword, names) in [("required", required), (ALWAYS_WRITTEN, spare)] {
        if !names.is_empty() {
            both.insert(keyword.into(), names.into());
        }
    }
    if !differences.is_empty() {
        both.insert(WHEN_READ.into(), differences.into());
    }
    *written = both.into();
}

/// Gives the reader's value back if it cannot be laid over the writer's.
fn overlay_keyword(keyword: &str, written: &mut Value, read: Value) -> Option<Value> {
    match (keyword, written, read) {
        (_, written, read) if *written == read => {}
        ("$defs", Value::Object(written), Value::Object(read)) => overlay_each(written, read),
        ("properties" | "patternProperties", Value::Object(written), Value::Object(read)) => {
            let same_names =
                written.len() == read.len() && read.keys().all(|name| written.contains_key(name));
            if !same_names {
                return Some(read.into());
            }
            overlay_each(written, read);
        }
        (
            "allOf" | "anyOf" | "oneOf" | "prefixItems",
            Value::Array(written),
            Value::Array(read),
        ) if written.len() == read.len() => {
            (written.iter_mut().zip(read)).for_each(|(written, read)| overlay(written, read));
        }
        ("items" | "additionalProperties" | "unevaluatedProperties", written, read) => {
            overlay(written, read);
        }
        (_, _, read) => return Some(read),
    }
    None
}

fn overlay_each(written: &mut Map<String, Value>, read: Map<String, Value>) {
    for (name, read) in read {
        match written.get_mut(&name) {
            Some(written) => overlay(written, read),
            None => drop(written.insert(name, read)),
        }
    }
}

fn keywords(schema: Value) -> Map<String, Value> {
    match schema {
        Value::Object(keywords) => keywords,
        Value::Bool(false) => Map::from_iter([("not".into(), json!({}))]),
        _ => Map::new(),
    }
}
