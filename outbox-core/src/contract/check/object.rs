//! The fields of an object, gathered from all parts of its shape.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::shape::{AllOf, Budget, Part, Role, Shape, TooComplex};
use crate::contract::keywords::{ALWAYS_WRITTEN, KEYS};

#[derive(Default)]
pub(super) struct Object<'a> {
    pub fields: BTreeMap<&'a str, AllOf<'a>>,
    /// What a writer always writes, or a reader needs.
    pub required: BTreeSet<&'a str>,
    /// The entries of a map whose keys are not free text.
    pub patterns: BTreeMap<&'a str, AllOf<'a>>,
    /// Any other entry. With `None`, a writer writes none and a reader ignores them, as structs do.
    pub rest: Option<AllOf<'a>>,
    /// The format of a map's keys, if the schema has it.
    pub keys: Option<&'a str>,
}

impl<'a> Object<'a> {
    pub fn of(shape: &Shape<'a>, budget: &Budget) -> Result<Self, TooComplex> {
        let mut object = Self {
            keys: shape.all(KEYS).find_map(Value::as_str),
            ..Self::default()
        };
        for &part in &shape.parts {
            for (keyword, schemas) in [
                ("properties", &mut object.fields),
                ("patternProperties", &mut object.patterns),
            ] {
                for (name, schema) in entries(part, keyword) {
                    budget.spend(1)?;
                    schemas.entry(name).or_default().push(schema);
                }
            }
            object.required.extend(names(part, "required"));
            if part.role == Role::Writer {
                object.required.extend(names(part, ALWAYS_WRITTEN));
            }
            for keyword in ["additionalProperties", "unevaluatedProperties"] {
                if let Some(rest) = part.get(keyword) {
                    object.rest.get_or_insert_default().push(rest);
                }
            }
        }
        budget.spend(object.required.len())?;
        if shape
            .all("type")
            .chain(shape.all("properties"))
            .next()
            .is_none()
        {
            object.rest.get_or_insert_default();
        }
        for &name in &object.required {
            (object.fields.entry(name)).or_insert_with(|| object.rest.clone().unwrap_or_default());
        }
        for &part in &shape.parts {
            // An event is recorded only if its own type reads it back.
            let needed = names(part.seen_by(Role::Reader), "required");
            (object.required).extend(needed.filter(|name| object.fields.contains_key(name)));
            object.restrict_fields_of_other_parts(part, budget)?;
        }
        Ok(object)
    }

    /// Unlike `unevaluatedProperties`, `additionalProperties` knows only the fields beside it.
    fn restrict_fields_of_other_parts(
        &mut self,
        part: Part<'a>,
        budget: &Budget,
    ) -> Result<(), TooComplex> {
        if let Some(rest) = part.get("additionalProperties")
            && part.get("patternProperties").is_none()
        {
            budget.spend(self.fields.len())?;
            for (name, schemas) in &mut self.fields {
                if part
                    .get("properties")
                    .and_then(|own| own.get(name))
                    .is_none()
                {
                    schemas.push(rest);
                }
            }
        }
        Ok(())
    }

    /// Whether it has no entries but its fields and patterns.
    pub fn is_closed(&self) -> bool {
        self.rest.iter().flatten().any(|&rest| *rest == false)
    }

    /// The other entries, if there can be any.
    pub fn open_rest(&self) -> Option<&AllOf<'a>> {
        self.rest.as_ref().filter(|_| !self.is_closed())
    }

    /// The tags of an internally or adjacently tagged variant, such as `kind="card"`.
    pub fn tag(&self) -> Option<String> {
        let tags = self.required.iter().filter_map(|&name| {
            let value = self
                .fields
                .get(name)?
                .iter()
                .find_map(|schema| schema.get("const"))?;
            Some(format!("{name}={value}"))
        });
        let tags: Vec<_> = tags.collect();
        (!tags.is_empty()).then(|| tags.join(","))
    }

    /// What tells this variant of an enum from the others: its tags, or its only key.
    pub fn variant(&self) -> Option<String> {
        self.tag().or_else(|| {
            let key = self.required.first()?;
            (self.is_closed() && self.fields.len() == 1).then(|| Value::from(*key).to_string())
        })
    }
}

fn entries<'a>(part: Part<'a>, keyword: &str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let entries = part
        .get(keyword)
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    entries.map(|(name, schema)| (name.as_str(), schema))
}

fn names<'a>(part: Part<'a>, keyword: &str) -> impl Iterator<Item = &'a str> {
    part.list(keyword).iter().filter_map(Value::as_str)
}
