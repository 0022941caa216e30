//! What each database brings to a migration.

use crate::Error;

/// What one format adds. Each part can run twice, and at once with itself.
pub(crate) struct Script {
    pub tables: &'static str,
    /// Left out while a hand-made table has the inbox's name.
    pub inbox: &'static str,
}

/// The name of a PostgreSQL schema, which needs no escaping between quotes of either kind.
#[derive(Clone, Copy, Debug)]
pub struct SchemaName<'a>(pub(super) &'a str);

impl<'a> SchemaName<'a> {
    pub fn new(name: &'a str) -> Result<Self, Error> {
        let plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
        if (1..=63).contains(&name.len()) && name.chars().all(plain) {
            return Ok(Self(name));
        }
        let shown = &name[..name.floor_char_boundary(80)];
        Err(Error::invalid(
            format!("the schema name {shown:?}"),
            "it must be 1 to 63 bytes of letters, digits, `_` and `-`",
        ))
    }

    /// The error for a database that has no schemas.
    pub fn unsupported(self) -> Error {
        Error::invalid(
            format!("the schema {:?}", self.0),
            "only PostgreSQL has schemas inside a database",
        )
    }
}

/// A `String` is whole statements. `schema` is the one that the user named, if any.
pub(crate) trait Migrating {
    /// The script of each format, from 1.
    fn migrations(&self) -> &'static [Script];

    /// An expression for the service's name until one is set.
    fn default_service(&self) -> &'static str;

    /// A query for a count that is 0 if the column `payload` keeps its text as written.
    fn rewrites_payloads(&self) -> &'static str;

    fn create_schema(&self, schema: SchemaName<'_>) -> Result<String, Error> {
        Err(schema.unsupported())
    }

    /// Goes before each of a migration's messages.
    fn enter_schema(&self, _schema: Option<SchemaName<'_>>) -> String {
        String::new()
    }

    /// Makes a script safe for the database's own client to run.
    fn for_printing(&self, script: String, _schema: Option<SchemaName<'_>>) -> String {
        script
    }

    /// A query for the statements, or NULLs, that build the indexes which the script has left out
    /// because it would have stopped the writers. Each runs alone.
    fn find_lacking_indexes(&self) -> Option<String> {
        None
    }

    /// A query for another schema that has an outbox, and for 1 if ours would hide that.
    fn find_other_outbox(&self, _schema: Option<SchemaName<'_>>) -> Option<String> {
        None
    }

    /// Extends the roles' grants, where a script can.
    fn grant_script(&self) -> String {
        String::new()
    }

    /// Otherwise, a query for each privilege on a table: its name, the table, and who holds it.
    fn find_grants(&self) -> Option<&'static str> {
        None
    }

    /// A query for why the tables could lose or reorder events, which gives NULL if they cannot.
    fn find_unsafe_tables(&self) -> Option<&'static str> {
        None
    }

    /// A query that gives a row if row-level security applies to `outbox_schema`.
    fn find_row_security(&self) -> Option<&'static str> {
        None
    }
}
