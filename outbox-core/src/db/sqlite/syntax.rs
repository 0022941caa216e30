//! How SQLite writes values and functions.

use sea_orm::DbBackend;

use super::Sqlite;
use crate::db::sql::{Function, Syntax};

impl Syntax for Sqlite {
    fn backend(&self) -> DbBackend {
        DbBackend::Sqlite
    }

    fn spell(&self, function: Function) -> &'static str {
        match function {
            Function::Now => "strftime('%Y-%m-%d %H:%M:%f', 'now')",
            Function::NowPlus => {
                "strftime('%Y-%m-%d %H:%M:%f', 'now', printf('%+.3f seconds', ($1) / 1000000.0))"
            }
            Function::Micros => {
                "(CAST(round((julianday($1) - 2440587.5) * 86400000) AS INTEGER) * 1000)"
            }
            Function::Time => "'$1'",
            Function::Int => "CAST($1 AS INTEGER)",
            Function::Text | Function::Letters | Function::Uuid | Function::Json => "$1",
            Function::Bytes => "CAST($1 AS BLOB)",
            // Only `octet_length` of a bare column leaves its value on disk, and out of our memory.
            Function::Size => "octet_length($1)",
            Function::PayloadSize => {
                "COALESCE(octet_length($1.exact_payload), octet_length($1.payload))"
            }
            Function::Start => {
                "CASE WHEN octet_length($1) > 4 * $2 THEN printf('%.*c', $2, '?') ELSE substr($1, 1, $2) END"
            }
            Function::Payload => "CAST(COALESCE($1.exact_payload, $1.payload) AS TEXT)",
            Function::Same | Function::Resembles => "$1 = $2",
            Function::Correlation => {
                r#"substr(substr($1, instr($1, '"correlationid":"') + 17), 1, instr(substr($1, instr($1, '"correlationid":"') + 17), '"'))"#
            }
            // SQLite has no hash function. The end of an id is where it varies most.
            Function::Partition => {
                "((COALESCE(unicode(substr($1, -1)), 0) + 11 * COALESCE(unicode(substr($1, -2)), 0)) & 31)"
            }
            Function::OnConflict => "ON CONFLICT ($0) DO UPDATE SET",
            Function::Inserted => "excluded.$1",
            Function::Remembered => "($1)",
            Function::ForUpdate
            | Function::ForUpdateNow
            | Function::Latest
            | Function::Remember
            | Function::PreferIndexes
            | Function::ById => "",
            Function::Index => "INDEXED BY $1",
            Function::DeleteById => "DELETE FROM $1",
            Function::ScanOrder | Function::KeyOrder => "$1.id",
        }
    }

    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }
}
