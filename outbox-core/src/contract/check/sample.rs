//! The smallest value that a schema allows.

use std::ptr;

use serde_json::{Map, Value, json};

use super::object::Object;
use super::shape::{Kind, Shape, TooComplex, View};

/// A text of each format. The first is for a schema that names none.
pub(super) const TEXTS: [(&str, &str); 11] = [
    ("digit", "1"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
    ("date-time", "2026-01-31T12:00:00Z"),
    ("partial-date-time", "2026-01-31T12:00:00"),
    ("date", "2026-01-31"),
    ("partial-time", "12:00:00"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("email", "a@example.com"),
    ("uri", "https://example.com/"),
    ("empty", ""),
];

/// `None` if every value would have to contain itself.
type Sample = Result<Option<Value>, TooComplex>;

pub(super) struct Sampler<'a> {
    view: View<'a>,
    /// The schemas around the one in hand.
    open: Vec<Vec<*const Value>>,
}

impl<'a> Sampler<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self {
            view,
            open: Vec::new(),
        }
    }

    pub fn any(&mut self, schemas: &[&'a Value]) -> Sample {
        let identity = identity(self.view, schemas);
        if self.open.contains(&identity) {
            return Ok(None);
        }
        let mut shapes = self.view.shapes(schemas)?;
        shapes.sort_by_key(|shape| shape.kind != Kind::Null);
        self.open.push(identity);
        let first = shapes.iter().find_map(|shape| self.of(shape).transpose());
        self.open.pop();
        first.transpose()
    }

    /// An object has a `null` in each optional field that takes one.
    pub fn of(&mut self, shape: &Shape<'a>) -> Sample {
        if let Some(only) = shape.value {
            return Ok(Some(only.clone()));
        }
        let bound = |keyword| shape.all(keyword).find_map(Value::as_i64);
        Ok(Some(match shape.kind {
            Kind::Null => Value::Null,
            Kind::Boolean => json!(true),
            Kind::Integer | Kind::Number => {
                let least = bound("minimum").unwrap_or(1).max(1);
                json!(least.min(bound("maximum").unwrap_or(least)))
            }
            Kind::String => {
                let known = TEXTS
                    .iter()
                    .find(|(format, _)| Some(*format) == shape.format());
                json!(known.unwrap_or(&TEXTS[0]).1)
            }
            Kind::Array => {
                let mut items = Vec::new();
                while (items.len() as i64) < bound("minItems").unwrap_or(0) {
                    match self.any(&shape.item(items.len()))? {
                        Some(item) => items.push(item),
                        None => return Ok(None),
                    }
                }
                items.into()
            }
            Kind::Object => {
                let (object, mut fields) = (Object::of(shape, self.view.budget)?, Map::new());
                for (&name, schemas) in &object.fields {
                    if object.required.contains(name) {
                        let Some(value) = self.any(schemas)? else {
                            return Ok(None);
                        };
                        fields.insert(name.into(), value);
                    } else if (self.view.shapes(schemas)?.iter())
                        .any(|shape| shape.kind == Kind::Null)
                    {
                        fields.insert(name.into(), Value::Null);
                    }
                }
                fields.into()
            }
        }))
    }
}

pub(super) fn identity<'a>(view: View<'a>, schemas: &[&'a Value]) -> Vec<*const Value> {
    Vec::from_iter(
        schemas
            .iter()
            .map(|schema| ptr::from_ref(view.target(schema))),
    )
}
