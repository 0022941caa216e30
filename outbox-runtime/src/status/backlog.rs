//! Counting what waits: pending events, held keys and parked messages.
//!
//! The oldest pending events are counted. If there are more, the ids that remain are cut into
//! equal stretches, and the first events of each stand for it.

use std::time::Duration;

use outbox_core::Error;
use sea_orm::DbErr;
use uuid::Uuid;

use crate::capture::any_slot;
use crate::db::{Db, Row, Sql, check_version, join, sql};
use crate::group::parked::IS_DEAD;

const COUNTED: u64 = 50_000;
const STRETCHES: i128 = 50;
const SAMPLED: u64 = 200;

/// What is cheap to count. For an idle outbox it is all that there is to know.
#[derive(Clone, Debug)]
pub struct Counts {
    pub service: String,
    pub held_keys: u64,
    pub published: u64,
    pub relays: u64,
    pub scheduled: u64,
    pub scheduled_is_estimated: bool,
    pub overdue: Duration,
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

impl Backlog {
    pub async fn read(db: &Db) -> Result<Self, Error> {
        let mut samples = db
            .query(sql!("@prefer_indexes {sample(None, COUNTED)}"), read)
            .await?;
        if let Some(oldest) = samples.first_mut().filter(|first| first.end > first.last) {
            let (from, width) = (i128::from(oldest.last), oldest.end.abs_diff(oldest.last));
            oldest.end = oldest.last;
            let edge = |number| (from + i128::from(width) * number / STRETCHES) as i64;
            let rest = join(
                " UNION ALL ",
                (0..STRETCHES).map(|n| sample(Some((edge(n), edge(n + 1))), SAMPLED)),
            );
            samples.extend(db.query(sql!("@prefer_indexes {rest}"), read).await?);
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
}

impl Counts {
    /// `span` is how far back published events are counted.
    pub async fn read(db: &Db, span: Duration) -> Result<Self, Error> {
        // Their ids are hashes, so this is a sample of one in 64. The count is negative if it stands for the rest.
        let sample = sql!(
            "(SELECT COUNT(*) FROM outbox_scheduled_events WHERE id < {Uuid::from_u128(1 << 122)})"
        );
        let scheduled = sql!(
            "CASE WHEN {sample} * 64 > {COUNTED} THEN -{sample} * 64 ELSE (SELECT COUNT(*) FROM outbox_scheduled_events) END"
        );
        let select = sql!(
            "@prefer_indexes SELECT version, {scheduled}, service, (SELECT COUNT(*) FROM outbox_held_keys),
                 (SELECT COUNT(*) FROM outbox_events WHERE published_at > @now_plus(-{span})),
                 (SELECT COUNT(*) FROM outbox_relays WHERE expires_at > @now),
                 (SELECT @micros(@now) - CASE WHEN due_at > scheduled_at THEN due_at ELSE scheduled_at END
                     FROM outbox_scheduled_events ORDER BY due_at LIMIT 1),
                 (SELECT e.id FROM outbox_events e @index(outbox_events_pending)
                     WHERE e.published_at IS NULL ORDER BY @scan_order(e) LIMIT 1),
                 (SELECT MAX(id) FROM outbox_parked_messages), {any_slot(db)}
             FROM outbox_schema WHERE id = 1"
        );
        let read = |row: &mut Row| {
            let (version, scheduled) = (row.int()?, row.int()?);
            let counts = Self {
                service: row.text()?,
                held_keys: row.count()?,
                published: row.count()?,
                relays: row.count()?,
                scheduled: scheduled.unsigned_abs(),
                scheduled_is_estimated: scheduled < 0,
                overdue: Duration::from_micros(row.count()?),
                any_pending: row.opt_int()?.is_some(),
                any_parked: row.opt_int()?.is_some(),
                any_slot: row.opt_int()?.is_some(),
            };
            Ok((version, counts))
        };
        check_version(db.query_one(select, read).await?)
    }
}

impl ParkedCount {
    pub async fn read(db: &Db) -> Result<Vec<Self>, Error> {
        // The condition on the id always holds. With it, the index of keys answers without the rows.
        let select = sql!(
            "SELECT consumer_group, @int(SUM(parked)), @int(SUM(dead)), @int(SUM(held)) FROM (
                 SELECT consumer_group, COUNT(*) AS parked, 0 AS dead, 1 - MIN(set_aside) AS held
                 FROM outbox_parked_messages WHERE aggregate_id >= '' GROUP BY aggregate_id, aggregate_type, consumer_group
                 UNION ALL SELECT consumer_group, 0, COUNT(*), 0 FROM outbox_parked_messages WHERE {IS_DEAD} GROUP BY consumer_group
             ) k GROUP BY consumer_group"
        );
        let read = |row: &mut Row| {
            Ok(Self {
                group: row.text()?,
                parked: row.count()?,
                dead: row.count()?,
                held_keys: row.count()?,
            })
        };
        db.query(select, read).await
    }
}

/// A stretch begins after its first number, and includes its second.
fn sample(stretch: Option<(i64, i64)>, rows: u64) -> Sql {
    let within = stretch
        .map(|(after, last)| sql!("AND @scan_order(e) > {after} AND @scan_order(e) <= {last}"));
    let pending = sql!(
        "FROM outbox_events e @index(outbox_events_pending) WHERE e.published_at IS NULL {within.unwrap_or_default()}
         ORDER BY @scan_order(e)"
    );
    sql!(
        "SELECT COUNT(*), MIN(s.id), MAX(s.id), (SELECT e.id {pending} DESC LIMIT 1),
             @int(@micros(@now) - MIN(@micros(s.created_at))), @int(@micros(@now) - AVG(@micros(s.created_at)))
         FROM (SELECT e.id, e.created_at {pending} LIMIT {rows}) s"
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
