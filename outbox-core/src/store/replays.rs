//! A replay's row. Inbox rows up to its start are forgotten, and later ones are its own progress.

use std::time::Duration;

use uuid::Uuid;

use super::cleanup::delete_inbox_rows;
use super::{Row, Sql, Store};
use crate::Error;

/// More than one tick of the coarsest database clock.
const TICK: Duration = Duration::from_millis(5);

impl Store {
    /// Gives the start of the handler's replay, in microseconds. `afresh` moves it to now.
    pub async fn begin_replay(
        &self,
        group: &str,
        handler: &str,
        afresh: bool,
    ) -> Result<i64, Error> {
        let begin = |sql: &Sql| {
            let restart = format!(", started_at = {}", sql.now());
            format!(
                "INSERT INTO outbox_replays (consumer_group, handler, started_at, finished) VALUES ({}, {}, {}, 0) \
                 {} finished = 0{}; SELECT {} FROM outbox_replays WHERE {}",
                sql.text(group),
                sql.text(handler),
                sql.now(),
                sql.on_conflict("consumer_group, handler"),
                if afresh { &restart } else { "" },
                sql.micros("started_at"),
                is_replay(sql, group, handler),
            )
        };
        let started = self.query(begin, Row::int).await?.pop();
        tokio::time::sleep(TICK).await;
        Ok(started.unwrap_or_default())
    }

    /// Lets the handler apply these events again, unless this replay already has.
    pub async fn forget_applied(
        &self,
        group: &str,
        handler: &str,
        events: &[Uuid],
        started: i64,
    ) -> Result<(), Error> {
        let forget = |sql: &Sql| {
            let (delete, time) = (
                delete_inbox_rows(sql, group, events),
                sql.micros("processed_at"),
            );
            format!(
                "{delete} AND handler = {} AND {time} <= {started}",
                sql.text(handler)
            )
        };
        self.execute(forget).await.map(drop)
    }

    pub async fn finish_replay(&self, group: &str, handler: &str) -> Result<(), Error> {
        let finish = |sql: &Sql| {
            format!(
                "UPDATE outbox_replays SET finished = 1 WHERE {}",
                is_replay(sql, group, handler)
            )
        };
        self.execute(finish).await.map(drop)
    }

    /// The group's handlers whose replay has begun and not ended.
    pub async fn unfinished_replays(&self, group: &str) -> Result<Vec<String>, Error> {
        let find = |sql: &Sql| {
            format!(
                "SELECT handler FROM outbox_replays WHERE consumer_group = {} AND finished = 0",
                sql.text(group)
            )
        };
        self.query(find, Row::text).await
    }
}

fn is_replay(sql: &Sql, group: &str, handler: &str) -> String {
    format!(
        "consumer_group = {} AND handler = {}",
        sql.text(group),
        sql.text(handler)
    )
}
