//! A replay's row. Inbox rows up to its start do not stop it, and later ones are its own progress.

use std::time::Duration;

use sea_orm::ConnectionTrait;
use uuid::Uuid;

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
                is_of(sql, group, handler),
            )
        };
        let started = self.query(begin, Row::int).await?.pop();
        tokio::time::sleep(TICK).await;
        Ok(started.unwrap_or_default())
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
            is_of(&sql, group, handler),
            sql.micros("processed_at"),
        );
        let renewed = transaction.execute_unprepared(&renew).await;
        Ok(renewed
            .map_err(|error| self.explain(error))?
            .rows_affected()
            > 0)
    }

    pub async fn finish_replay(&self, group: &str, handler: &str) -> Result<(), Error> {
        let finish = |sql: &Sql| {
            format!(
                "UPDATE outbox_replays SET finished = 1 WHERE {}",
                is_of(sql, group, handler)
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

fn is_of(sql: &Sql, group: &str, handler: &str) -> String {
    format!(
        "consumer_group = {} AND handler = {}",
        sql.text(group),
        sql.text(handler)
    )
}
