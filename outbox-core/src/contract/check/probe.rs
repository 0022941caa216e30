//! What a type demands of a payload beyond its schema, found by having it read samples.
//!
//! schemars calls every `Option` optional, but under `with` or `deserialize_with` serde needs the field
//! unless it has a `default`. And a map's schema hardly says what its keys are.

use std::collections::HashSet;
use std::panic::catch_unwind;
use std::path::Path;
use std::ptr;

use serde_json::{Value, json};

use super::Document;
use super::object::Object;
use super::sample::{Sampler, TEXTS, identity};
use super::shape::{Budget, Keywords, Kind, Part, Role, Shape, TooComplex, View};
use crate::contract::keywords::{ANY_KEY, KEYS};

/// Reads a payload as the event's type.
type Read = fn(&str) -> serde_json::Result<()>;

/// Formats of keys that are tried before those of [`TEXTS`]. The first that is read names the map's.
const KEY_TEXTS: [(&str, &str); 4] = [
    (ANY_KEY, "any text"),
    ("integer", "127"),
    ("char", "a"),
    ("boolean", "true"),
];

enum Demand {
    Field(String),
    Keys(String),
}

/// Adds what it finds to a reader's schema. A part for which no sample is read stays as it is.
pub(in crate::contract) fn add_demands(schema: &mut Value, read: Read) {
    let Ok(document) = Document::new(schema.clone(), Path::new("")) else {
        return;
    };
    let view = View {
        document: &document,
        role: Role::Reader,
        budget: &Budget::new(),
    };
    let mut probe = Probe {
        view,
        read,
        seen: HashSet::new(),
        found: Vec::new(),
    };
    // What was found before the budget ran out is still true.
    let _ = probe.value(&[&document.root], &Value::Null, "");
    for (part, demand) in probe.found {
        let is_part = |value: &Value| value.as_object().is_some_and(|it| ptr::eq(it, part));
        let at = places(&document.root, "", &is_part).pop();
        let Some(Value::Object(keywords)) = at.and_then(|at| schema.pointer_mut(&at)) else {
            continue;
        };
        match demand {
            Demand::Keys(format) => drop(keywords.insert(KEYS.into(), format.into())),
            Demand::Field(name) => {
                if let Value::Array(names) = keywords.entry("required").or_insert(json!([])) {
                    names.push(name.into());
                }
            }
        }
    }
}

struct Probe<'a> {
    view: View<'a>,
    read: Read,
    seen: HashSet<Vec<*const Value>>,
    found: Vec<(&'a Keywords, Demand)>,
}

type Step = Result<(), TooComplex>;

/// Each method takes a whole payload that the type reads, and the JSON pointer of a place in it.
impl<'a> Probe<'a> {
    fn value(&mut self, schemas: &[&'a Value], payload: &Value, at: &str) -> Step {
        if !self.seen.insert(identity(self.view, schemas)) {
            return Ok(());
        }
        for shape in self.view.shapes(schemas)? {
            if matches!(shape.kind, Kind::Array | Kind::Object)
                && let Some(sample) = Sampler::new(self.view).of(&shape)?
                && let Some(payload) = self.readable(with(payload, at, sample), at)?
            {
                match shape.kind {
                    Kind::Array => self.array(&shape, &payload, at)?,
                    _ => self.object(&shape, &payload, at)?,
                }
            }
        }
        Ok(())
    }

    fn array(&mut self, shape: &Shape<'a>, payload: &Value, at: &str) -> Step {
        let length = payload
            .pointer(at)
            .and_then(Value::as_array)
            .map_or(0, Vec::len);
        (0..length.max(1))
            .try_for_each(|index| self.value(&shape.item(index), payload, &format!("{at}/{index}")))
    }

    fn object(&mut self, shape: &Shape<'a>, payload: &Value, at: &str) -> Step {
        let object = Object::of(shape, self.view.budget)?;
        for (&name, schemas) in &object.fields {
            if !object.required.contains(name) && !self.reads(&without(payload, at, name))? {
                let lists_it = |part: Part<'_>| {
                    part.get("properties")
                        .is_some_and(|all| all.get(name).is_some())
                };
                self.note(shape, lists_it, Demand::Field(name.into()));
            }
            self.value(schemas, payload, &below(at, name))?;
        }
        match object.patterns.values().next().or(object.open_rest()) {
            Some(entries) => self.map(shape, entries, payload, at),
            None => Ok(()),
        }
    }

    fn map(&mut self, shape: &Shape<'a>, entries: &[&'a Value], payload: &Value, at: &str) -> Step {
        let Some(entry) = Sampler::new(self.view).any(entries)? else {
            return Ok(());
        };
        for (format, key) in KEY_TEXTS.iter().chain(&TEXTS) {
            let place = below(at, key);
            let Some(filled) = self.readable(with(payload, &place, entry.clone()), &place)? else {
                continue;
            };
            let entry = filled.pointer(&place).unwrap_or(&entry);
            let format = match *format {
                "integer" => integer_format(|key| {
                    self.reads(&with(payload, &below(at, key), entry.clone()))
                })?,
                other => other.into(),
            };
            let has_entries = |part: Part<'_>| {
                let keywords = [
                    "patternProperties",
                    "additionalProperties",
                    "unevaluatedProperties",
                ];
                keywords.iter().any(|keyword| part.get(keyword).is_some())
            };
            self.note(shape, has_entries, Demand::Keys(format));
            return self.value(entries, &filled, &place);
        }
        Ok(())
    }

    fn note(&mut self, shape: &Shape<'a>, is_its_place: impl Fn(Part<'a>) -> bool, demand: Demand) {
        let part = shape.parts.iter().find(|&&part| is_its_place(part));
        self.found.extend(part.map(|part| (part.keywords, demand)));
    }

    /// A type may be stricter about a text than its schema, so others are tried as long as one helps.
    fn readable(&self, mut payload: Value, at: &str) -> Result<Option<Value>, TooComplex> {
        let texts = payload
            .pointer(at)
            .map(|new| places(new, at, &Value::is_string));
        let texts = texts.unwrap_or_default();
        'improving: while let Some(line) = self.failing_line(&payload)? {
            for place in &texts {
                for (_, text) in TEXTS {
                    let other = with(&payload, place, text.into());
                    if self.failing_line(&other)?.is_none_or(|later| later > line) {
                        payload = other;
                        continue 'improving;
                    }
                }
            }
            return Ok(None);
        }
        Ok(Some(payload))
    }

    fn reads(&self, payload: &Value) -> Result<bool, TooComplex> {
        Ok(self.failing_line(payload)?.is_none())
    }

    /// How far the type gets, with each value on a line of its own.
    fn failing_line(&self, payload: &Value) -> Result<Option<usize>, TooComplex> {
        let (text, read) = (format!("{payload:#}"), self.read);
        self.view.budget.spend(1 + text.len() / 64)?;
        Ok(catch_unwind(|| read(&text).err().map(|error| error.line())).unwrap_or(Some(0)))
    }
}

/// The widest integer type whose largest value is read, such as `uint32`.
fn integer_format(reads: impl Fn(&str) -> Result<bool, TooComplex>) -> Result<String, TooComplex> {
    let is_signed = reads("-1")?;
    let mut bits = 128;
    while bits > 8 && !reads(&(u128::MAX >> (128 - bits + u32::from(is_signed))).to_string())? {
        bits /= 2;
    }
    Ok(format!("{}int{bits}", if is_signed { "" } else { "u" }))
}

fn below(at: &str, name: &str) -> String {
    format!("{at}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The payload with this value at a place, which may be new in its object or array.
fn with(payload: &Value, at: &str, value: Value) -> Value {
    let mut payload = payload.clone();
    if let Some(old) = payload.pointer_mut(at) {
        *old = value;
    } else if let Some((parent, name)) = at.rsplit_once('/') {
        match payload.pointer_mut(parent) {
            Some(Value::Array(items)) => items.push(value),
            Some(Value::Object(fields)) => {
                drop(fields.insert(name.replace("~1", "/").replace("~0", "~"), value))
            }
            _ => {}
        }
    }
    payload
}

fn without(payload: &Value, at: &str, name: &str) -> Value {
    let mut payload = payload.clone();
    if let Some(Value::Object(fields)) = payload.pointer_mut(at) {
        fields.remove(name);
    }
    payload
}

/// The pointers of the wanted values within one that is at `at`.
fn places(value: &Value, at: &str, is_wanted: &dyn Fn(&Value) -> bool) -> Vec<String> {
    let inside = |name: &str, value| places(value, &below(at, name), is_wanted);
    match value {
        _ if is_wanted(value) => vec![at.into()],
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| inside(&index.to_string(), item))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, field)| inside(name, field))
            .collect(),
        _ => Vec::new(),
    }
}
