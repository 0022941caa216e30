//! Schema files, read into a form in which layout and descriptions make no difference.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::contract::ContractError;
use crate::contract::folder::{self, SchemaId};
use crate::contract::keywords::{ALWAYS_WRITTEN, EVENT, WHEN_READ};

const FILE_LIMIT: u64 = 8 << 20;

/// Keywords that say nothing of which payloads are valid.
const ANNOTATIONS: [&str; 9] = [
    "$comment",
    "$id",
    "default",
    "deprecated",
    "description",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];

/// One side of a comparison.
#[derive(Default)]
pub(in crate::contract) struct Schemas {
    pub documents: BTreeMap<SchemaId, Document>,
    /// What else the folder holds.
    pub skipped: Vec<PathBuf>,
}

impl Schemas {
    pub fn read(dir: &Path) -> Result<Self, ContractError> {
        let mut schemas = Self::default();
        for path in folder::entries(dir)? {
            let is_json = (path.extension()).is_some_and(|end| end.eq_ignore_ascii_case("json"));
            if !is_json {
                schemas.skipped.push(path);
                continue;
            }
            let Some(id) = SchemaId::of_file(&path) else {
                let reason = "its name is not <topic>.v<N>.json; rename it, or move it away";
                return Err(ContractError::not_a_schema(&path, reason));
            };
            let document = Document::new(read_json(&path)?, &path)?;
            schemas.documents.insert(id, document);
        }
        Ok(schemas)
    }
}

fn read_json(path: &Path) -> Result<Value, ContractError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(ContractError::io("read", path))?;
    let refuse = |reason: String| ContractError::not_a_schema(path, reason);
    if bytes.len() as u64 > FILE_LIMIT {
        return Err(refuse(format!("it is over {} MiB", FILE_LIMIT >> 20)));
    }
    let text =
        str::from_utf8(&bytes).map_err(|error| refuse(format!("save it as UTF-8: {error}")))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| refuse(format!("it is not JSON: {error}")))
}

/// A well-formed schema whose references all lead somewhere.
pub(in crate::contract) struct Document {
    /// As it was given.
    pub source: Value,
    /// Without annotations, and with sets in order.
    pub(super) root: Value,
}

impl Document {
    pub fn new(source: Value, path: &Path) -> Result<Self, ContractError> {
        let refuse = |reason: String| ContractError::not_a_schema(path, reason);
        let signs = [
            "$schema",
            "$ref",
            "type",
            "properties",
            "allOf",
            "anyOf",
            "oneOf",
        ];
        if !signs.iter().any(|keyword| source.get(keyword).is_some()) {
            return Err(refuse("it has no `$schema`, `type` or `properties`".into()));
        }
        let mut root = source.clone();
        root.sort_all_objects();
        let mut tidying = Tidying::default();
        tidying.schema(&mut root, "#").map_err(refuse)?;
        if let Value::Object(keywords) = &mut root {
            // These are compared on their own.
            keywords.retain(|keyword, _| keyword != "$schema" && keyword != EVENT);
        }
        let document = Self { source, root };
        let leads_nowhere = |reference: &&String| {
            !(document.follow(reference)).is_some_and(|to| to.is_object() || to.is_boolean())
        };
        match tidying.references.iter().find(leads_nowhere) {
            Some(lost) => Err(refuse(format!(
                "its `$ref` {lost:?} is not a schema in this file"
            ))),
            None => Ok(document),
        }
    }

    /// Whether only layout and order tell the two apart. A new description counts as a difference.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let [this, other] = [self, other].map(|document| {
            let mut schema = document.source.clone();
            respell_numbers(&mut schema);
            schema.sort_all_objects();
            sort_sets(&mut schema);
            schema
        });
        this == other
    }

    pub(super) fn follow(&self, reference: &str) -> Option<&Value> {
        let pointer = percent_decode_str(reference.strip_prefix('#')?);
        self.root.pointer(&pointer.decode_utf8().ok()?)
    }
}

/// A walk over every schema in a document. The JSON parser has bounded its depth.
#[derive(Default)]
struct Tidying {
    references: Vec<String>,
}

impl Tidying {
    fn schema(&mut self, schema: &mut Value, at: &str) -> Result<(), String> {
        match schema {
            Value::Bool(_) => Ok(()),
            Value::Object(keywords) => self.keywords(keywords, at, false),
            _ => Err(format!("{at} must be an object, true or false")),
        }
    }

    fn keywords(
        &mut self,
        keywords: &mut Map<String, Value>,
        at: &str,
        nullable: bool,
    ) -> Result<(), String> {
        keywords.retain(|keyword, _| !ANNOTATIONS.contains(&keyword.as_str()));
        for (keyword, value) in keywords {
            if !(nullable && value.is_null()) {
                self.keyword(keyword, value, &below(at, keyword))?;
            }
        }
        Ok(())
    }

    fn keyword(&mut self, keyword: &str, value: &mut Value, at: &str) -> Result<(), String> {
        let must_be = |what: &str| format!("{at} must be {what}");
        match keyword {
            "$defs" | "definitions" | "dependentSchemas" | "patternProperties" | "properties" => {
                for (name, schema) in value.as_object_mut().ok_or_else(|| must_be("an object"))? {
                    self.schema(schema, &below(at, name))?;
                }
            }
            "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
                let schemas = value.as_array_mut().ok_or_else(|| must_be("an array"))?;
                for (index, schema) in schemas.iter_mut().enumerate() {
                    self.schema(schema, &format!("{at}/{index}"))?;
                }
            }
            "additionalProperties"
            | "contains"
            | "else"
            | "if"
            | "items"
            | "not"
            | "propertyNames"
            | "then"
            | "unevaluatedItems"
            | "unevaluatedProperties" => {
                self.schema(value, at)?;
            }
            WHEN_READ => {
                let keywords = value.as_object_mut().ok_or_else(|| must_be("an object"))?;
                self.keywords(keywords, at, true)?;
            }
            "$ref" => {
                let reference = value.as_str().ok_or_else(|| must_be("a string"))?;
                self.references.push(reference.to_owned());
            }
            "type" => {
                if !value.is_array() {
                    *value = Value::Array(vec![value.take()]);
                }
                let is_type = |name: &Value| Kind::ALL.iter().any(|kind| name == kind.name());
                sort_set(value, is_type).ok_or_else(|| must_be("one or more JSON types"))?;
            }
            "required" | ALWAYS_WRITTEN => {
                sort_set(value, Value::is_string).ok_or_else(|| must_be("an array of names"))?;
            }
            "enum" => {
                respell_numbers(value);
                sort_set(value, |_| true).ok_or_else(|| must_be("an array"))?;
            }
            _ => respell_numbers(value),
        }
        Ok(())
    }
}

/// A place for an error to name. It stops growing, or a long name would be copied for each child.
fn below(at: &str, name: &str) -> String {
    let mut place = format!("{at}/{name}");
    place.truncate(place.floor_char_boundary(500));
    place
}

fn sort_set(value: &mut Value, is_member: impl Fn(&Value) -> bool) -> Option<()> {
    let members = value.as_array_mut()?;
    members.sort_by_cached_key(Value::to_string);
    members.iter().all(is_member).then_some(())
}

fn sort_sets(value: &mut Value) {
    const SETS: [&str; 7] = [
        "allOf",
        "anyOf",
        "enum",
        "oneOf",
        "required",
        "type",
        ALWAYS_WRITTEN,
    ];
    match value {
        Value::Array(values) => values.iter_mut().for_each(sort_sets),
        Value::Object(keywords) => {
            for (keyword, value) in keywords {
                sort_sets(value);
                if SETS.contains(&keyword.as_str()) {
                    sort_set(value, |_| true);
                }
            }
        }
        _ => {}
    }
}

/// Formatters turn `1.0` into `1`.
fn respell_numbers(value: &mut Value) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(respell_numbers),
        Value::Object(values) => values.values_mut().for_each(respell_numbers),
        _ => {
            let whole = value
                .as_f64()
                .filter(|n| n.fract() == 0.0 && n.abs() < 9e15);
            if let Some(whole) = whole {
                *value = (whole as i64).into();
            }
        }
    }
}

/// A type of JSON Schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Array,
    Boolean,
    Integer,
    Null,
    Number,
    Object,
    String,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Array,
        Self::Boolean,
        Self::Integer,
        Self::Null,
        Self::Number,
        Self::Object,
        Self::String,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Array => "array",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Null => "null",
            Self::Number => "number",
            Self::Object => "object",
            Self::String => "string",
        }
    }

    pub fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Number, Self::Integer)
    }

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Array(_) => Self::Array,
            Value::Bool(_) => Self::Boolean,
            Value::Null => Self::Null,
            Value::Number(number) if number.is_f64() => Self::Number,
            Value::Number(_) => Self::Integer,
            Value::Object(_) => Self::Object,
            Value::String(_) => Self::String,
        }
    }
}
