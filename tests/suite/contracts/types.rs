//! Payload types in families, where each member is an edit of another.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDate, Utc};
use rust_decimal::Decimal;
use uuid::Uuid;

use super::samples::{Sample, enums, structs};

structs! {
    Field<T> { value: T }
    Flat<T> { id: u32, #[serde(flatten)] rest: T }

    Base { id: u32 }
    /// The same under another name.
    Documented { /** Which one. */ #[serde(rename = "id")] number: u32 }
    Renamed { number: u32 }
    OptionalNote { id: u32, note: Option<String> }
    OptionalComment { id: u32, comment: Option<String> }
    OptionalNumberNote { id: u32, note: Option<i64> }
    OmittedNote { id: u32, #[serde(skip_serializing_if = "Option::is_none")] note: Option<String> }
    RequiredNote { id: u32, note: String }
    DefaultNote { id: u32, #[serde(default)] note: String }
    OmittedDefaultNote { id: u32, #[serde(default, skip_serializing_if = "String::is_empty")] note: String }
    SkippedNote { id: u32, #[serde(skip)] _note: String }
    UnreadNote { id: u32, #[serde(skip_deserializing)] note: String }
    UnwrittenNote { id: u32, #[serde(default, skip_serializing, rename = "note")] _note: i64 }
    OnlyNote { note: String }
    OnlyOptionalNote { note: Option<String> }
    #[serde(deny_unknown_fields)] Strict { id: u32 }
    #[serde(deny_unknown_fields)] StrictNote { id: u32, note: Option<String> }
    MapAndNote { id: u32, note: Option<bool>, #[serde(flatten)] rest: BTreeMap<Uuid, String> }

    Tree { name: String, children: Vec<Tree> }
    NotedTree { name: String, note: Option<String>, children: Vec<NotedTree> }
    NumberedTree { name: i64, children: Vec<NumberedTree> }
    UnrolledTree { name: String, children: Vec<Tree> }
    TreeThatChangesBelow { name: String, children: Vec<NumberedTree> }

    Card { last4: String }
    NotedCard { last4: String, note: Option<String> }

    #[serde(rename_all = "camelCase")]
    Everything {
        order_id: Uuid,
        placed_at: DateTime<Utc>,
        due_on: Option<NaiveDate>,
        total_price: Decimal,
        discount: Option<Decimal>,
        #[serde(default = "Uuid::new_v4")] request_id: Uuid,
        #[serde(rename = "default")] is_default: bool,
        lines: Vec<(String, u32)>,
        tags: BTreeSet<String>,
        by_shelf: BTreeMap<u32, Option<Color>>,
        formula: Option<Box<Formula>>,
        /** Optional, and with a description beside its reference. */ card: Option<NotedCard>,
        /** With a description beside its reference. */ tree: NotedTree,
        #[serde(flatten)] payment: Internal,
        #[serde(flatten)] delivery: External
    }
}

enums! {
    Color { Red, Green }
    DocumentedColor { /** Warm. */ Green, /** Cold. */ Red }
    MoreColor { Red, Green, Blue }
    #[serde(rename_all = "lowercase")] LowerColor { Red, Green }

    External { Cash, Card(Card), Split(u8, u8) }
    ExternalNoted { Split(u8, u8), Card(NotedCard), Cash }
    ExternalMore { Cash, Card(Card), Split(u8, u8), Gift { code: String } }
    ExternalWider { Cash, Card(Card), Split(u8, u32) }

    #[serde(tag = "kind")] Internal { Cash, Card(Card), Bank { iban: String } }
    #[serde(tag = "kind")] InternalNoted { Bank { iban: String, bic: Option<String> }, Cash, Card { last4: String } }
    #[serde(tag = "kind")] InternalMore { Cash, Card(Card), Bank { iban: String }, Gift }
    #[serde(tag = "kind")] InternalNeedy { Cash, Card(Card), Bank { iban: String, bic: String } }
    #[serde(tag = "type")] InternalRetagged { Cash, Card(Card), Bank { iban: String } }

    #[serde(tag = "t", content = "c")] Adjacent { Cash, Card(Card), Points(u32) }
    #[serde(tag = "t", content = "c")] AdjacentNoted { Cash, Card(NotedCard), Points(u32) }
    #[serde(tag = "t", content = "c")] AdjacentSigned { Cash, Card(Card), Points(i32) }

    #[serde(untagged)] Untagged { Number(i64), Card(Card), Bank { iban: String }, Words(Vec<String>), Flags(Vec<bool>) }
    #[serde(untagged)] UntaggedNoted { Flags(Vec<bool>), Words(Vec<String>), Bank { iban: String }, Card(NotedCard), Number(i64) }
    #[serde(untagged)] UntaggedMore { Number(i64), Card(Card), Bank { iban: String }, Words(Vec<String>), Flags(Vec<bool>), Debit { iban: String, mandate: u32 } }

    Formula { Zero, Number(f64), Name(String), Negated(Box<Formula>), Sum(Vec<Formula>) }
    MoreFormula { Zero, Number(f64), Name(String), Negated(Box<MoreFormula>), Sum(Vec<MoreFormula>), One }
}
