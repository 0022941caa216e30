//! Counting a group's runs that did not end in a shutdown.

use super::{Row, Sql, Store};
use crate::Error;

impl Store {
    /// Counts a run of the group as unfinished, and gives the count with it.
    pub async fn begin_run(&self, group: &str) -> Result<u64, Error> {
        let count = |sql: &Sql| {
            let group = sql.text(group);
            format!(
                "INSERT INTO outbox_consumer_runs (consumer_group, unfinished) VALUES ({group}, 1) \
                 {} unfinished = outbox_consumer_runs.unfinished + 1; \
                 SELECT unfinished FROM outbox_consumer_runs WHERE consumer_group = {group}",
                sql.on_conflict("consumer_group")
            )
        };
        Ok(self.query(count, Row::count).await?.pop().unwrap_or(1))
    }

    /// Whether the group has an inbox row of at least this age.
    pub async fn has_run_before(
        &self,
        group: &str,
        age: std::time::Duration,
    ) -> Result<bool, Error> {
        let find = |sql: &Sql| {
            format!(
                "SELECT {} FROM processed_events WHERE consumer_group = {} AND processed_at <= {} LIMIT 1",
                sql.as_int("1"),
                sql.text(group),
                sql.now_plus(&format!("-{}", age.as_micros())),
            )
        };
        Ok(!self.query(find, Row::int).await?.is_empty())
    }

    pub async fn set_unfinished_runs(&self, group: &str, count: u32) -> Result<(), Error> {
        let set = |sql: &Sql| {
            format!(
                "UPDATE outbox_consumer_runs SET unfinished = {count} WHERE consumer_group = {}",
                sql.text(group)
            )
        };
        self.execute(set).await.map(drop)
    }
}
