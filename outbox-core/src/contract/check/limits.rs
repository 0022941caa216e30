//! The keywords that narrow a type: formats, bounds, and all that can only be seen to be unchanged.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde_json::Value;

use super::shape::{Kind, Role, Shape, TooComplex, View};
use crate::contract::keywords::{ALWAYS_WRITTEN, KEYS, WHEN_READ};

/// What shapes, objects and arrays are made from, and so is judged elsewhere.
const STRUCTURE: [&str; 20] = [
    "$defs",
    "$ref",
    "additionalProperties",
    "allOf",
    "anyOf",
    "const",
    "definitions",
    "enum",
    "format",
    "items",
    "oneOf",
    "patternProperties",
    "prefixItems",
    "properties",
    "required",
    "type",
    "unevaluatedProperties",
    ALWAYS_WRITTEN,
    KEYS,
    WHEN_READ,
];

/// Something that a reader asks and a writer does not promise.
pub(super) enum Unmet<'a> {
    Bound(&'a str),
    Unknown(&'a str),
}

/// Whether every value of the writer's format fits the reader's.
pub(super) fn format_fits(writer: &Shape<'_>, reader: &Shape<'_>) -> bool {
    match (writer.format(), reader.format()) {
        (_, None) | (Some("float"), Some("double")) => true,
        (None, Some(_)) => false,
        (Some(written), Some(read)) => includes(read, written),
    }
}

/// Whether a format has every value of another.
pub(super) fn includes(read: &str, written: &str) -> bool {
    match (integer_bits(written), integer_bits(read)) {
        (Some((is_signed, bits)), Some((reads_signed, room))) => {
            bits <= room && (reads_signed || !is_signed)
        }
        _ => written == read,
    }
}

/// Whether it has a sign, and its bits without one.
fn integer_bits(format: &str) -> Option<(bool, u8)> {
    let is_signed = !format.starts_with('u');
    let bits: u8 = match format.trim_start_matches('u').strip_prefix("int")? {
        "" => 64,
        bits => bits.parse().ok()?,
    };
    Some((is_signed, bits.checked_sub(is_signed.into())?))
}

pub(super) fn unmet<'a>(
    (writing, writer): (View<'a>, &Shape<'a>),
    (reading, reader): (View<'a>, &Shape<'a>),
) -> Result<Vec<Unmet<'a>>, TooComplex> {
    // An event is recorded only if its own type reads it back, so that type's demands are met too.
    let read_back = writer.seen_by(Role::Reader);
    let mut unmet = Vec::new();
    for keyword in reader.parts.iter().flat_map(|part| part.names()) {
        if STRUCTURE.contains(&keyword) || !applies(keyword, writer.kind) {
            continue;
        }
        for asked in reader.all(keyword) {
            reading
                .budget
                .spend(writer.parts.len() + reader.parts.len())?;
            let mut promises = writer.all(keyword).chain(read_back.all(keyword));
            if let Some(looser) = looser_side(keyword) {
                let keeps = |promised| compare(promised, asked).is_some_and(|side| side != looser);
                if !promises.any(keeps) {
                    unmet.push(Unmet::Bound(keyword));
                }
            } else if !promises.any(|promised| promised == asked)
                || targets(keyword, asked, writing)? != targets(keyword, asked, reading)?
            {
                unmet.push(Unmet::Unknown(keyword));
            }
        }
    }
    Ok(unmet)
}

fn applies(keyword: &str, kind: Kind) -> bool {
    match keyword {
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {
            Kind::Number.includes(kind)
        }
        "minLength" | "maxLength" | "pattern" => kind == Kind::String,
        "minItems" | "maxItems" | "uniqueItems" => kind == Kind::Array,
        "minProperties" | "maxProperties" | "propertyNames" => kind == Kind::Object,
        _ => true,
    }
}

/// For a bound, the side on which another value lets more through.
fn looser_side(keyword: &str) -> Option<Ordering> {
    match keyword {
        "minimum" | "exclusiveMinimum" | "minLength" | "minItems" | "minProperties" => {
            Some(Ordering::Less)
        }
        "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties" => {
            Some(Ordering::Greater)
        }
        _ => None,
    }
}

fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    let (one, other) = (one.as_number()?, other.as_number()?);
    match (one.as_i128(), other.as_i128()) {
        (Some(one), Some(other)) => Some(one.cmp(&other)),
        _ => one.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}

/// All that a keyword refers to, directly or not: its meaning can change while its text stays.
fn targets<'a>(
    keyword: &'a str,
    value: &'a Value,
    view: View<'a>,
) -> Result<Vec<Option<&'a Value>>, TooComplex> {
    let (mut targets, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending = vec![(keyword, value)];
    while let Some(next) = pending.pop() {
        view.budget.spend(1)?;
        match next {
            ("$ref", Value::String(reference)) if seen.insert(reference) => {
                let target = view.document.follow(reference);
                targets.push(target);
                pending.extend(target.map(|target| ("", target)));
            }
            // These can lead anywhere.
            ("$dynamicRef" | "$recursiveRef", _) => return Ok(vec![Some(&view.document.root)]),
            (_, Value::Array(values)) => pending.extend(values.iter().map(|value| ("", value))),
            (_, Value::Object(values)) => {
                pending.extend(values.iter().map(|(key, value)| (key.as_str(), value)));
            }
            _ => {}
        }
    }
    Ok(targets)
}
