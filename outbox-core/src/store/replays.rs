//! A replay's row. Inbox rows up to its start do not stop it, and later ones are its own progress.

use std::collections::BTreeMap;
use std::time::Duration;

use sea_orm::ConnectionTrait;
use uuid::Uuid;

use super::sql::list;
use super::{Row, Sql, Store};
use crate::Error;

/// More than one tick of the coarsest database clock.
const TICK: Duration = Duration::from_millis(5);

/// Counting a handler's inbox rows reads all of its group's.
const COUNT_DEADLINE: Duration = Duration::from_secs(600);

impl Store {
    /// Starts a replay of these handlers afresh. They share one start.
    pub async fn begin_replay(&self, group: &str, handlers: &[&str]) -> Result<(), Error> {
        self.restore_discarded_inbox_rows(group, handlers).await?;
        let begin = |sql: &Sql| {
            let (group, now) = (sql.text(group), sql.now());
            let row = |name: &&str| format!("({group}, {}, {now}, 0)", sql.text(*name));
            format!(
                "INSERT INTO outbox_replays (consumer_group, handler, started_at, finished) VALUES {} \
                 {} finished = 0, started_at = {now}",
                list(handlers.iter().map(row)),
                sql.on_conflict("consumer_group, handler"),
            )
        };
        self.execute(begin).await?;
        tokio::time::sleep(TICK).await;
        Ok(())
    }

    /// The handlers whose replay has not ended, each with its start in microseconds.
    pub async fn replay_starts(&self, group: &str) -> Result<BTreeMap<String, i64>, Error> {
        let find = |sql: &Sql| {
            format!(
                "SELECT handler, {} FROM outbox_replays WHERE consumer_group = {} AND finished = 0",
                sql.micros("started_at"),
                sql.text(group)
            )
        };
        let starts = self.query(find, |row| Ok((row.text()?, row.int()?)));
        Ok(starts.await?.into_iter().collect())
    }

    /// The time of the latest inbox row of these handlers that cleanup has deleted, in microseconds.
    pub async fn inbox_cleaned_through(
        &self,
        group: &str,
        handlers: &[&str],
    ) -> Result<Option<i64>, Error> {
        let select = |sql: &Sql| {
            let marks = are_of(sql, group, handlers);
            format!("SELECT MAX(cleaned_through) FROM outbox_inbox_marks WHERE {marks}")
        };
        Ok(self.query(select, Row::opt_int).await?.pop().flatten())
    }

    /// Counts these handlers' inbox rows: all of them, or those of some events.
    pub async fn count_inbox_rows(
        &self,
        group: &str,
        handlers: &[&str],
        events: Option<&[Uuid]>,
    ) -> Result<u64, Error> {
        let count = |sql: &Sql| {
            let rows = are_of(sql, group, handlers);
            let Some(events) = events else {
                return format!("SELECT COUNT(*) FROM processed_events WHERE {rows}");
            };
            // The group is compared as bytes, so that only the primary key serves.
            format!(
                "{}SELECT COUNT(*) FROM processed_events {} WHERE event_id {} AND {} = {} AND handler IN ({})",
                sql.prefer_indexes(),
                sql.use_primary_key(),
                sql.one_of(events.iter().map(Uuid::to_string).collect(), true),
                sql.as_bytes("consumer_group"),
                sql.bytes(group.as_bytes()),
                list(handlers.iter().map(|name| sql.text(*name))),
            )
        };
        let counted = self.query_within(COUNT_DEADLINE, count, Row::count);
        Ok(counted.await?.pop().unwrap_or(0))
    }

    /// Makes an inbox row from before the replay its own, and says whether there was one.
    pub(crate) async fn renew_inbox_row(
        &self,
        transaction: &impl ConnectionTrait,
        group: &str,
        handler: &str,
        event: Uuid,
        started: i64,
    ) -> Result<bool, Error> {
        let sql = Sql::literal(self.dialect()?);
        let renew = format!(
            "UPDATE processed_events SET processed_at = {} WHERE event_id = {} AND {} AND {} <= {started}",
            sql.now(),
            sql.uuid(event),
            are_of(&sql, group, &[handler]),
            sql.micros("processed_at"),
        );
        let renewed = transaction.execute_unprepared(&renew).await;
        Ok(renewed
            .map_err(|error| self.explain(error))?
            .rows_affected()
            > 0)
    }

    pub async fn finish_replay(&self, group: &str, handlers: &[&str]) -> Result<(), Error> {
        let finish = |sql: &Sql| {
            format!(
                "UPDATE outbox_replays SET finished = 1 WHERE {}",
                are_of(sql, group, handlers)
            )
        };
        self.execute(finish).await.map(drop)
    }

    /// The group's handlers whose replay has begun and not ended.
    pub async fn unfinished_replays(&self, group: &str) -> Result<Vec<String>, Error> {
        Ok(self.replay_starts(group).await?.into_keys().collect())
    }
}

fn are_of(sql: &Sql, group: &str, handlers: &[&str]) -> String {
    format!(
        "consumer_group = {} AND handler IN ({})",
        sql.text(group),
        list(handlers.iter().map(|name| sql.text(*name)))
    )
}
