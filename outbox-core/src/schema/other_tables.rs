//! Finding hand-made outboxes beside ours, whose rows no relay sends.

use crate::db::moving::PREFIX;
use crate::db::{Db, Dialect, Raw, Row, list, sql};
use crate::{Error, text};

/// What an old table's name ends with, once its move is finished.
pub(super) const RETIRED: &str = "_retired";

/// A database with a schema for each tenant could have thousands.
const MOST: usize = 10;

/// The tables that our migrations make.
pub(super) fn our_names(dialect: &dyn Dialect) -> impl Iterator<Item = &'static str> + use<> {
    let scripts = dialect.migrations().iter();
    let creations = scripts.flat_map(|it| it.tables.split("CREATE TABLE IF NOT EXISTS ").skip(1));
    creations.filter_map(|rest| rest.split_whitespace().next())
}

/// A notice for each table with "outbox" in its name that is neither ours, nor moving in, nor retired.
pub(super) async fn notices(db: &Db) -> Result<Vec<String>, Error> {
    let dialect = db.dialect()?;
    let ours = list(our_names(dialect).filter(|name| *name != "outbox_events"));
    let select = sql!(
        "SELECT home, name FROM ({Raw(dialect.tables())}) AS t
         WHERE LOWER(name) LIKE '%outbox%' AND name NOT IN ({ours}) AND is_ours = 0 AND is_moving = 0
         AND SUBSTR(name, 1, {PREFIX.len()}) <> {PREFIX} AND REPLACE(name, {RETIRED}, '') = name ORDER BY home, name LIMIT {MOST}"
    );
    let notice = |row: &mut Row| {
        let name = match (row.text()?, row.text()?) {
            (schema, name) if schema.is_empty() => name,
            (schema, name) => format!("{schema}.{name}"),
        };
        Ok(text::printable(&format!(
            "The table \"{name}\" looks like a hand-made outbox, and no relay sends its rows. \
             To move them here, see `outbox move-in` in docs/adoption.md."
        )))
    };
    db.query(select, notice).await
}
