//! How PostgreSQL writes values and functions.

use std::fmt::{Display, Write};

use outbox_macros::sql;
use sea_orm::DbBackend;

use super::Postgres;
use crate::db::sql::{Function, Sql, Syntax};

impl Syntax for Postgres {
    fn backend(&self) -> DbBackend {
        DbBackend::Postgres
    }

    fn spell(&self, function: Function) -> &'static str {
        match function {
            Function::Now => "statement_timestamp()",
            Function::NowPlus => "(statement_timestamp() + ($1) * interval '1 microsecond')",
            Function::Micros => "(date_part('epoch', $1) * 1000000)::int8",
            Function::Time => "'$1+00'",
            Function::Int => "($1)::int8",
            Function::Text => "$1::text",
            Function::Letters => "$1",
            Function::Uuid => "$1::uuid",
            Function::Json => "$1::json",
            Function::Bytes => {
                "convert_to($1::text, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)"
            }
            Function::Start => "substr($1::text, 1, $2)",
            Function::PayloadSize => {
                "octet_length(COALESCE($1.exact_payload::text, $1.payload::text))::int8"
            }
            Function::Size => "octet_length($1::text)::int8",
            Function::Payload => "COALESCE($1.exact_payload::text, $1.payload::text)",
            Function::Same => "$1 = $2",
            Function::Resembles => "$1 IS NOT NULL AND substr($1, 1, 100) = substr($2, 1, 100)",
            Function::Correlation => {
                r#"substr(split_part(split_part($1, '"correlationid":"', 2), '"', 1), 1, 100)"#
            }
            Function::Partition => "(hashtext($1) & 31)",
            Function::OnConflict => "ON CONFLICT ($0) DO UPDATE SET",
            Function::Inserted => "excluded.$1",
            Function::ForUpdate => "FOR UPDATE",
            Function::ForUpdateNow => "FOR UPDATE NOWAIT",
            Function::Remembered => "($1)",
            // The number of pending rows swings between none and millions faster than ANALYZE follows.
            // The settings end with the message. A crash that loses a mark only causes a duplicate.
            Function::PreferIndexes => {
                "SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), \
                 set_config('enable_sort', 'off', true), set_config('jit', 'off', true), \
                 set_config('synchronous_commit', 'off', true);"
            }
            Function::Latest | Function::Remember | Function::Index | Function::ById => "",
            Function::DeleteById => "DELETE FROM $1",
            // No other index sorts by these, so the planner cannot walk the published rows as well,
            // nor all pending rows for one key's.
            Function::ScanOrder => "($1.id - 0)",
            Function::KeyOrder => "($1.id + 0)",
        }
    }

    fn text(&self, text: &str) -> String {
        // An E string means the same whatever `standard_conforming_strings` says.
        let mut literal = String::from("E'");
        for c in text.chars() {
            if matches!(c, '\'' | '\\') || c.is_ascii_control() {
                let _ = write!(literal, "\\x{:02x}", u32::from(c));
            } else {
                literal.push(c);
            }
        }
        literal + "'"
    }

    fn bytes(&self, hex: &str) -> String {
        format!("decode('{hex}', 'hex')")
    }

    fn one_of(&self, list: &str, _are_text: bool) -> String {
        // One literal is parsed several times faster than thousands.
        format!("= ANY ('{{{list}}}')")
    }

    fn placeholder(&self, number: usize) -> String {
        format!("${number}")
    }
}

/// One value of text, to be cast to an array. A statement with it is the same for any number of items.
pub(super) fn array(items: impl Iterator<Item = Option<impl Display>>) -> Sql {
    let (mut text, mut written) = (String::from("{"), String::new());
    for item in items {
        written.clear();
        let _ = match item {
            Some(item) => {
                write!(written, "{item}").and_then(|()| match written.contains(['\\', '"']) {
                    true => write!(
                        text,
                        "\"{}\",",
                        written.replace('\\', r"\\").replace('"', r#"\""#)
                    ),
                    false => write!(text, "\"{written}\","),
                })
            }
            None => write!(text, "NULL,"),
        };
    }
    let text = format!("{}}}", text.trim_end_matches(','));
    sql!("{text}::text")
}
