//! The keywords that we add to JSON Schema, and references within one.

use percent_encoding::percent_decode_str;

/// At the root: the names by which a consumer knows the event.
pub(super) const EVENT: &str = "x-event";
/// Beside `required`: fields that a reader can do without, but that are never left out.
pub(super) const ALWAYS_WRITTEN: &str = "x-always-written";
/// Keywords that have another value for a reader. `null` means that it has no such keyword.
pub(super) const WHEN_READ: &str = "x-when-read";
/// In a map: the format of its keys, such as `uint32`.
pub(super) const KEYS: &str = "x-keys";
/// The format of keys that can be any text.
pub(super) const ANY_KEY: &str = "string";

/// The name in `$defs` that a `$ref` points to.
pub(super) fn definition_name(reference: &str) -> Option<String> {
    let name = percent_decode_str(reference.strip_prefix("#/$defs/")?).decode_utf8_lossy();
    Some(name.replace("~1", "/").replace("~0", "~"))
}
