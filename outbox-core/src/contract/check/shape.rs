//! A schema as a list of plain alternatives, with references, unions and intersections multiplied out.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::Document;
pub(super) use super::document::Kind;
use crate::contract::keywords::WHEN_READ;

/// Schemas that a value must all match. With none, it can be anything.
pub(super) type AllOf<'a> = Vec<&'a Value>;

pub(super) type Keywords = Map<String, Value>;

/// How many references and unions can lie within each other with no field between them.
const NESTING_LIMIT: usize = 64;

/// The work left for one comparison. Each flattened enum multiplies the alternatives.
pub(super) struct Budget(Cell<usize>);

/// The budget is spent, or a reference leads back to itself.
pub(super) struct TooComplex;

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(2_000_000))
    }

    pub fn spend(&self, steps: usize) -> Result<(), TooComplex> {
        self.0
            .set(self.0.get().checked_sub(steps).ok_or(TooComplex)?);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Writer,
    Reader,
}

/// The keywords of one schema object, for a writer or for a reader.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub keywords: &'a Keywords,
    pub role: Role,
}

impl<'a> Part<'a> {
    pub fn get(self, keyword: &str) -> Option<&'a Value> {
        match self.differences().and_then(|read| read.get(keyword)) {
            Some(value) => (!value.is_null()).then_some(value),
            None => self.keywords.get(keyword),
        }
    }

    pub fn list(self, keyword: &str) -> &'a [Value] {
        self.get(keyword)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    pub fn names(self) -> impl Iterator<Item = &'a str> {
        let differences = self.differences().into_iter().flat_map(Map::keys);
        self.keywords.keys().chain(differences).map(String::as_str)
    }

    pub fn seen_by(self, role: Role) -> Self {
        Self { role, ..self }
    }

    fn differences(self) -> Option<&'a Keywords> {
        let differences = self.keywords.get(WHEN_READ)?.as_object();
        differences.filter(|_| self.role == Role::Reader)
    }
}

/// One way to match a schema: a value of one kind that satisfies all of the parts.
#[derive(Clone)]
pub(super) struct Shape<'a> {
    pub kind: Kind,
    /// The only value that it can have, for a `const` or a member of an `enum`.
    pub value: Option<&'a Value>,
    pub parts: Vec<Part<'a>>,
}

impl<'a> Shape<'a> {
    /// Every value that the parts give a keyword.
    pub fn all(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    pub fn format(&self) -> Option<&'a str> {
        let takes_one = matches!(self.kind, Kind::Integer | Kind::Number | Kind::String);
        self.all("format")
            .find_map(Value::as_str)
            .filter(|_| takes_one)
    }

    /// The schemas of an array's item.
    pub fn item(&self, index: usize) -> AllOf<'a> {
        let parts = self.parts.iter();
        Vec::from_iter(
            parts.filter_map(|part| part.list("prefixItems").get(index).or(part.get("items"))),
        )
    }

    pub fn seen_by(&self, role: Role) -> Self {
        let parts = self.parts.iter().map(|part| part.seen_by(role)).collect();
        Self { parts, ..*self }
    }
}

/// A document in one role.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub document: &'a Document,
    pub role: Role,
    pub budget: &'a Budget,
}

type Alternatives<'a> = Vec<Vec<Part<'a>>>;

impl<'a> View<'a> {
    pub fn shapes(self, schemas: &[&'a Value]) -> Result<Vec<Shape<'a>>, TooComplex> {
        let mut alternatives = vec![Vec::new()];
        for schema in schemas {
            alternatives = self.intersect(&alternatives, &self.alternatives(schema, 0)?)?;
        }
        let mut shapes = Vec::new();
        for parts in alternatives {
            for (kind, value) in self.kinds_and_values(&parts)? {
                self.budget.spend(1 + parts.len())?;
                let parts = parts.clone();
                shapes.push(Shape { kind, value, parts });
            }
        }
        Ok(shapes)
    }

    /// The target of a schema that is nothing but a reference, and otherwise the schema.
    pub fn target(self, schema: &'a Value) -> &'a Value {
        let alone = schema.as_object().filter(|keywords| keywords.len() == 1);
        let reference = alone.and_then(|keywords| keywords.get("$ref")?.as_str());
        reference
            .and_then(|to| self.document.follow(to))
            .unwrap_or(schema)
    }

    fn alternatives(self, schema: &'a Value, depth: usize) -> Result<Alternatives<'a>, TooComplex> {
        let part = match schema {
            Value::Bool(true) => return Ok(vec![Vec::new()]),
            Value::Bool(false) => return Ok(Vec::new()),
            Value::Object(keywords) if depth < NESTING_LIMIT => Part {
                keywords,
                role: self.role,
            },
            _ => return Err(TooComplex),
        };
        self.budget.spend(1 + part.keywords.len())?;
        let referred = match part.get("$ref").and_then(Value::as_str) {
            Some(reference) => Some(self.document.follow(reference).ok_or(TooComplex)?),
            None => None,
        };
        let mut all = vec![vec![part]];
        for schema in referred.into_iter().chain(part.list("allOf")) {
            all = self.intersect(&all, &self.alternatives(schema, depth + 1)?)?;
        }
        for union in ["anyOf", "oneOf"] {
            if part.get(union).is_some() {
                let mut any = Vec::new();
                for schema in part.list(union) {
                    any.extend(self.alternatives(schema, depth + 1)?);
                }
                all = self.intersect(&all, &any)?;
            }
        }
        Ok(all)
    }

    fn intersect(
        self,
        these: &Alternatives<'a>,
        those: &Alternatives<'a>,
    ) -> Result<Alternatives<'a>, TooComplex> {
        let mut both = Vec::new();
        for this in these {
            for that in those {
                self.budget.spend(1 + this.len() + that.len())?;
                both.push([this.as_slice(), that].concat());
            }
        }
        Ok(both)
    }

    fn kinds_and_values(
        self,
        parts: &[Part<'a>],
    ) -> Result<Vec<(Kind, Option<&'a Value>)>, TooComplex> {
        let allows = |kind: Kind| {
            let mut typed = parts.iter().filter(|part| part.get("type").is_some());
            typed.all(|part| {
                let is_listed =
                    |own: &Kind| part.list("type").iter().any(|name| name == own.name());
                Kind::ALL
                    .into_iter()
                    .filter(is_listed)
                    .any(|own| own.includes(kind))
            })
        };
        let mut lists = parts.iter().flat_map(|part| {
            let listed = part.get("enum").map(|_| part.list("enum"));
            [part.get("const").map(std::slice::from_ref), listed]
                .into_iter()
                .flatten()
        });
        let Some(first) = lists.next() else {
            let is_covered = |kind| kind == Kind::Integer && allows(Kind::Number);
            let kinds = Kind::ALL
                .into_iter()
                .filter(|&kind| allows(kind) && !is_covered(kind));
            return Ok(kinds.map(|kind| (kind, None)).collect());
        };
        let mut values: Vec<_> = first
            .iter()
            .filter(|value| allows(Kind::of(value)))
            .collect();
        for list in lists {
            self.budget.spend(values.len() + list.len())?;
            let listed: BTreeSet<_> = list.iter().map(Value::to_string).collect();
            values.retain(|value| listed.contains(&value.to_string()));
        }
        // `null` is its kind's only value, however it is spelled.
        let described = |value: &'a Value| (Kind::of(value), Some(value).filter(|v| !v.is_null()));
        Ok(values.into_iter().map(described).collect())
    }
}

/// A type in a few words, such as `int64 or null`.
pub(super) fn describe(shapes: &[Shape<'_>]) -> String {
    let name = |shape: &Shape<'_>| match shape.value {
        Some(_) => "enum".to_owned(),
        None => shape.format().unwrap_or(shape.kind.name()).to_owned(),
    };
    let names: BTreeSet<_> = shapes.iter().map(name).collect();
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| name == "null");
    if names.is_empty() {
        "nothing".to_owned()
    } else if names == ["array", "boolean", "number", "object", "string", "null"] {
        "any value".to_owned()
    } else {
        names.join(" or ")
    }
}
