//! Finds the values that JSON writes as `null` although they are something else.

use std::fmt;

use serde::ser::{self, Serialize, Serializer};

/// A value that is written as `null`.
pub(super) struct FalseNull {
    /// From the value up to the event.
    segments: Vec<String>,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// NaN or an infinity.
    NotFinite(f64),
    /// Such as `Some(None)`, which serde reads as `None` unless told otherwise.
    SomeNull,
}

impl FalseNull {
    /// Such as `lines[2].weight`.
    pub fn path(&self) -> String {
        let path: String = self.segments.iter().rev().map(String::as_str).collect();
        path.strip_prefix('.').unwrap_or(&path).to_owned()
    }
}

/// Whatever fails to serialize has already failed to become JSON, so errors are not looked at.
pub(super) fn find(value: &impl Serialize) -> Vec<FalseNull> {
    let mut found = Vec::new();
    let _ = value.serialize(Finder(&mut found));
    found
}

/// Answers whether the value is written as `null`. A path is built only for what is found.
struct Finder<'a>(&'a mut Vec<FalseNull>);

type Error = serde_json::Error;
type IsNull = Result<bool, Error>;

impl<'a> Finder<'a> {
    fn found(self, cause: Cause) -> IsNull {
        let segments = Vec::new();
        self.0.push(FalseNull { segments, cause });
        Ok(true)
    }

    fn members(self, variant: Option<&'static str>) -> Result<Members<'a>, Error> {
        Ok(Members {
            found: self.0,
            variant,
            count: 0,
            key: String::new(),
        })
    }
}

macro_rules! never_null {
    ($($method:ident($($argument:ty),*))*) => {
        $(fn $method(self, $(_: $argument),*) -> IsNull {
            Ok(false)
        })*
    };
}

impl<'a> Serializer for Finder<'a> {
    type Ok = bool;
    type Error = Error;
    type SerializeSeq = Members<'a>;
    type SerializeTuple = Members<'a>;
    type SerializeTupleStruct = Members<'a>;
    type SerializeTupleVariant = Members<'a>;
    type SerializeMap = Members<'a>;
    type SerializeStruct = Members<'a>;
    type SerializeStructVariant = Members<'a>;

    never_null! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    fn collect_str<T: ?Sized + fmt::Display>(self, _: &T) -> IsNull {
        Ok(false)
    }

    fn serialize_f32(self, number: f32) -> IsNull {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> IsNull {
        if number.is_finite() {
            return Ok(false);
        }
        self.found(Cause::NotFinite(number))
    }

    fn serialize_none(self) -> IsNull {
        Ok(true)
    }

    fn serialize_unit(self) -> IsNull {
        Ok(true)
    }

    fn serialize_unit_struct(self, _: &'static str) -> IsNull {
        Ok(true)
    }

    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> IsNull {
        let before = self.0.len();
        let is_null = value.serialize(Finder(self.0))?;
        if is_null && self.0.len() == before {
            return self.found(Cause::SomeNull);
        }
        Ok(is_null)
    }

    fn serialize_newtype_struct<T: ?Sized + Serialize>(self, _: &'static str, value: &T) -> IsNull {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: ?Sized + Serialize>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> IsNull {
        self.members(None)?.field(variant, value).map(|()| false)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Members<'a>, Error> {
        self.members(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Members<'a>, Error> {
        self.members(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Members<'a>, Error> {
        self.members(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<'a>, Error> {
        self.members(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Members<'a>, Error> {
        self.members(None)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Members<'a>, Error> {
        self.members(None)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<'a>, Error> {
        self.members(Some(variant))
    }
}

/// Walks the members of an array or object.
struct Members<'a> {
    found: &'a mut Vec<FalseNull>,
    variant: Option<&'static str>,
    count: usize,
    /// A map's key, while its value is awaited.
    key: String,
}

impl Members<'_> {
    fn member<T: ?Sized + Serialize>(
        &mut self,
        value: &T,
        segment: impl Fn() -> String,
    ) -> Result<(), Error> {
        let before = self.found.len();
        value.serialize(Finder(self.found))?;
        for null in &mut self.found[before..] {
            null.segments.push(segment());
            null.segments
                .extend(self.variant.map(|name| format!(".{name}")));
        }
        Ok(())
    }

    fn field<T: ?Sized + Serialize>(&mut self, name: &str, value: &T) -> Result<(), Error> {
        self.member(value, || format!(".{name}"))
    }

    fn element<T: ?Sized + Serialize>(&mut self, value: &T) -> Result<(), Error> {
        let index = self.count;
        self.count += 1;
        self.member(value, || format!("[{index}]"))
    }
}

macro_rules! members {
    ($($kind:ident::$method:ident($($name:ident)?) => $walk:ident;)*) => {
        $(impl ser::$kind for Members<'_> {
            type Ok = bool;
            type Error = Error;

            fn $method<T: ?Sized + Serialize>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), Error> {
                self.$walk($($name,)? value)
            }

            fn end(self) -> IsNull {
                Ok(false)
            }
        })*
    };
}

members! {
    SerializeSeq::serialize_element() => element;
    SerializeTuple::serialize_element() => element;
    SerializeTupleStruct::serialize_field() => element;
    SerializeTupleVariant::serialize_field() => element;
    SerializeStruct::serialize_field(name) => field;
    SerializeStructVariant::serialize_field(name) => field;
}

impl ser::SerializeMap for Members<'_> {
    type Ok = bool;
    type Error = Error;

    fn serialize_key<T: ?Sized + Serialize>(&mut self, key: &T) -> Result<(), Error> {
        self.key = key_text(key);
        Ok(())
    }

    fn serialize_value<T: ?Sized + Serialize>(&mut self, value: &T) -> Result<(), Error> {
        let key = std::mem::take(&mut self.key);
        self.field(&key, value)
    }

    fn serialize_entry<K, V>(&mut self, key: &K, value: &V) -> Result<(), Error>
    where
        K: ?Sized + Serialize,
        V: ?Sized + Serialize,
    {
        self.member(value, || format!(".{}", key_text(key)))
    }

    fn end(self) -> IsNull {
        Ok(false)
    }
}

fn key_text<T: ?Sized + Serialize>(key: &T) -> String {
    let json = serde_json::to_string(key).unwrap_or_default();
    json.trim_matches('"').to_owned()
}
