//! The text form of an aggregate's id.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::Error;

/// An aggregate's id in its one text form.
///
/// Text is kept as it is, an integer is decimal, and a UUID is hyphenated in lower case. A newtype
/// is its inner value. The parts of a composite key are joined with `/`, and within a part `%`
/// becomes `%25` and `/` becomes `%2F`. An enum in a primary key is its value in the table, so in an
/// event's key serde must spell it the same.
///
/// ```
/// use outbox_core::AggregateId;
///
/// assert_eq!(AggregateId::of(&42)?.as_str(), "42");
/// assert_eq!(AggregateId::of(&("eu/west", 7))?.as_str(), "eu%2Fwest/7");
/// # Ok::<(), outbox_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct AggregateId(String);

impl AggregateId {
    /// The text form of a value, or of a tuple of them.
    pub fn of(id: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let value = serde_json::to_value(id).map_err(|error| refuse(error.to_string()))?;
        let text = match value {
            Value::Array(parts) if parts.len() > 1 => parts
                .into_iter()
                .map(|part| Ok(text_of(part)?.replace('%', "%25").replace('/', "%2F")))
                .collect::<Result<Vec<_>, Error>>()?
                .join("/"),
            Value::Array(mut only) => text_of(only.pop().unwrap_or_default())?,
            single => text_of(single)?,
        };
        if text.is_empty() {
            return Err(refuse("it is empty"));
        }
        if text.contains('\0') {
            return Err(refuse("it holds a NUL character"));
        }
        Ok(Self(text))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AggregateId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn text_of(part: Value) -> Result<String, Error> {
    match part {
        Value::String(text) => Ok(text),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Null => Err(refuse("it is missing")),
        _ => Err(refuse("use text, an integer, a UUID or a tuple of those")),
    }
}

fn refuse(reason: impl Into<String>) -> Error {
    Error::invalid("the aggregate id", reason)
}
