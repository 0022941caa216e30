//! Counting what waits: pending events, held keys and parked messages.
//!
//! The oldest pending events are counted. If there are more, the ids that remain are cut into
//! equal stretches, and the first events of each stand for it.

use std::time::Duration;

use sea_orm::DbErr;

use super::replication::any_slot;
use super::{Row, Sql, Store, schema};
use crate::Error;

const COUNTED: u64 = 50_000;
const STRETCHES: i128 = 50;
const SAMPLED: u64 = 200;

/// What is cheap to count. For an idle outbox it is all that there is to know.
#[derive(Clone, Debug)]
pub struct Tally {
    pub service: String,
    pub held_keys: u64,
    pub published: u64,
    pub relays: u64,
    pub any_pending: bool,
    pub any_parked: bool,
    pub any_slot: bool,
}

/// The pending events.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub pending: u64,
    pub estimated: bool,
    pub max_lag: Duration,
    pub avg_lag: Duration,
}

/// One group's parked messages.
#[derive(Clone, Debug)]
pub struct ParkedCount {
    pub group: String,
    pub parked: u64,
    pub dead: u64,
    pub held_keys: u64,
}

/// The first pending events of a stretch of ids. Lags are in microseconds.
struct Sample {
    rows: u64,
    first: i64,
    last: i64,
    /// The last pending id of the whole stretch.
    end: i64,
    max_lag: u64,
    avg_lag: u64,
}

impl Sample {
    /// How many events the stretch has, if the rest is as dense as the sample.
    fn weight(&self) -> f64 {
        let span = |last: i64| last.abs_diff(self.first) as f64 + 1.0;
        self.rows as f64 * span(self.end) / span(self.last)
    }
}

impl Store {
    pub async fn backlog(&self) -> Result<Backlog, Error> {
        let oldest = |sql: &Sql| sql.prefer_indexes().to_owned() + &sample(sql, None, COUNTED);
        let mut samples = self.query(oldest, read).await?;
        if let Some(oldest) = samples.first_mut().filter(|first| first.end > first.last) {
            let (from, width) = (i128::from(oldest.last), oldest.end.abs_diff(oldest.last));
            oldest.end = oldest.last;
            let edge = |number| from + i128::from(width) * number / STRETCHES;
            let rest = |sql: &Sql| {
                let terms =
                    (0..STRETCHES).map(|n| sample(sql, Some((edge(n), edge(n + 1))), SAMPLED));
                sql.prefer_indexes().to_owned() + &terms.collect::<Vec<_>>().join(" UNION ALL ")
            };
            samples.extend(self.query(rest, read).await?);
        }
        let pending: f64 = samples.iter().map(Sample::weight).sum();
        let lags = samples.iter().map(|s| s.weight() * s.avg_lag as f64);
        let max_lag = samples.iter().map(|sample| sample.max_lag).max();
        let max_lag = Duration::from_micros(max_lag.unwrap_or(0));
        Ok(Backlog {
            pending: pending.round() as u64,
            estimated: samples.iter().any(|sample| sample.end > sample.last),
            max_lag,
            avg_lag: Duration::from_micros((lags.sum::<f64>() / pending.max(1.0)) as u64)
                .min(max_lag),
        })
    }

    /// `span` is how far back published events are counted.
    pub async fn tally(&self, span: Duration) -> Result<Tally, Error> {
        let count = |sql: &Sql| {
            let (index, order) = (sql.use_index("outbox_events_pending"), sql.scan_order("e"));
            format!(
                "{}SELECT version, service, (SELECT COUNT(*) FROM outbox_held_keys), \
                 (SELECT COUNT(*) FROM outbox_events WHERE published_at > {}), \
                 (SELECT COUNT(*) FROM outbox_relays WHERE expires_at > {}), \
                 (SELECT e.id FROM outbox_events e {index} WHERE e.published_at IS NULL ORDER BY {order} LIMIT 1), \
                 (SELECT MAX(id) FROM outbox_parked_messages), {} FROM outbox_schema WHERE id = 1",
                sql.prefer_indexes(),
                sql.now_plus(&format!("-{}", span.as_micros())),
                sql.now(),
                any_slot(sql),
            )
        };
        let read = |row: &mut Row| {
            let version = row.int()?;
            let tally = Tally {
                service: row.text()?,
                held_keys: row.count()?,
                published: row.count()?,
                relays: row.count()?,
                any_pending: row.opt_int()?.is_some(),
                any_parked: row.opt_int()?.is_some(),
                any_slot: row.opt_int()?.is_some(),
            };
            Ok((version, tally))
        };
        let (version, tally) = self.query(count, read).await?.pop().unzip();
        schema::check(version)?;
        tally.ok_or(Error::SchemaMissing)
    }

    pub async fn count_parked(&self) -> Result<Vec<ParkedCount>, Error> {
        let count = |sql: &Sql| {
            format!(
                "SELECT consumer_group, {}, {}, {} FROM (SELECT consumer_group, COUNT(*) AS parked, \
                 COUNT(CASE state WHEN 'dead' THEN 1 END) AS dead, 1 - MIN(set_aside) AS held \
                 FROM outbox_parked_messages GROUP BY aggregate_id, aggregate_type, consumer_group) k \
                 GROUP BY consumer_group",
                sql.as_int("SUM(parked)"),
                sql.as_int("SUM(dead)"),
                sql.as_int("SUM(held)"),
            )
        };
        let read = |row: &mut Row| {
            Ok(ParkedCount {
                group: row.text()?,
                parked: row.count()?,
                dead: row.count()?,
                held_keys: row.count()?,
            })
        };
        self.query(count, read).await
    }
}

/// A stretch begins after its first number, and includes its second.
fn sample(sql: &Sql, stretch: Option<(i128, i128)>, rows: u64) -> String {
    let (index, order) = (sql.use_index("outbox_events_pending"), sql.scan_order("e"));
    let within =
        stretch.map(|(after, last)| format!("AND {order} > {after} AND {order} <= {last}"));
    let pending = format!(
        "FROM outbox_events e {index} WHERE e.published_at IS NULL {} ORDER BY {order}",
        within.unwrap_or_default()
    );
    let (now, created) = (sql.micros(sql.now()), sql.micros("s.created_at"));
    format!(
        "SELECT COUNT(*), MIN(s.id), MAX(s.id), (SELECT e.id {pending} DESC LIMIT 1), {}, {} \
         FROM (SELECT e.id, e.created_at {pending} LIMIT {rows}) s",
        sql.as_int(&format!("{now} - MIN({created})")),
        sql.as_int(&format!("{now} - AVG({created})")),
    )
}

fn read(row: &mut Row) -> Result<Sample, DbErr> {
    Ok(Sample {
        rows: row.count()?,
        first: row.opt_int()?.unwrap_or(0),
        last: row.opt_int()?.unwrap_or(0),
        end: row.opt_int()?.unwrap_or(0),
        max_lag: row.count()?,
        avg_lag: row.count()?,
    })
}
