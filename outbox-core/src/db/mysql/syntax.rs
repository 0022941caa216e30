//! How MySQL writes values and functions.

use sea_orm::DbBackend;

use super::Mysql;
use crate::db::sql::{Function, Syntax};

impl Syntax for Mysql {
    fn backend(&self) -> DbBackend {
        DbBackend::MySql
    }

    fn spell(&self, function: Function) -> &'static str {
        match function {
            Function::Now => "UTC_TIMESTAMP(6)",
            Function::NowPlus => "(UTC_TIMESTAMP(6) + INTERVAL ($1) MICROSECOND)",
            Function::Micros => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', $1)",
            Function::Time => "'$1'",
            Function::Int => "CAST($1 AS SIGNED)",
            Function::Text | Function::Uuid | Function::Json => "$1",
            Function::Letters => "CONVERT($1 USING utf8mb4)",
            Function::Bytes => "CAST($1 AS BINARY)",
            Function::Start => "substr($1, 1, $2)",
            Function::PayloadSize => {
                "CAST(COALESCE(LENGTH($1.exact_payload), LENGTH($1.payload)) AS SIGNED)"
            }
            Function::Size => "CAST(LENGTH($1) AS SIGNED)",
            Function::Payload => "COALESCE($1.exact_payload, $1.payload)",
            // An adopted table's collation may ignore case and trailing spaces. Its index needs the first half.
            Function::Same => "$1 = $2 AND CAST($1 AS BINARY) = CAST($2 AS BINARY)",
            Function::Resembles => "$1 = $2",
            Function::Correlation => {
                r#"SUBSTRING_INDEX(SUBSTRING_INDEX($1, '"correlationid":"', -1), '"', 1)"#
            }
            Function::Partition => "(CRC32($1) & 31)",
            Function::OnConflict => "ON DUPLICATE KEY UPDATE",
            Function::Inserted => "VALUES($1)",
            Function::ForUpdate => "FOR UPDATE",
            Function::ForUpdateNow => "FOR UPDATE NOWAIT",
            Function::Latest => "LOCK IN SHARE MODE",
            Function::Remember => "SET @outbox_value = ($1);",
            Function::Remembered => "CAST(@outbox_value AS SIGNED)",
            Function::PreferIndexes => "",
            Function::Index => "FORCE INDEX ($1)",
            Function::ById => "FORCE INDEX (PRIMARY)",
            // Only this form takes a hint. A scan would wait for rows that writers have yet to commit.
            Function::DeleteById => "DELETE $1 FROM $1 FORCE INDEX (PRIMARY)",
            Function::ScanOrder | Function::KeyOrder => "$1.id",
        }
    }

    fn text(&self, text: &str) -> String {
        // What a backslash means depends on `sql_mode`, so anything but plain text goes as hex.
        if text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            return format!("'{text}'");
        }
        format!("_utf8mb4 X'{}'", hex::encode(text))
    }

    fn name(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }
}
