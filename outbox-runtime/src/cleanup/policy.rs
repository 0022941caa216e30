//! The stored retention policy.

use outbox_core::Error;

use super::retention::Retention;
use crate::db::{Db, Row, sql};

/// A policy as the database has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub retention: Retention,
    /// Someone chose it, so it holds for adopted rows too.
    pub named: bool,
}

/// `outbox_retention`.
#[derive(Clone, Copy)]
pub struct StoredPolicy<'a>(pub &'a Db);

impl StoredPolicy<'_> {
    pub async fn read(self) -> Result<Option<Policy>, Error> {
        let read = |row: &mut Row| {
            let retention = Retention {
                published: row.micros()?.duration().into(),
                archived: row.micros()?.duration().into(),
                archive: row.flag()?,
            };
            Ok(Policy {
                retention,
                named: row.flag()?,
            })
        };
        let select =
            sql!("SELECT keep_published, keep_archived, archive, named FROM outbox_retention");
        self.0.query_one(select, read).await
    }

    /// A policy that is not named never replaces one that is stored.
    pub async fn write(self, Policy { retention, named }: Policy) -> Result<(), Error> {
        let [published, archived] =
            [retention.published, retention.archived].map(std::time::Duration::from);
        let change = match named {
            true => sql!(
                "keep_published = {published}, keep_archived = {archived}, archive = {retention.archive}, named = 1"
            ),
            false => sql!("id = 1"),
        };
        let insert = sql!(
            "INSERT INTO outbox_retention (id, keep_published, keep_archived, archive, named)
             VALUES (1, {published}, {archived}, {retention.archive}, {named}) @on_conflict(id) {change}"
        );
        self.0.run(insert).await
    }
}
